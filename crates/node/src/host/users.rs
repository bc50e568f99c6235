//! Users with the same ids on every machine, written as `name:uid[:gid[:/home/folder]]`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure as require};
use serde::{Deserialize, Serialize};

use super::files::Owner;
use super::tool::Tool;
use azbatch_sys::user;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// A user without one is a service account, and gets no shell. The folder is not made here.
    pub home: Option<PathBuf>,
}

impl FromStr for User {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let fields: Vec<&str> = text.trim().split(':').collect();
        let (name, uid, gid, home) = match fields[..] {
            [name, uid] => (name, uid, uid, None),
            [name, uid, gid] => (name, uid, gid, None),
            [name, uid, gid, home] => (name, uid, gid, Some(home)),
            _ => bail!("the user {text:?} is not `name:uid[:gid[:/home/folder]]`, like `alice:2001`"),
        };
        require!(
            is_user_name(name),
            "{name:?} is no user name: use up to 32 letters, digits, `_`, `.` and `-`"
        );
        require!(
            home.is_none_or(|home| home.starts_with('/') && !home.contains(char::is_control)),
            "the home of {name} must be an absolute path"
        );
        let id = |id: &str| {
            let number = id.parse().ok().filter(|&number| number != u32::MAX);
            number.with_context(|| format!("{id:?} in the user {text:?} is not a numeric id"))
        };
        Ok(Self { name: name.to_owned(), uid: id(uid)?, gid: id(gid)?, home: home.map(PathBuf::from) })
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}:{}", self.name, self.uid, self.gid)?;
        self.home.iter().try_for_each(|home| write!(f, ":{}", home.display()))
    }
}

string_form!(User);

fn is_user_name(name: &str) -> bool {
    name.len() <= 32
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// Adds the user unless the machine knows it. Nobody is renumbered: their files would be lost to them.
pub fn ensure(user: &User) -> Result<()> {
    let User { name, uid, gid, home } = user;
    if let Some((known_uid, known_gid)) = look_up(name)? {
        require!(
            known_uid == *uid,
            "the user {name} has uid {known_uid} on this machine but {uid} in the cluster; \
             give it the same uid in both, or take it out of the image"
        );
        if known_gid != *gid {
            log::warn!("the user {name} has gid {known_gid} on this machine but {gid} in the cluster");
        }
        return Ok(());
    }
    let (uid, gid) = (uid.to_string(), gid.to_string());
    if let Some(holder) = user::by_name(&uid)? {
        bail!(
            "cannot add the user {name}: uid {uid} belongs to {} on this machine; choose another",
            holder.name
        );
    }
    if !group_exists(&gid)? {
        let group = if group_exists(name)? { format!("group{gid}") } else { name.clone() };
        Tool::new("groupadd").args(["--gid", &gid, &group]).run()?;
    }
    // `*` is no password, as is the default `!`, but sshd without PAM takes `!` for a locked account.
    let add = Tool::new("useradd").args(["--uid", &uid, "--gid", &gid, "--password", "*"]);
    // Whoever is given a range of ids for containers can act as those ids, so it must lie above all users'.
    let ranges = ["UID_MIN=2147483648", "UID_MAX=4294901759", "GID_MIN=2147483648", "GID_MAX=4294901759"];
    let add = add.args(ranges.map(|limit| format!("--key=SUB_{limit}")));
    let add = match home {
        Some(home) => add.args(["--shell", "/bin/bash", "--home-dir"]).arg(home),
        None => add.args(["--system", "--shell", "/usr/sbin/nologin", "--home-dir", "/nonexistent"]),
    };
    add.args(["--no-create-home", "--no-log-init", name]).run().map(drop)
}

/// The ids of a user, local or from the site's directory.
pub fn look_up(name: &str) -> Result<Option<Owner>> {
    Ok(user::by_name(name)?.map(|user| (user.uid, user.gid)))
}

fn group_exists(name_or_id: &str) -> Result<bool> {
    Tool::new("getent").args(["group", name_or_id]).succeeds()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gid_defaults_to_the_uid() {
        assert_eq!("slurm:64030".parse::<User>().unwrap().to_string(), "slurm:64030:64030");
        assert_eq!("al:2001:100:/shared/al".parse::<User>().unwrap().to_string(), "al:2001:100:/shared/al");
    }

    #[test]
    fn text_that_useradd_would_misread_is_refused() {
        for text in
            ["", "al", "al:x", "al:-1", "al:4294967295", "-o:1", "a b:1", "7:7", "al:1:1:home", "al:1:1:/h:x"]
        {
            assert!(text.parse::<User>().is_err(), "{text}");
        }
    }
}

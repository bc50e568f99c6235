//! Users. They come from `getent`, as a static binary cannot ask LDAP or SSSD itself.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::{setgid, setgroups, setuid};

use crate::process;

/// An entry of the `passwd` database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
}

/// Looks a user up by name, or by id if `name` is a number.
pub fn by_name(name: &str) -> Result<Option<User>> {
    const NOT_FOUND: i32 = 2;
    let mut getent = Command::new(process::find("getent")?);
    let output = process::capture(getent.args(["passwd", "--", name]), None, Duration::from_secs(30))?;
    if output.status.code() == Some(NOT_FOUND) {
        return Ok(None);
    }
    parse(&output.success()?)
        .map(Some)
        .with_context(|| format!("cannot read getent's entry for the user {name}"))
}

/// Whether this process runs as root.
pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

pub fn own_uid() -> u32 {
    nix::unistd::geteuid().as_raw()
}

/// Goes on as the owner of `path`, if this process is root.
pub(crate) fn give_up_root_for_owner_of(path: &Path) -> Result<()> {
    let owner = path.metadata()?;
    if is_root() && owner.uid() != 0 {
        let user = by_name(&owner.uid().to_string())?.context("its owner is unknown")?;
        setgroups(&[user.gid.into()])?;
        setgid(user.gid.into())?;
        setuid(user.uid.into())?;
    }
    Ok(())
}

fn parse(entry: &str) -> Option<User> {
    let mut fields = entry.split(':');
    let name = fields.next()?.to_owned();
    Some(User { name, uid: fields.nth(1)?.parse().ok()?, gid: fields.next()?.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_is_found_and_a_name_like_an_option_is_not() {
        assert_eq!(by_name("0").unwrap(), Some(User { name: "root".into(), uid: 0, gid: 0 }));
        assert_eq!(by_name("--help").unwrap(), None);
    }
}

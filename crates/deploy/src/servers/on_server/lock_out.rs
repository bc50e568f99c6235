//! The accounts of users who have left the config. They stay, so that their files keep an owner.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};

use super::roster::{self, Roster};
use super::steps::Step;
use crate::servers::layout::{HOMES, RECORDS};
use crate::servers::order::Order;
use azbatch_node::host::packages::{self, Package};
use azbatch_node::host::tool::Tool;
use azbatch_node::host::{files, users};
use azbatch_sys::fs::read_bytes;

/// Gives the names of all who are locked out.
pub fn ensure(order: &Order, step: Step) -> Result<Vec<String>> {
    let (record, passwd) = (Path::new(RECORDS).join("users.json"), read("/etc/passwd")?);
    let before: Roster = match fs::read(&record) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            made_by_us(&passwd, &read("/etc/shadow")?, &order.shared_folder.join(HOMES))
        }
        bytes => {
            serde_json::from_slice(&bytes?).with_context(|| format!("cannot read {}", record.display()))?
        }
    };
    let mut now = before.clone();
    now.remove(&order.administrator);
    let turnover = roster::update(&mut now, order.members.iter().map(|member| &*member.user.name));
    // An account that has expired also runs nothing from cron. One from a directory is not ours to change.
    let expire = |name: &str, day| match entries(&passwd).any(|entry| entry[0] == name) {
        true => Tool::new("usermod").args(["--expiredate", day, "--", name]).run().map(drop),
        false => Ok(()),
    };
    turnover.back.iter().try_for_each(|name| expire(name, ""))?;
    // The record comes first, so that whoever is locked out by a run that is cut short can be let in again.
    files::ensure(&record, &serde_json::to_vec_pretty(&now)?, 0o600)?;
    for name in &turnover.removed {
        if before.get(name) == Some(&true) {
            step(&format!("locking out {name}, whose files stay"));
        }
        expire(name, "1970-01-02")?;
        end_sessions(name)?;
    }
    Ok(turnover.removed)
}

fn end_sessions(name: &str) -> Result<()> {
    const NONE_RUNNING: i32 = 1;
    let Some((uid, _)) = users::look_up(name)? else { return Ok(()) };
    packages::ensure(&[Package::new("pkill", "procps", "procps-ng")])?;
    let output = Tool::new("pkill").args(["-KILL", "--uid", &uid.to_string()]).output()?;
    if output.status.code() != Some(NONE_RUNNING) {
        output.success().with_context(|| format!("cannot end the processes of {name}"))?;
    }
    Ok(())
}

/// Version 0.1.0 kept no record. Its users have a shared home, and `*` where useradd by itself puts `!`.
fn made_by_us(passwd: &str, shadow: &str, homes: &Path) -> Roster {
    let has_star = |name| entries(shadow).any(|entry| entry.starts_with(&[name, "*"]));
    let has_shared_home =
        |entry: &[&str]| entry.get(5).is_some_and(|home| homes.join(entry[0]) == Path::new(home));
    let ours = entries(passwd).filter(|entry| has_shared_home(entry) && has_star(entry[0]));
    ours.map(|entry| (entry[0].to_owned(), true)).collect()
}

fn entries(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.split(':').collect())
}

fn read(path: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&read_bytes(Path::new(path), 256 << 20)?).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_of_an_older_set_up_are_told_from_the_sites_and_the_systems() {
        let passwd = "daemon:x:1:1::/usr/sbin:/bin/false\nazadmin:x:1000:1000::/home/azadmin:/bin/bash\n\n\
            ada:x:2001:2001::/shared/home/ada:/bin/bash\nguest:x:3001:3001::/shared/home/guest:/bin/bash\n";
        let shadow = "daemon:*:1::\nazadmin:*:1::\nada:*:1::\nguest:!:1::\n";
        assert_eq!(made_by_us(passwd, shadow, Path::new("/shared/home")), [("ada".into(), true)].into());
    }
}

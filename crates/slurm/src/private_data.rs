//! What slurmctld and slurmdbd hide from ordinary users, each with a `PrivateData` of its own.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::client::Client;
use crate::folder;
use crate::programs::TIME_LIMIT;
use crate::slurmdbd::has_slurmdbd;
use azbatch_core::genconf::Declared;
use azbatch_core::release::Release;
use azbatch_sys::process;

/// A slurmdbd that takes longer to show its settings is taken to be down.
const BRIEFLY: Duration = Duration::from_secs(5);
/// This slurmdbd shows `PrivateData = none` whatever it hides.
const MISREPORTS_SINCE: Release = Release(26, 5);

impl Client {
    /// Whether `hides` holds for the PrivateData of slurmctld or of slurmdbd, as far as they answer.
    pub fn has_private_data(&self, hides: impl Fn(&str) -> bool) -> bool {
        self.either_hides(hides, BRIEFLY).unwrap_or(false)
    }

    /// Whether users may not know what accounts have used. slurmctld guards `sshare`, and slurmdbd `sreport`.
    pub fn hides_usage(&self) -> Result<bool> {
        let is_usage =
            |word: &str| ["accounts", "jobs", "usage"].iter().any(|it| word.trim().eq_ignore_ascii_case(it));
        self.either_hides(|list| list.split(',').any(is_usage), TIME_LIMIT)
    }

    fn either_hides(&self, hides: impl Fn(&str) -> bool, patience: Duration) -> Result<bool> {
        let settings = self.settings()?;
        if hides(settings.get("PrivateData").context("scontrol show config gave no PrivateData")?) {
            return Ok(true);
        }
        if !has_slurmdbd(&settings) {
            return Ok(false);
        }
        let shown = process::run(self.command("sacctmgr")?.args(["--readonly", "show", "config"]), patience)?;
        Ok(hides(&of_slurmdbd(&shown)?))
    }
}

/// What slurmdbd shows, and what its file says if that is on this machine.
fn of_slurmdbd(shown: &str) -> Result<String> {
    let value = |key| {
        let lines = shown.lines().skip_while(|line| !line.starts_with("SlurmDBD configuration"));
        let found = lines.filter_map(|line| line.split_once('=')).find(|(name, _)| name.trim() == key);
        found
            .map(|(_, value)| value.trim())
            .with_context(|| format!("sacctmgr show config gave no {key} for slurmdbd"))
    };
    let (list, file) = (value("PrivateData")?, Path::new(value("SLURMDBD_CONF")?));
    let is_trusted = Release::from_number(value("SLURMDBD_VERSION")?).is_some_and(|it| it < MISREPORTS_SINCE);
    match folder::lines_of(file) {
        Ok(lines) => {
            Ok(format!("{list},{}", Declared::of(&lines).setting("PrivateData").unwrap_or_default()))
        }
        Err(_) if is_trusted => Ok(list.to_owned()),
        Err(_) if !file.exists() => Ok("accounts,jobs,usage,users".to_owned()),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slurmdbd_that_misreports_hides_what_its_file_says_or_else_everything() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("slurmdbd.conf");
        let list = |version: &str| {
            let shown = format!(
                "PrivateData = cloud\n\nSlurmDBD configuration:\nPrivateData = none\nSLURMDBD_CONF = {}\n\
                 SLURMDBD_VERSION = {version}\n",
                file.display()
            );
            of_slurmdbd(&shown).unwrap()
        };
        assert_eq!((list("24.11.5"), list("26.05.5")), ("none".into(), "accounts,jobs,usage,users".into()));
        std::fs::write(&file, "#PrivateData=jobs\n").unwrap();
        assert_eq!(list("26.05.5"), "none,");
        std::fs::write(&file, "include more.conf\n").unwrap();
        std::fs::write(folder.path().join("more.conf"), "privatedata = usage # ours\n").unwrap();
        assert_eq!(list("26.05.5"), "none,usage");
    }
}

//! Whether ordinary users may know what accounts have used.

use anyhow::{Context, Result};

use crate::client::Client;
use crate::programs::TIME_LIMIT;
use azbatch_sys::process;

impl Client {
    /// slurmctld guards `sshare` and slurmdbd `sreport`, each with a `PrivateData` of its own.
    pub fn hides_usage(&self) -> Result<bool> {
        let hides = |list: &str| list.split(',').any(|it| matches!(it.trim(), "accounts" | "jobs" | "usage"));
        let settings = self.settings()?;
        if hides(settings.get("PrivateData").context("scontrol show config gave no PrivateData")?) {
            return Ok(true);
        }
        if !settings.get("AccountingStorageType").is_some_and(|storage| storage.contains("slurmdbd")) {
            return Ok(false);
        }
        let text =
            process::run(self.command("sacctmgr")?.args(["--readonly", "show", "config"]), TIME_LIMIT)?;
        let of_slurmdbd = text.lines().skip_while(|line| !line.starts_with("SlurmDBD configuration"));
        let list =
            of_slurmdbd.filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "PrivateData");
        Ok(hides(list.context("sacctmgr show config gave no PrivateData for slurmdbd")?.1))
    }
}

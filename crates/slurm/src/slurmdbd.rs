//! What slurmdbd knows besides jobs: the tree of accounts, and what it hides.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::client::Client;
use crate::programs::TIME_LIMIT;
use azbatch_sys::process;

/// A slurmdbd that takes longer to show its settings is taken to be down.
const BRIEFLY: Duration = Duration::from_secs(5);

fn has_slurmdbd(settings: &BTreeMap<String, String>) -> bool {
    settings.get("AccountingStorageType").is_some_and(|storage| storage.contains("slurmdbd"))
}

impl Client {
    /// Whether `hides` holds for the PrivateData of slurmctld or of slurmdbd, as far as they answer.
    pub fn has_private_data(&self, hides: impl Fn(&str) -> bool) -> bool {
        let Ok(settings) = self.settings() else { return false };
        let in_slurmdbd = || {
            let shown =
                process::capture(self.command("sacctmgr")?.args(["show", "configuration"]), None, BRIEFLY)?;
            anyhow::Ok(shown.stdout.lines().filter_map(|line| line.strip_prefix("PrivateData")).any(&hides))
        };
        settings.get("PrivateData").is_some_and(|list| hides(list))
            || (has_slurmdbd(&settings) && in_slurmdbd().unwrap_or(false))
    }

    /// Each account's parent, in lower case. The root's is empty, and a cluster without slurmdbd has no accounts.
    pub fn account_parents(&self, cluster: &str) -> Result<BTreeMap<String, String>> {
        if self.settings().is_ok_and(|settings| !has_slurmdbd(&settings)) {
            return Ok(BTreeMap::new());
        }
        let mut sacctmgr = self.command("sacctmgr")?;
        sacctmgr.args(["--noheader", "--parsable2", "--readonly", "list", "associations"]);
        sacctmgr.args([&format!("cluster={cluster}"), "format=User,Account,ParentName"]);
        let text = process::run(&mut sacctmgr, TIME_LIMIT).context("cannot list Slurm's accounts")?;
        let pairs = text.lines().filter_map(|line| line.strip_prefix('|')?.split_once('|'));
        Ok(pairs.map(|(account, parent)| (account.to_lowercase(), parent.to_lowercase())).collect())
    }
}

//! What slurmdbd knows besides jobs: the tree of accounts.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::client::Client;
use crate::programs::TIME_LIMIT;
use azbatch_sys::process;

pub(crate) fn has_slurmdbd(settings: &BTreeMap<String, String>) -> bool {
    settings.get("AccountingStorageType").is_some_and(|storage| storage.contains("slurmdbd"))
}

impl Client {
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

//! Whether the accounts' budgets can be kept.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use super::findings::Findings;
use azbatch_core::config::{Config, suggest};
use azbatch_slurm::Client;
use azbatch_sys::process;

pub(super) fn check(config: &Config, running: &BTreeMap<String, String>, findings: &mut Findings) {
    if config.account_budgets.is_empty() {
        return;
    }
    let mut test = findings.test("budgets", &config.cluster);
    if !running.get("AccountingStorageEnforce").is_some_and(|flags| flags.contains("associations")) {
        test.problem(
            "Slurm lets a job name any account, and may ignore a partition that we close to one",
            "run slurmdbd, set AccountingStorageEnforce = \"associations\" in [slurm] settings, and run slurm-azbatch apply",
        );
    }
    if !running.get("AccountingStorageType").is_some_and(|kind| kind.ends_with("slurmdbd")) {
        return;
    }
    match accounts(config) {
        Ok(listing) => {
            let known = Vec::from_iter(listing.lines());
            for name in config.account_budgets.keys().filter(|name| !known.contains(&name.as_str())) {
                test.problem(
                    format!("Slurm has no account {name}, so its budget limits nothing"),
                    suggest(name, &known),
                );
            }
        }
        Err(error) => test.skip(format!("cannot read the accounting database: {error:#}"), "start slurmdbd"),
    }
    test.otherwise("Slurm knows each account that has one");
}

fn accounts(config: &Config) -> Result<String> {
    let mut sacctmgr = Client::new(config).command("sacctmgr")?;
    sacctmgr.args(["--immediate", "--noheader", "--parsable2", "list", "accounts", "format=Account"]);
    process::run(&mut sacctmgr, Duration::from_secs(120))
}

//! Whether Slurm enforces the limits that its accounting database holds. By default it ignores them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;

use super::findings::{Findings, Test};
use azbatch_core::config::Config;
use azbatch_slurm::Client;
use azbatch_sys::process;

const KEY: &str = "AccountingStorageEnforce";

/// The limits that both an association and a QOS can have.
const LIMITS: &str = "GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpJobsAccrue,GrpSubmit,GrpWall,\
    MaxTRES,MaxTRESMins,MaxTRESPerNode,MaxWall";
const OF_ASSOCIATIONS: &str = "MaxJobs,MaxJobsAccrue,MaxSubmit";
const OF_QOS: &str = "MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA,MinTRES";

pub(super) fn check(config: &Config, running: &BTreeMap<String, String>, findings: &mut Findings) {
    if !running.get("AccountingStorageType").is_some_and(|kind| kind.ends_with("slurmdbd")) {
        return;
    }
    let mut test = findings.test("limits", &config.cluster);
    // Slurm shows the flags that a flag implies, too.
    let enforced: Vec<&str> = running.get(KEY).into_iter().flat_map(|flags| flags.split(',')).collect();
    if let Err(error) = find_ignored(config, &enforced, &mut test) {
        test.skip(format!("cannot read the accounting database: {error:#}"), "start slurmdbd");
    }
    test.otherwise("the accounting database has no limit that Slurm ignores");
}

fn find_ignored(config: &Config, enforced: &[&str], test: &mut Test) -> Result<()> {
    let list = |selection: &[&str], format: String| {
        let mut sacctmgr = Client::new(config).command("sacctmgr")?;
        sacctmgr.args(["--immediate", "--noheader", "--parsable2", "list"]).args(selection);
        process::run(sacctmgr.arg(format!("format={format}")), Duration::from_secs(120))
    };
    let associations = ["assoc", &format!("cluster={}", config.cluster)];
    let fix = |flag| {
        let flags =
            enforced.iter().copied().filter(|it| *it != "none").chain([flag]).collect::<Vec<_>>().join(",");
        format!(
            "give every user an association and every job an account, set {KEY} = \"{flags}\" in [slurm] settings, and run slurm-azbatch apply"
        )
    };
    if !enforced.contains(&"limits") {
        let accounts = list(&associations, format!("Account,{LIMITS},{OF_ASSOCIATIONS}"))?;
        let qos = list(&["qos"], format!("Name,{LIMITS},{OF_QOS}"))?;
        for (kind, rows) in [("account", accounts), ("QOS", qos)] {
            if let Some(names) = with_limits(&rows) {
                test.warning(format!("nothing enforces the limits in the {kind} {names}"), fix("limits"));
            }
        }
    }
    if !enforced.contains(&"qos") && BTreeSet::from_iter(list(&associations, "QOS".into())?.lines()).len() > 1
    {
        test.warning("associations differ in the QOS that they may use, but anyone can use any", fix("qos"));
    }
    Ok(())
}

/// The first few of the names whose row has any other value.
fn with_limits(rows: &str) -> Option<String> {
    const SHOWN: usize = 5;
    let limited =
        rows.lines().filter_map(|row| row.split_once('|')).filter(|(_, rest)| rest.contains(|c| c != '|'));
    let names = Vec::from_iter(limited.map(|(name, _)| name).collect::<BTreeSet<_>>());
    match names.len() {
        0 => None,
        1..=SHOWN => Some(names.join(", ")),
        count => Some(format!("{} and {} more", names[..SHOWN].join(", "), count - SHOWN)),
    }
}

//! The changes that let a slurm.conf run on test hosts.

/// For a cluster whose test gives only nodes and partitions. Its nodes may claim any size.
const MINIMAL: &str = "\
ClusterName=demo
SlurmUser=slurm
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmctldParameters=enable_configless
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
MpiDefault=none
MessageTimeout=60
SlurmdParameters=config_overrides
MailProg=/bin/true
";

/// Test hosts have no control groups.
pub(crate) const TEST_HOSTS: &str = "\
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
";

pub(crate) const ACCOUNTING: &str = "\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=10.0.0.4
";

/// Keys that may appear on many lines.
const REPEATABLE: [&str; 6] = ["nodename", "partitionname", "nodeset", "downnodes", "include", "switchname"];

pub(crate) fn minimal(controllers: &[&str]) -> String {
    controllers
        .iter()
        .fold(MINIMAL.to_owned(), |conf, controller| conf + "SlurmctldHost=" + controller + "\n")
}

/// `conf` with `lines` added, each in place of any earlier setting of its key.
pub(crate) fn overlay(conf: &str, lines: &str) -> String {
    let replaced: Vec<String> =
        lines.lines().filter_map(key).filter(|key| !REPEATABLE.contains(&&**key)).collect();
    let kept = conf.lines().filter(|line| key(line).is_none_or(|key| !replaced.contains(&key)));
    kept.chain(lines.lines().map(str::trim)).flat_map(|line| [line, "\n"]).collect()
}

/// The value that `conf` gives `wanted`.
pub(crate) fn value<'a>(conf: &'a str, wanted: &str) -> Option<&'a str> {
    let line = conf.lines().find(|line| key(line).is_some_and(|key| key.eq_ignore_ascii_case(wanted)))?;
    line.split_once('=')?.1.split_whitespace().next()
}

fn key(line: &str) -> Option<String> {
    Some(line.split_once('=')?.0.trim().to_ascii_lowercase())
}

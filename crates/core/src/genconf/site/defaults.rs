//! Keeps the DEFAULT lines of a site's slurm.conf from shaping our nodes and partitions.

use crate::config::Mistake;
use crate::genconf::cluster::Cluster;
use crate::genconf::line::{Pairs, seconds};
use crate::genconf::settings;
use crate::genconf::syntax::Line;

/// What a node has where no line says otherwise.
const PLAIN_NODE: [(&str, &str); 10] = [
    ("Boards", "1"),
    ("SocketsPerBoard", "1"),
    ("CoreSpecCount", "0"),
    ("CpuSpecList", ""),
    ("MemSpecLimit", "0"),
    ("RestrictedCoresPerGPU", "0"),
    ("TmpDisk", "0"),
    ("Gres", ""),
    ("CpuBind", "off"),
    ("Reason", ""),
];

/// Likewise for a partition. The keys that say who may use it are missing on purpose: those are inherited.
const PLAIN_PARTITION: [(&str, &str); 24] = [
    ("Nodes", ""),
    ("Default", "NO"),
    ("Alternate", ""),
    ("CpuBind", "off"),
    ("DefCpuPerGPU", "1"),
    ("DefMemPerGPU", "0"),
    ("ExclusiveTopo", "NO"),
    ("ExclusiveUser", "NO"),
    ("GraceTime", "0"),
    ("Hidden", "NO"),
    ("LLN", "NO"),
    ("MaxCPUsPerNode", "UNLIMITED"),
    ("MaxCPUsPerSocket", "UNLIMITED"),
    ("MaxMemPerCPU", "0"),
    ("MaxMemPerNode", "0"),
    ("MaxNodes", "UNLIMITED"),
    ("MinNodes", "0"),
    ("OverSubscribe", "NO"),
    ("Shared", "NO"),
    ("PowerDownOnIdle", "NO"),
    ("PreemptMode", "OFF"),
    ("Priority", "1"),
    ("PriorityJobFactor", "1"),
    ("PriorityTier", "1"),
];

/// The DEFAULT lines of this kind that our fragment comes under.
fn above<'a>(cluster: &'a Cluster, kind: &'a str) -> impl Iterator<Item = &'a Line> {
    let lines = cluster.target.site.around_fragment().0.iter();
    lines.filter(move |line| line.declares(kind).is_some_and(|name| name.eq_ignore_ascii_case("DEFAULT")))
}

fn undo(cluster: &Cluster, kind: &str, plain: &[(&str, &str)], pairs: &mut Pairs) {
    for (key, value) in plain {
        if pairs.get(key).is_none() && above(cluster, kind).any(|line| line.get(key).is_some()) {
            pairs.set(key, if value.is_empty() { "\"\"" } else { value });
        }
    }
}

pub fn undo_for_node(cluster: &Cluster, pairs: &mut Pairs) {
    let port = cluster.own.setting("SlurmdPort").unwrap_or("6818");
    undo(cluster, "NodeName", &[&PLAIN_NODE[..], &[("Port", port)]].concat(), pairs);
    if pairs.get("SocketsPerBoard").is_some() {
        pairs.remove("Sockets");
    }
}

pub fn undo_for_partition(cluster: &Cluster, pairs: &mut Pairs) -> Result<(), Mistake> {
    let max_time = pairs.get("MaxTime").unwrap_or("INFINITE").to_owned();
    let [resume, suspend] = [settings::resume_timeout, settings::suspend_timeout]
        .map(|time_of| seconds(time_of(cluster.config)).to_string());
    let times = [("DefaultTime", &*max_time), ("ResumeTimeout", &resume), ("SuspendTimeout", &suspend)];
    undo(cluster, "PartitionName", &[&PLAIN_PARTITION[..], &times].concat(), pairs);
    // Slurm lets an inherited DefMemPerNode beat a partition's own DefMemPerCPU.
    match above(cluster, "PartitionName").find(|line| line.get("DefMemPerNode").is_some()) {
        Some(line) if pairs.get("DefMemPerCPU").is_some() => Err(line.mistake(
            "this DefMemPerNode would hold for the pools' partitions too; move it to your own partitions' lines",
        )),
        _ => Ok(()),
    }
}

//! How long a node stays up without a job.
//!
//! Slurm gives a job to an idle node before it powers up a cheaper one. A small job that lands on a large VM then
//! keeps all of that for as long as it runs, which costs far more than idling does.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::config::values::Limit;
use crate::config::{Config, NodeSet, Partition};
use crate::genconf;
use crate::model::Node;

/// This is enough for the next job of a series to find the node up.
pub const WHERE_SMALLER_WILL_DO: Duration = Duration::from_secs(60);

/// The shorter of Slurm's limit and ours. `nodes` are all that Slurm shows.
pub fn idle_limit(
    config: &Config,
    nodes: &BTreeMap<String, Node>,
    set: Option<&NodeSet>,
    node: &Node,
) -> Limit {
    match set.is_some_and(|set| goes_early(config, nodes, set)) {
        true => Limit::After(WHERE_SMALLER_WILL_DO),
        false => suspend_time(config, node),
    }
}

/// Whether the set shares a partition with one of at most half its size, and the site has left idling to us.
pub fn goes_early(config: &Config, nodes: &BTreeMap<String, Node>, set: &NodeSet) -> bool {
    let declared = |set: &NodeSet| nodes.get(&set.node_names().next()?);
    let partitions = || config.partitions.iter().filter(|it| it.node_sets.contains(&set.id));
    let has_own_time =
        |it: &Partition| it.times.suspend_time.is_some() || it.options.get("SuspendTime").is_some();
    let site_decides = set.keep_up > 0
        || config.slurm.times.suspend_time.is_some()
        || ["SuspendTime", "SuspendExcNodes", "SuspendExcParts"]
            .iter()
            .any(|it| config.slurm.settings.get(it).is_some())
        || partitions().any(has_own_time);
    let mut others = partitions().flat_map(|it| &it.node_sets).filter_map(|&id| declared(&config[id]));
    !site_decides
        && declared(set)
            .is_some_and(|own| others.any(|other| other.cpus <= own.cpus / 2 && other.gpus <= own.gpus / 2))
}

/// How long Slurm leaves the node idle before it powers it down, which is the longest of its partitions' times.
pub fn suspend_time(config: &Config, node: &Node) -> Limit {
    let partitions =
        config.partitions.iter().filter(|it| node.partitions.split(',').any(|name| name == it.name));
    let times = partitions.filter_map(|partition| partition.times.suspend_time);
    times.max().unwrap_or_else(|| genconf::suspend_time(config))
}

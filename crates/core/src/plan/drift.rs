//! How the nodes that Slurm has differ from the config, until `apply` has been run.

use std::collections::BTreeMap;
use std::fmt;

use crate::config::{Config, NodeSet};
use crate::hostlist;
use crate::model::{MIXED_PRIORITIES, Node, OLD_SHAPE, Power};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drift {
    Missing,
    Dropped,
    OldShape,
}

impl fmt::Display for Drift {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Drift::Missing => "not in Slurm",
            Drift::Dropped => "in Slurm but not in the config",
            Drift::OldShape => "declared with another shape",
        })
    }
}

/// Each kind of difference that there is, with the hostlist of its nodes.
pub fn of_nodes(config: &Config, nodes: &BTreeMap<String, Node>) -> Vec<(Drift, String)> {
    let mut found: BTreeMap<Drift, Vec<String>> = BTreeMap::new();
    for set in &config.node_sets {
        let mut partitions = config.partitions.iter().filter(|it| it.node_sets.contains(&set.id)).peekable();
        if partitions.peek().is_none() || partitions.any(|partition| !partition.dynamic) {
            found
                .entry(Drift::Missing)
                .or_default()
                .extend(set.node_names().filter(|it| !nodes.contains_key(it)));
        }
    }
    for (name, node) in nodes {
        let dropped = is_dropped(config, name, node).then_some(Drift::Dropped);
        if let Some(drift) = dropped.or(node.has_feature(OLD_SHAPE).then_some(Drift::OldShape)) {
            found.entry(drift).or_default().push(name.clone());
        }
    }
    found.retain(|_, names| !names.is_empty());
    found.into_iter().map(|(drift, names)| (drift, hostlist::compress_sorted(names))).collect()
}

/// Whether gen-conf declared the node for an earlier config. It gives each a priority as a feature.
pub fn is_dropped(config: &Config, name: &str, node: &Node) -> bool {
    let is_the_sites = || {
        let mut lists = config.slurm.site.declaring("NodeName");
        lists.any(|(list, _)| hostlist::expand(list).is_ok_and(|names| names.iter().any(|it| it == name)))
    };
    node.cloud
        && !node.dynamic
        && config.node_set_of(name).is_none()
        && ["dedicated", "spot", MIXED_PRIORITIES].iter().any(|priority| node.has_feature(priority))
        && !is_the_sites()
}

/// The node set that serves a dropped node on which Slurm has placed a job already. That is the one which has shrunk
/// away from it, or else one of the same size and priority, as after a table has been renamed.
pub(super) fn set_for_last_job<'a>(config: &'a Config, name: &str, node: &Node) -> Option<&'a NodeSet> {
    let (prefix, _) = name
        .rsplit_once('-')
        .filter(|_| matches!(node.power, Power::Off | Power::PoweringUp) && node.has_job())?;
    let is_alike = |set: &&NodeSet| {
        set.sources.iter().all(|source| {
            node.has_feature(&source.priority.to_string())
                && source.vm_size.as_ref().is_some_and(|size| node.has_feature(&size.to_ascii_lowercase()))
        })
    };
    let sets = || config.node_sets.iter();
    sets().find(|set| set.prefix == prefix).or_else(|| sets().filter(|set| set.max_nodes > 0).find(is_alike))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nodes_that_gen_conf_declared_count_as_dropped() {
        let text = "cluster = 'c'\nbatch.m.endpoint = 'x.example'\npools.a.max_nodes = 3\n\
            slurm = { controllers = ['h'], lines = ['NodeName=lent-1 State=CLOUD Feature=spot'] }";
        let config = Config::parse(text, "/azbatch.toml".as_ref()).unwrap();
        let nodes = [
            ("a-0", true, "spot"),
            ("a-1", true, "spot,azbatch-old-shape"),
            ("a-3", true, "spot"),
            ("gone-0", true, "x,dedicated"),
            ("rack-1", false, "dedicated"),
            ("other-cloud-1", true, "large"),
            ("lent-1", true, "spot"),
        ];
        let nodes = nodes.map(|(name, cloud, features)| {
            (name.to_owned(), Node { cloud, features: features.into(), ..Node::default() })
        });
        let wanted = [(Drift::Missing, "a-2"), (Drift::Dropped, "a-3,gone-0"), (Drift::OldShape, "a-1")];
        assert_eq!(of_nodes(&config, &nodes.into()), wanted.map(|(drift, names)| (drift, names.to_owned())));
    }
}

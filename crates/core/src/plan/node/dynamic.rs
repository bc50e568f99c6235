//! Which node set supplies a node that was made with `scontrol create`.

use crate::config::{Config, NodeSet, Partition, Source};
use crate::model::Node;
use crate::plan::action::Warning;

/// A feature within so many edits of one of the partition's sizes is probably meant as that size.
const NEAR: usize = 2;

/// The partition of ours that such a node has joined.
pub fn partition_of<'a>(config: &'a Config, node: &Node) -> Option<&'a Partition> {
    let has_joined = |partition: &&Partition| node.partitions.split(',').any(|name| name == partition.name);
    config.partitions.iter().filter(|partition| partition.dynamic && node.dynamic_cloud).find(has_joined)
}

/// The node set whose VM size the node has as a feature, or else its partition's first.
pub fn node_set_of<'a>(
    config: &'a Config,
    name: &str,
    node: &Node,
    size_of: impl Fn(&Source) -> Option<String>,
) -> Option<(&'a NodeSet, Option<Warning>)> {
    let partition = partition_of(config, node)?;
    let sets = || partition.node_sets.iter().map(|&id| &config[id]);
    let features: Vec<String> = node.features.split(',').map(str::to_ascii_lowercase).collect();
    let sizes_of = |set: &'a NodeSet| set.sources.iter().filter_map(&size_of);
    if let Some(set) = sets().find(|set| sizes_of(set).any(|size| features.contains(&size))) {
        return Some((set, None));
    }
    let (first, sizes) = (sets().next()?, Vec::from_iter(sets().flat_map(sizes_of)));
    let feature = features.into_iter().find(|feature| {
        feature.starts_with("standard_")
            || sizes.iter().any(|size| strsim::levenshtein(size, feature) <= NEAR)
    });
    let (node, partition, gets) = (name.to_owned(), partition.name.clone(), first.name.clone());
    Some((first, feature.map(|feature| Warning::UnknownSize { node, feature, partition, sizes, gets })))
}

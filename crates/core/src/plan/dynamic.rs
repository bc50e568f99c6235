//! Which set supplies a node that was made with `scontrol create`.

use super::round::Round;
use crate::model::Node;

/// Features this close to one of the partition's sizes are probably meant as it.
const NEAR: usize = 2;

impl Round<'_> {
    /// The set whose VM size the node has as a feature, or else its partition's first.
    pub(super) fn set_of_dynamic_node(&mut self, name: &str, node: &Node) -> Option<usize> {
        if !node.dynamic_cloud {
            return None;
        }
        let config = self.config;
        let partition = config.partitions.iter().find(|partition| {
            partition.dynamic && node.partitions.split(',').any(|joined| joined == partition.name)
        })?;
        let sizes: Vec<(usize, String)> =
            partition.node_sets.iter().filter_map(|set| Some((set.0, self.size_of(set.0)?))).collect();
        let features: Vec<String> = node.features.split(',').map(str::to_ascii_lowercase).collect();
        if let Some((set, _)) = sizes.iter().find(|(_, size)| features.contains(size)) {
            return Some(*set);
        }
        let first = partition.node_sets.first()?.0;
        let looks_like_a_size = |feature: &&String| {
            feature.starts_with("standard_")
                || sizes.iter().any(|(_, size)| strsim::levenshtein(size, feature) <= NEAR)
        };
        if let Some(feature) = features.iter().find(looks_like_a_size) {
            let known: Vec<&str> = sizes.iter().map(|(_, size)| size.as_str()).collect();
            self.plan.warnings.push(format!(
                "node {name} has the feature {feature}, which looks like a VM size but is none of partition \
                 {}'s ({}); it gets a VM of pool {}",
                partition.name,
                known.join(", "),
                config.node_sets[first].name
            ));
        }
        Some(first)
    }

    pub(super) fn size_of(&self, set: usize) -> Option<String> {
        let pool = &self.config.node_sets[set];
        let listed = || self.view(&pool.source.key)?.state.as_ref().map(|state| &state.vm_size);
        let recorded = || self.ledger.pools.get(&pool.source.key)?.vm_size.as_ref();
        pool.source.vm_size.as_ref().or_else(listed).or_else(recorded).map(|size| size.to_ascii_lowercase())
    }
}

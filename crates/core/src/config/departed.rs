//! A table that leaves the config stays in force, without nodes, while a job still waits for one of its VMs.

use super::node_set::{NodeSet, NodeSetId, Source, SourceId};
use super::resolved::Config;

impl Config {
    /// Appends the tables that `earlier` had and this config lacks, and says how many those are.
    pub fn keep_tables_of(&mut self, earlier: &Config) -> usize {
        let own = self.node_sets.len();
        for old in &earlier.node_sets {
            if !self.node_sets.iter().any(|set| succeeds(set, old)) {
                let mut set = NodeSet { max_nodes: 0, keep_up: 0, warm: 0, ..old.clone() };
                (set.id, set.fallback) = (NodeSetId(self.node_sets.len()), Some(Vec::new()));
                for (index, source) in (self.sources().count()..).zip(&mut set.sources) {
                    (source.id, source.owner, source.max_vms) = (SourceId(index), set.id, 0);
                }
                self.node_sets.push(set);
            }
        }
        self.node_sets.len() - own
    }
}

/// Whether `set` has the name of `old`, or may have one of its sources. The same Batch pool can be spelt in two ways.
fn succeeds(set: &NodeSet, old: &NodeSet) -> bool {
    let may_be_same = |new: &Source, old: &Source| {
        new.pool_id.eq_ignore_ascii_case(&old.pool_id) && (new.key != old.key || new.priority == old.priority)
    };
    set.name == old.name || set.sources.iter().any(|new| old.sources.iter().any(|old| may_be_same(new, old)))
}

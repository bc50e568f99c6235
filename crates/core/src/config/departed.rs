//! A table that leaves the config stays in force, without nodes, while a job still waits for one of its VMs.

use super::node_set::{NodeSet, NodeSetId, SourceId};
use super::resolved::Config;

impl Config {
    /// Appends the tables that `earlier` had and this config lacks, and says how many those are.
    pub fn keep_tables_of(&mut self, earlier: &Config) -> usize {
        let own = self.node_sets.len();
        for old in &earlier.node_sets {
            if !self.node_sets.iter().any(|set| succeeds(set, old)) {
                let mut set = NodeSet { max_nodes: 0, keep_up: 0, warm: 0, ..old.clone() };
                (set.id, set.fallback) = (NodeSetId(self.node_sets.len()), Some(Vec::new()));
                (set.source.id, set.source.owner, set.source.max_vms) = (SourceId(set.id.0), set.id, 0);
                self.node_sets.push(set);
            }
        }
        self.node_sets.len() - own
    }
}

/// Whether `set` has the name of `old`, or may have its source. The same Batch pool can be spelt in two ways.
fn succeeds(set: &NodeSet, old: &NodeSet) -> bool {
    let (new_source, old_source) = (&set.source, &old.source);
    let is_other_priority = new_source.key == old_source.key && new_source.priority != old_source.priority;
    set.name == old.name
        || (new_source.pool_id.eq_ignore_ascii_case(&old_source.pool_id) && !is_other_priority)
}

//! Which Batch pools this cluster may drive.

use crate::model::{Counts, OWNER_KEY, PoolState};

pub fn owner(pool: &PoolState) -> Option<&str> {
    pool.metadata.iter().find(|(key, _)| key.eq_ignore_ascii_case(OWNER_KEY)).map(|(_, value)| value.as_str())
}

/// Why the pool must be left untouched, as the rest of a sentence that begins with its name.
pub fn refusal(pool: &PoolState, has_vms: bool, our_mark: &str) -> Option<String> {
    let empty = !has_vms && pool.current == Counts::default() && pool.target == Counts::default();
    let cause = match owner(pool) {
        _ if pool.deleting => return Some("is being deleted".to_owned()),
        Some(other) if !other.eq_ignore_ascii_case(our_mark) => format!("belongs to the cluster {other}"),
        _ if pool.autoscale => "is under Batch autoscale".to_owned(),
        None if !empty => "has VMs that are not ours".to_owned(),
        _ if pool.ignores_start_task => "has a start task with waitForSuccess off".to_owned(),
        _ => return None,
    };
    Some(format!("{cause}; see `slurm-azbatch pool attach --help`"))
}

//! Which Batch pools this cluster may drive.

use crate::model::reasons::Refusal;
use crate::model::{Counts, OWNER_KEY, PoolState};

pub fn owner(pool: &PoolState) -> Option<&str> {
    pool.metadata.iter().find(|(key, _)| key.eq_ignore_ascii_case(OWNER_KEY)).map(|(_, value)| value.as_str())
}

/// Why the pool must be left untouched.
pub fn refusal(pool: &PoolState, has_vms: bool, our_mark: &str) -> Option<Refusal> {
    let empty = !has_vms && pool.current == Counts::default() && pool.target == Counts::default();
    match owner(pool) {
        _ if pool.deleting => Some(Refusal::BeingDeleted),
        Some(other) if !other.eq_ignore_ascii_case(our_mark) => Some(Refusal::OtherCluster(other.to_owned())),
        _ if pool.autoscale => Some(Refusal::Autoscale),
        None if !empty => Some(Refusal::UnmarkedVms),
        _ => pool.ignores_start_task.then_some(Refusal::IgnoresStartTask),
    }
}

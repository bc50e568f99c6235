//! Which VMs booted with a start task that their Batch pool no longer has.
//!
//! Whoever changes the start task notes in the pool's metadata when its newest VM was allocated. That time is
//! Azure's, like each VM's own, so no clock of ours comes into it.

use crate::model::{PoolState, Time, Vm};

const KEY: &str = "slurm-azbatch-outdated-through";

pub fn newest_outdated(pool: &PoolState) -> Option<Time> {
    pool.metadata.iter().find(|(name, _)| name == KEY)?.1.parse().ok().map(Time)
}

pub fn has_old_start_task(pool: &PoolState, allocated: Option<Time>) -> bool {
    allocated.zip(newest_outdated(pool)).is_some_and(|(allocated, newest)| allocated <= newest)
}

/// Adds to a pool's `metadata` that all of `vms` are outdated.
pub fn note(metadata: &mut Vec<(String, String)>, vms: &[Vm]) {
    if let Some(newest) = vms.iter().filter_map(|vm| vm.allocated).max() {
        metadata.retain(|(name, _)| name != KEY);
        metadata.push((KEY.to_owned(), newest.0.to_string()));
    }
}

//! Which VMs have a start task that their Batch pool no longer has, or an image that it is about to lose.
//!
//! Whoever changes the start task notes in the pool's metadata when its newest VM was allocated. That time is
//! Azure's, like each VM's own, so no clock of ours comes into it.

use crate::model::{PoolState, Time, Vm};

const KEY: &str = "slurm-azbatch-outdated-through";
const IMAGE_KEY: &str = "slurm-azbatch-next-image";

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

/// The image that `apply` will give the pool once it is empty.
pub fn next_image(pool: &PoolState) -> Option<String> {
    pool.metadata.iter().find(|(name, _)| name == IMAGE_KEY).map(|(_, image)| image.clone())
}

/// The pool's metadata, with this as its next image.
pub fn with_next_image(pool: &PoolState, image: Option<String>) -> Vec<(String, String)> {
    let others = pool.metadata.iter().filter(|(name, _)| name != IMAGE_KEY).cloned();
    others.chain(image.map(|image| (IMAGE_KEY.to_owned(), image))).collect()
}

//! Locks on files in `state_dir`, and who may open which file.

use std::fs::File;

/// Whoever can open a file can lock it, and a lock held by a stranger would stop the cluster.
pub const LOCK_MODE: u32 = 0o600;
/// Any user may ask for the status.
pub const READABLE_MODE: u32 = 0o644;

/// Closing the file is not enough: a child that another thread has just forked shares the lock.
pub struct Locked(pub File);

impl Drop for Locked {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

//! The ledger on disk, and the lock that makes a reconciler the only one.

mod format;
mod heartbeat;
mod reconciler_lock;
mod store;

pub use heartbeat::Liveness;
pub use reconciler_lock::ReconcilerLock;
pub use store::Store;

/// Whoever can open a file can lock it, and a lock held by a stranger would stop the cluster.
const LOCK_MODE: u32 = 0o600;
/// Any user may ask for the status.
const READABLE_MODE: u32 = 0o644;

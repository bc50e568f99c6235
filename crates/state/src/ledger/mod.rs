//! The ledger on disk, and the lock that makes a reconciler the only one.

mod file;
mod format;
mod format_1;
mod liveness;
mod locking;
mod reconciler_lock;

pub use file::LedgerFile;
pub use liveness::Liveness;
pub use reconciler_lock::ReconcilerLock;

//! The ways in which a VM's boot can be made to go wrong.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootFault {
    /// It turns `unusable` before its start task runs.
    Unusable,
    /// Its start task exits with 1 and [`BootFault::STDERR`].
    StartTaskFails,
    StartTaskHangs,
    /// It stays `starting` this much longer.
    Slow(Duration),
}

impl BootFault {
    pub const STDERR: &str = "mount.nfs: Connection timed out\n";
}

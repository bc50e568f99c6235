//! What a world can schedule for later.

use super::keys::{PoolKey, VmKey};

#[derive(Debug)]
pub(super) enum Timer {
    Pool { pool: PoolKey, epoch: u32, step: PoolStep },
    Vm { vm: VmKey, epoch: u32, step: VmStep },
    Eviction(VmKey),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum PoolStep {
    /// One of the waves of a resize. The last one has `left` = 1.
    Wave {
        left: u32,
    },
    Removed,
    RemovalFailed,
    Stopped,
    /// A steady pool tries again for what it lacks.
    Refill,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum VmStep {
    Created,
    Started,
    /// The start task of a hollow or sabotaged VM ends.
    TaskEnded,
    Left,
}

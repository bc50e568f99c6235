//! What the planner decides.

use core::net::IpAddr;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::event::{EventKind, VmRef};
use crate::model::reasons::Failure;
use crate::model::{Access, Counts, JobUpdate, NodeUpdate, PoolKey};

#[derive(Debug, Default)]
pub struct Plan {
    /// To be applied in this order.
    pub slurm: Vec<SlurmAction>,
    /// At most one for each Batch pool.
    pub pools: Vec<PoolAction>,
    /// The nodes whose VMs are to be told their names, with those VMs' addresses.
    pub announce: Vec<(String, IpAddr)>,
    pub events: Vec<EventKind>,
    /// Empty once Batch agrees with Slurm.
    pub under_way: Vec<UnderWay>,
    pub warnings: Vec<Warning>,
    /// How closely each Batch pool is to be watched.
    pub paces: BTreeMap<PoolKey, Pace>,
    /// Nothing exists that would need a reconciler.
    pub idle: bool,
}

impl Plan {
    /// Nothing is under way, and Slurm is asked for nothing.
    pub fn is_at_rest(&self) -> bool {
        self.slurm.is_empty() && self.under_way.is_empty()
    }

    /// Drops what must not happen unless the ledger has recorded it.
    pub fn keep_only_releases(&mut self) {
        self.announce.clear();
        self.pools.retain(|action| !matches!(action.write, PoolWrite::Resize { adds: 1.., .. }));
        self.slurm.retain(|action| !matches!(action, SlurmAction::Nodes { because: Because::VmIsReady, .. }));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    Changing,
    Occupied,
    Empty,
}

/// Something that has begun, and that a later round will see the end of.
#[derive(Clone, Debug, PartialEq)]
pub enum UnderWay {
    SlurmIsSilent,
    HookCall,
    /// Nodes wait for VMs of this source.
    Purchase(String),
    /// Nodes wait for an obstacle to pass.
    Obstacle(Failure),
    Registration,
    Drain,
    PowerDown,
    /// Nodes stay POWERING_DOWN until their VMs are gone.
    Removal,
    Requeue,
    /// The Batch pool with this id is changing.
    PoolChange(String),
    /// The Batch pool with this id has not been listed yet.
    FirstListing(String),
    /// An account has yet to be searched for pools with our mark.
    Sweep,
}

/// Something for an administrator to put right.
#[derive(Clone, Debug, PartialEq)]
pub enum Warning {
    /// A node made with `scontrol create` has a feature that looks like a VM size, but is none of its
    /// partition's `sizes`.
    UnknownSize { node: String, feature: String, partition: String, sizes: Vec<String>, gets: String },
}

#[derive(Clone, Debug, PartialEq)]
pub enum SlurmAction {
    Nodes { names: Vec<String>, update: NodeUpdate, because: Because },
    Jobs { ids: Vec<String>, update: JobUpdate },
    Access { partition: String, access: Access },
}

/// Why a node is updated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Because {
    NoVm,
    VmIsReady,
    VmIsReleased,
    VmIsBroken,
    NoVmWorks,
    Down,
    LostBySlurm,
    RebootIssued,
    DrainedAndEmpty,
    RequestedWhileHeldBack,
    UpToDateAgain,
    AdminsDrainWasCleared,
    OldVmCouldRegister,
    Unservable,
    ServableAgain,
    MonthIsSpent,
    JobHasGone,
    LiveCheckIsOver,
    IdleUnderAdminsDrain,
    ComplaintWasRead,
    IdleAtTheCap,
    SmallerWillDo,
    Outdated,
    Sick,
    FoundSick,
    StuckCompleting,
    Ordered,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PoolAction {
    pub pool: PoolKey,
    /// The pool's ETag when this was planned.
    pub etag: String,
    pub write: PoolWrite,
    /// What the history is to say once the request has really been sent.
    pub event: Option<EventKind>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PoolWrite {
    /// Marks the pool as this cluster's: before its first use, and when the mark is dropped or out of date.
    Claim { metadata: Vec<(String, String)> },
    /// Holds only while the pool's counts are still `current`. With no `adds`, it sets the targets to what exists.
    Resize { current: Counts, targets: Counts, timeout: Duration, adds: u32 },
    /// The resize has gone on for longer than `limit`.
    StopResize { limit: Duration },
    /// The start task's output of each of `failed` is saved first. Batch may never remove a broken VM
    /// if it is told to wait for that VM's tasks, so `wait_for_tasks` is set only if all of them work.
    /// `whole_pool` is set to the pool's counts if these are all of its VMs, and too many to name in one request.
    Remove { ids: Vec<String>, failed: Vec<VmRef>, wait_for_tasks: bool, whole_pool: Option<Counts> },
}

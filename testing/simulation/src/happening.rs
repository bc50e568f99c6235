//! What a script can make happen.

use std::time::Duration;

use azbatch_core::model::{JobId, NodeUpdate};
use batch_sim::{ApiFault, BootFault};

use crate::slurm::JobSpec;

pub const ADMINS_REASON: &str = "bad disk";

/// Pools are named by their source, which is their table unless that has `sources`.
#[derive(Clone, Debug)]
pub enum Happening {
    Submit(JobSpec),
    SubmitArray(JobSpec, u32),
    SubmitHeterogeneous(JobSpec),
    Cancel(JobId),
    /// `scontrol reconfigure`, or a quick restart of slurmctld.
    Reconfigure,
    /// Slurm or a health check drains the node with this reason.
    FaultDrains(String, &'static str),
    /// An administrator's `scontrol update`.
    Admin(String, NodeUpdate),
    /// `pause` or `unpause`, of the source's whole table.
    Paused(String, bool),
    /// `node keep` for so long, or else `node replace`.
    VmOrdered(String, Option<Duration>),
    KeepsFailed(String, Duration),

    /// The most VMs that Azure has for the pool.
    Capacity(String, Option<u32>),
    /// The cores that the pool's account may have, of each priority.
    Quota(String, u32),
    AllocationTakes(String, Duration),
    RemovalTakes(String, Duration),
    /// Another tool changes the Batch pool.
    PoolEdited(String, PoolEdit),
    BadBoots(String, BootFault, usize),
    /// So many VMs come up, but their slurmd never does.
    MuteAgents(usize),
    /// So many VMs have less memory than slurm.conf declares.
    SmallVms(usize),
    LateVm(String),
    /// Strikes the nth of the VMs that it could strike, counting round.
    ToVm(usize, VmFault),
    Api(ApiFault),
    /// Only the requests to the pool's account fail.
    ApiOfAccount(String, ApiFault),
    CredentialsRefused(Duration),
    /// For so long, every listing skips one VM, as when its pages shift.
    ListingsSkipAVm(Duration),

    /// `kill -9`, once the reconciler has made so many more calls.
    Kill {
        after_calls: u32,
        down_for: Duration,
    },
    LedgerLost,
    LedgerBackedUp,
    /// The reconciler is stopped, the backup put in place, and the reconciler started.
    LedgerRestored,
    LockLost,
    /// The controller's clock is set forward or back by so many seconds.
    ClockSteps(i64),
    DiskFull(Duration),
    HooksLost(Duration),
    SlurmDown(Duration),
    /// The config is saved as it is.
    ConfigTouched,
    /// The config is saved with other spellings of the same accounts and Batch pools.
    ConfigRespelt,
    /// The config is saved with a mistake.
    ConfigBroken,
    /// The cluster's `[budget]` gets this key.
    ClusterBudget(&'static str, f64),
    /// The last table leaves the config. Slurm keeps its nodes for now.
    LastPoolDropped,
    NodesDeleted(String),

    /// Waits for the reconciler's next write, and comes just before it.
    Ambush(Box<Happening>),
    /// Every fault that lasts is put right.
    Calm,
}

#[derive(Clone, Copy, Debug)]
pub enum VmFault {
    Evicted,
    Restored,
    Vanishes,
    Unusable,
    ContactLost,
    Recovers,
    Reboots,
    /// Batch runs its start task again, and that fails.
    StartTaskFails,
    BatchTaskStarts,
}

#[derive(Clone, Copy, Debug)]
pub enum PoolEdit {
    AddsMetadata,
    /// Sets the start task's `waitForSuccess`.
    WaitsForStartTask(bool),
    AutoScale(bool),
    /// Notes that every VM has an old start task, as `apply` does when it changes that.
    NewStartTask,
}

//! Why something waits, has failed or is not bought.
//!
//! These values are stored in the ledger and the history, and `words` turns them into sentences. Format 1 of
//! both files stored the sentence instead, which is read as the variant `Recorded` and only ever shown.

use serde::{Deserialize, Serialize};

use super::slurm::JobId;
use super::time::Time;

/// Why a VM, a source or a node does not serve. `source` and `node_set` are their names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Failure {
    // These are about one VM, and end with it.
    StartTaskFailed { detail: Option<String> },
    Unusable { detail: Option<String> },
    NotReady { seconds: u64 },
    NotRegistered { seconds: u64 },
    ResumeTimeout,
    Evicted,
    Vanished,
    RemovedByOthers,
    /// Slurm has set the node down, with this verdict.
    LostBySlurm { verdict: Option<String> },
    RebootRequested,
    /// It booted with a start task that its Batch pool no longer has.
    OldStartTask,
    SourceHasLeft,
    /// Slurm or a health check has drained the node, in these words.
    Drained { fault: String },
    /// Its agent found this before it had registered.
    Unhealthy { finding: String },
    /// A job has been COMPLETING on it for longer than `completing_timeout`.
    StuckCompleting,
    Kept { until: Time },
    ToBeReplaced,
    ReplacedByForce,
    /// `node_set` is given where all of its VMs seem to be like this one, so that its table should change.
    TooSmall { verdict: String, found: Found, node_set: Option<String> },

    // These are about the node itself.
    SizeTooSmall { source: String },
    LeftTheConfig,
    /// It keeps its old declaration until `apply` can give it the config's.
    OldShape,
    /// Slurm has marked it as not responding while it is off.
    Stranded,
    Paused { node_set: String },

    // These are about a source, or the Batch pool behind it.
    /// A resize brought too few VMs. `code` and `detail` are Azure's.
    Shortfall { lack: Lack, code: String, detail: String },
    AllocationTimeout { seconds: u64 },
    PoolStayedBusy { seconds: u64 },
    Unreachable { seconds: u64, error: Option<Box<Failure>> },
    BootsFailed { count: u32, last: Box<Failure> },
    /// An error in the words of Azure or of the operating system.
    Error { message: String },
    Refused { pool_id: String, refusal: Refusal },
    /// The Batch pool `has` another size than the config `wants`.
    OtherSize { source: String, has: String, wants: String },
    OtherImage { source: String, wants: String },

    // These say why a node gets no VM.
    /// `cause` has closed the source.
    SourceClosed { source: String, cause: Box<Failure> },
    UntilNextTry { cause: Box<Failure>, next_try: Time },
    /// `source` names its node set, all of whose sources count.
    SourceFull { source: String },
    AtMaxVms { source: String },
    /// The node has waited for it in vain already.
    TriedAlready { source: String },
    /// A tightly coupled node set has its VMs in `other` at present.
    OtherSourceInUse { source: String, other: String },
    /// The source is a spot one.
    EvictedTwice { source: String },
    /// The job's other VMs are in another region or network.
    SourceApart { source: String },
    SourceLent { source: String },
    Capped { cap: Cap },
    /// One failure for each source that was tried, in order.
    EverySource { failures: Vec<Failure> },
    GaveUp { seconds: u64, last_wait: Option<Box<Wait>> },
    HeldForQuota { job: JobId, cause: Box<Failure> },

    // These say why a source that could give a VM is passed over.
    KeepsEvicting { source: String },
    /// Its Batch pool is resizing or removing, or has VMs to remove.
    Busy { source: String },
    /// Another source has a VM for the node, or one on its way.
    NotTheQuickest { source: String },

    #[serde(untagged)]
    Recorded(String),
}

/// Why a node set's sick VMs are not being replaced.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    AtTheCap,
    ReplacementsFail,
}

/// What a VM has of the resource of which it has too little.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    MemoryMib(u64),
    Gpus(u64),
    Cpus(u64),
}

/// What Azure lacked when a resize fell short.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lack {
    DedicatedQuota,
    SeriesQuota,
    SpotQuota,
    Capacity,
    CapacityInTime,
    InterNodeLimit,
    Other,
    Unexplained,
}

/// Why a Batch pool must be left untouched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    Missing,
    BeingDeleted,
    /// It carries this mark.
    OtherCluster(String),
    Autoscale,
    UnmarkedVms,
    IgnoresStartTask,
}

/// The budget that allows no further VM. Without a `node_set` it is the whole cluster's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Cap {
    Hourly { node_set: Option<String>, limit: f64 },
    Monthly { node_set: Option<String>, limit: f64 },
    /// `account` is the job's own, or one above it.
    AccountMonthly { account: String },
    AccountTotal { account: String },
    /// A budget applies, and cannot be kept without a price.
    NoPrice { source: String },
    #[serde(untagged)]
    Recorded(String),
}

/// What a node that is powering up waits for. At `until` the planner gives that up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Wait {
    /// Afterwards the source `then` is tried. Without one the job is moved if it can be, or else waits on.
    Allocation { source: String, until: Time, then: Option<String> },
    /// The source is overdue, and there is nowhere else to go. Afterwards the node fails.
    SlowAllocation { source: String, until: Time },
    /// Afterwards the VM is replaced.
    Boot { source: String, until: Time },
    /// Afterwards the VM is replaced.
    Registration { until: Time },
    OtherVmsOfJob,
    RemovalOfFailedVm,
    /// No source has a VM now, but that may pass. Afterwards the node fails.
    Obstacle { obstacle: Failure, until: Time },
    #[serde(untagged)]
    Recorded(String),
}

/// Why a VM that has not failed is let go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ReleaseReason {
    NodePoweredDown,
    /// Its node has been powered down after a drain in these words.
    Sick {
        fault: String,
    },
    NodeRequestedAgain,
    NodeUnlisted,
    Surplus,
    OldStartTask,
    MayHaveServed,
    RemovedByOthers,
    #[serde(untagged)]
    Recorded(String),
}

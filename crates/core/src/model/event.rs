//! What happened, for `why` and `cost`. These types are the history's stored format.
//!
//! A crash or a lost ledger can repeat an event or lose one; readers allow for both.

use core::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::cloud::{Counts, Priority};
use super::ledger::Hook;
use super::reasons::{Failure, Halt, ReleaseReason};
use super::slurm::{Job, JobId, JobState};
use super::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub at: Time,
    #[serde(flatten)]
    pub kind: EventKind,
}

/// Identifies a VM for all time, and says whose bill it is on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VmRef {
    /// The name of its source, or the Batch pool's id if the config has no source for it.
    pub pool: String,
    pub id: String,
    pub allocated: Option<Time>,
}

/// `pool` names a source, except where it is said to be the node set. `pools` names the sources of one Batch pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum EventKind {
    Called {
        hook: Hook,
        nodes: Vec<String>,
        job: Option<JobId>,
    },
    /// Slurm shows these nodes of the node set `pool` powering up.
    Requested {
        pool: String,
        nodes: Vec<String>,
        job: Option<JobId>,
        /// When the job was submitted, which Slurm forgets once it requeues the job.
        #[serde(skip_serializing_if = "Option::is_none")]
        submitted: Option<Time>,
    },
    /// Their own source has no VM to give, so these nodes wait for one of `pool`.
    Borrowing {
        pool: String,
        nodes: Vec<String>,
        reason: Failure,
    },
    /// Of their node set's several sources, these nodes wait for a VM of `pool`.
    SourceChosen {
        pool: String,
        nodes: Vec<String>,
        /// What stood against each source that is cheaper, or as cheap and listed earlier.
        passed_over: Vec<Failure>,
    },
    Resizing {
        pools: Vec<String>,
        from: Counts,
        to: Counts,
    },
    Removing {
        pools: Vec<String>,
        count: usize,
    },
    /// Azure's answer to a request, or its account of a resize that fell short.
    AzureError {
        pools: Vec<String>,
        #[serde(alias = "message")]
        error: Failure,
    },
    CoolingDown {
        pool: String,
        until: Time,
        reason: Failure,
    },
    CooledDown {
        pool: String,
    },
    /// Billing starts at `vm.allocated`, or now if that is unknown.
    VmAppeared {
        vm: VmRef,
        size: String,
        priority: Priority,
        /// Its [`Account::bill_name`](super::Account::bill_name). Format 1 lacks it.
        #[serde(skip_serializing_if = "Option::is_none")]
        batch_pool: Option<String>,
    },
    VmReady {
        vm: VmRef,
    },
    /// `cpus`, `memory_mib` and `gpus` are the node's, as Slurm knows it.
    Bound {
        vm: VmRef,
        node: String,
        address: Option<IpAddr>,
        cpus: u32,
        memory_mib: u64,
        gpus: u32,
    },
    Registered {
        vm: VmRef,
        node: String,
    },
    /// It never came up.
    VmFailed {
        vm: VmRef,
        node: Option<String>,
        reason: Failure,
    },
    StartTaskOutput {
        vm: VmRef,
        output: String,
    },
    /// Azure has taken it back. Billing ends at `since`, or now if that is unknown, though it stays listed.
    VmEvicted {
        vm: VmRef,
        node: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        since: Option<Time>,
    },
    VmReleased {
        vm: VmRef,
        node: Option<String>,
        reason: ReleaseReason,
    },
    VmGone {
        vm: VmRef,
        node: Option<String>,
    },
    /// Slurm is told that these nodes are down.
    NodesFailed {
        nodes: Vec<String>,
        jobs: Vec<JobId>,
        reason: Failure,
    },
    /// Slurm or a health check has drained the node, in these words.
    FellSick {
        node: String,
        fault: String,
    },
    Recovered {
        node: String,
    },
    /// These sick nodes of the node set `pool` keep their VMs for now.
    ReplacingHalted {
        pool: String,
        nodes: Vec<String>,
        reason: Halt,
    },
    JobHeld {
        job: JobId,
        reason: Failure,
    },
    /// One run of a job is over. A job that is requeued or resized has several.
    JobRan(JobRun),
    /// It ended while it waited for its nodes. Slurm gives it a start all the same.
    JobNeverRan(JobRun),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobRun {
    pub job: JobId,
    /// Slurm's form where that is not its number, such as `7_2`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub display_id: Option<String>,
    pub name: String,
    pub user: String,
    pub account: String,
    pub partition: String,
    /// A hostlist.
    pub nodes: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submitted: Option<Time>,
    pub started: Time,
    pub ended: Time,
    /// Allocated on all of its nodes together, as Slurm prints them.
    pub tres: String,
}

impl JobRun {
    /// The job's present or last run, up to `now` if it has not ended.
    pub fn of(job: &Job, now: Time) -> Option<JobRun> {
        let has_run = matches!(job.state, JobState::Running | JobState::Completing | JobState::Ended);
        let started = job.started.filter(|_| has_run && !job.nodes.is_empty())?;
        Some(JobRun {
            job: job.id,
            display_id: job.display_id.clone(),
            name: job.name.clone(),
            user: job.user.clone(),
            account: job.account.clone(),
            partition: job.partition.clone(),
            nodes: crate::hostlist::compress(&job.nodes),
            submitted: Some(job.submitted),
            started,
            ended: job.ended.unwrap_or(now),
            tres: job.tres.clone(),
        })
    }
}

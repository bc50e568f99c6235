//! Slurm's nodes and jobs, as the planner sees them.

use core::net::{IpAddr, Ipv4Addr};
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::time::Time;

/// Starts every reason and comment that we write. We undo only those.
pub const REASON_PREFIX: &str = "azbatch:";

/// Starts the reason for which a health check drains a node, our agent's or the site's own.
pub const HEALTH_PREFIX: &str = "health:";

/// The feature of a node that keeps its old declaration until `apply` can give it the config's.
pub const OLD_SHAPE: &str = "azbatch-old-shape";

/// The feature of a node that has dedicated and spot sources. Any other node has its priority as a feature.
pub const MIXED_PRIORITIES: &str = "azbatch-mixed";

/// Starts the name of the job that `check --live` runs. After a `:` comes the source that it tries.
pub const LIVE_CHECK: &str = "azbatch-check-live-";

/// The address of a live name that has no VM. Taking a job off a node whose address does not resolve
/// freezes slurmctld for ten seconds; this one is refused at once.
pub const NO_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 255, 255, 254));

pub trait Slurm {
    /// The running controller's ClusterName.
    fn cluster_name(&self) -> Result<String>;
    /// Every node by name, or an error: never a part of them.
    fn nodes(&self) -> Result<BTreeMap<String, Node>>;
    /// Every job that slurmctld remembers, those that ended lately too.
    fn jobs(&self) -> Result<Vec<Job>>;
    /// The jobs that have an ExcNodeList.
    fn jobs_that_exclude_nodes(&self) -> Result<BTreeSet<JobId>>;
    /// By name, the partitions that have no AllowAccounts. Slurm ignores DenyAccounts in the others.
    fn access(&self) -> Result<BTreeMap<String, Access>>;
    fn set_access(&self, partition: &str, access: &Access) -> Result<()>;
    fn update_nodes(&self, names: &[String], update: &NodeUpdate) -> Result<()>;
    /// Each is a [`Job::name_for_commands`]. A job that refuses does not stop the others.
    fn update_jobs(&self, jobs: &[String], update: &JobUpdate) -> Result<()>;
}

/// A partition's DenyAccounts.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub denied: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub activity: Activity,
    pub power: Power,
    /// Someone has asked for a power-down that has not begun.
    pub power_down_pending: bool,
    pub reboot: Option<Reboot>,
    pub drained: bool,
    pub completing: bool,
    /// On a node that is off, this flag keeps Slurm from using it after the next reconfigure or restart.
    pub not_responding: bool,
    /// It registered with less than was declared.
    pub invalid_registration: bool,
    /// Declared with `State=CLOUD`.
    pub cloud: bool,
    /// Made at run time, so that no file declares it.
    pub dynamic: bool,
    /// Made by `scontrol create` with `State=CLOUD`.
    pub dynamic_cloud: bool,
    /// NodeAddr, if that is an IP address other than [`NO_ADDRESS`].
    pub address: Option<IpAddr>,
    /// NodeAddr is [`NO_ADDRESS`].
    pub has_placeholder_address: bool,
    /// Without Slurm's `[user@time]`.
    pub reason: Option<String>,
    /// When the reason was given.
    pub reason_at: Option<Time>,
    pub comment: Option<String>,
    /// When the slurmd that registered last was started, by the clock of its VM.
    pub slurmd_started: Option<Time>,
    pub cpus: u32,
    pub memory_mib: u64,
    pub gpus: u32,
    /// Separated by commas, as Slurm shows them.
    pub features: String,
    /// Separated by commas, as Slurm shows them.
    pub partitions: String,
}

impl Node {
    /// A job is allocated to it or still leaving it. A state that we do not know counts as one.
    pub fn has_job(&self) -> bool {
        self.completing || matches!(self.activity, Activity::Busy | Activity::Other)
    }

    /// Slurm has it up, or is powering it up.
    pub fn is_live(&self) -> bool {
        matches!(self.power, Power::On | Power::PoweringUp)
    }

    pub fn has_feature(&self, wanted: &str) -> bool {
        self.features.split(',').any(|feature| feature == wanted)
    }

    pub fn reason_is_ours(&self) -> bool {
        self.reason.as_deref().is_some_and(|reason| reason.starts_with(REASON_PREFIX))
    }
}

/// A node's base state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    Idle,
    /// ALLOCATED or MIXED.
    Busy,
    Down,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    #[default]
    Off,
    PoweringUp,
    On,
    PoweringDown,
}

/// A `scontrol reboot` that is not over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reboot {
    /// The node has been told. Slurm sets it DOWN then, but a late answer from it can make it IDLE again.
    pub issued: bool,
    pub next_state: NextState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NextState {
    #[default]
    AsBefore,
    InService,
    Down,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeUpdate {
    /// One address for each name, in the same order.
    SetAddresses(Vec<IpAddr>),
    /// Sets NodeAddr back to the node's name. Only for nodes that are off or powering down.
    ResetAddress,
    Drain(String),
    Undrain,
    /// Clears DRAIN and DOWN. Unlike UNDRAIN and RESUME, it does not mark the node as not responding.
    Idle,
    Comment(String),
    Down(String),
    Resume,
    PowerUp,
    /// POWER_DOWN_ASAP: takes no new job, and lets running ones end.
    PowerDownWhenIdle,
    PowerDownForce,
}

pub type JobId = u32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    /// The job's own number, for a task of an array too.
    pub id: JobId,
    /// squeue's form where that is not its number: `7_2` in an array, `7+1` in a heterogeneous job.
    pub display_id: Option<String>,
    /// The first component of the heterogeneous job that it is a part of.
    pub leader: Option<JobId>,
    pub state: JobState,
    /// Slurm's word for why it waits, such as `BeginTime`.
    pub reason: String,
    pub nodes: Vec<String>,
    /// A batch job that allows requeueing. Any other ends when one of its nodes fails.
    pub requeueable: bool,
    /// It asks for features or for nodes by name, so other nodes of its partition may not do.
    pub constrained: bool,
    /// Its priority is zero, as under a hold. An update can leave a held job with another `reason`.
    pub has_no_priority: bool,
    pub restarts: u32,
    pub submitted: Time,
    pub eligible: Option<Time>,
    pub started: Option<Time>,
    /// Set only once it has ended.
    pub ended: Option<Time>,
    /// It ended in a way that shows it was started, unlike being cancelled or losing a node.
    pub exited: bool,
    pub admin_comment: String,
    pub name: String,
    pub user: String,
    pub account: String,
    /// Several, separated by commas, while it is pending.
    pub partition: String,
    /// The allocated TRES as Slurm prints them; the requested ones while it is pending.
    pub tres: String,
}

impl Job {
    /// How a command names this job and no other. An array's last task has the number of the array itself, and a
    /// command that is given that number reaches every task.
    pub fn name_for_commands(&self) -> String {
        // An array's pending tasks are one job, such as `7_[2-9%4]`, and scontrol takes that without its throttle.
        let tasks = self
            .display_id
            .as_ref()
            .map(|id| id.split_once('%').map_or(id.clone(), |(tasks, _)| format!("{tasks}]")));
        let is_plain = |tasks: &String| tasks.contains('_') && !tasks.contains([':', '.']);
        tasks.filter(is_plain).unwrap_or_else(|| self.id.to_string())
    }

    pub fn is_live_check(&self) -> bool {
        self.name.starts_with(LIVE_CHECK)
    }

    pub fn is_held(&self) -> bool {
        self.state == JobState::Pending && (self.has_no_priority || self.reason.starts_with("JobHeld"))
    }

    pub fn is_held_by_admin(&self) -> bool {
        self.is_held() && self.reason != "JobHeldUser"
    }

    /// Whether it is pending for a reason that drained nodes can cause.
    pub fn lacks_nodes(&self) -> bool {
        let reasons = ["Resources", "ReqNodeNotAvail", "Nodes required", "NodeDown", "Priority"];
        self.state == JobState::Pending && reasons.iter().any(|word| self.reason.starts_with(word))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JobState {
    #[default]
    Pending,
    /// It has its nodes, and waits for them to boot.
    Configuring,
    /// Running, suspended, or in a state that we do not know.
    Running,
    Completing,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobUpdate {
    AdminComment(String),
    /// `StartTime=now`, which lifts the two-minute wait after a requeue.
    StartNow,
    /// A hold that the job's owner may release.
    Hold,
    /// A hold that its owner may not release.
    HoldAsAdmin,
    /// Sets ExcNodeList to this hostlist.
    Exclude(String),
    Release,
}

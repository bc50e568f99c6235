//! What we remember between rounds. These types are the ledger's stored format.
//!
//! Each `alias` is the name that the field had in format 1.

use core::net::IpAddr;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::account::Account;
use super::cloud::{Counts, PoolKey, Priority};
use super::reasons::{Cap, Failure, Halt, Wait};
use super::slurm::JobId;
use super::time::Time;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The nodes that are not off, by name.
pub type NodeRecords = BTreeMap<String, NodeRecord>;
/// The sources about which there is something to remember, by name.
pub type SourceRecords = BTreeMap<String, SourceRecord>;
/// The same for node sets.
pub type NodeSetRecords = BTreeMap<String, NodeSetRecord>;
pub type PoolRecords = BTreeMap<PoolKey, PoolRecord>;
/// The jobs that have lost a node.
pub type JobRecords = BTreeMap<JobId, JobRecord>;

/// The jobs that we keep from starting for want of money.
pub type Restraints = BTreeMap<JobId, Restraint>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    /// What hooks have recorded since Slurm was last read.
    pub calls: Vec<HookCall>,
    pub nodes: NodeRecords,
    pub node_sets: NodeSetRecords,
    pub sources: SourceRecords,
    pub pools: PoolRecords,
    pub jobs: JobRecords,
    pub restraints: Restraints,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HookCall {
    pub hook: Hook,
    pub at: Time,
    pub nodes: Vec<String>,
    pub job: Option<JobId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hook {
    Resume,
    Suspend,
    ResumeFail,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeRecord {
    /// When Slurm was first seen to want it up.
    pub asked: Time,
    /// The jobs last seen on it.
    #[serde(skip_serializing_if = "is_default")]
    pub jobs: Vec<JobId>,
    /// How many node sets have failed it: first its own, then its lenders. It never goes back to those.
    #[serde(alias = "passed", skip_serializing_if = "is_default")]
    pub sets_tried: usize,
    /// The source that it waits for, where it had a choice.
    pub source: Option<String>,
    /// The sources that failed while it waited for them.
    #[serde(skip_serializing_if = "is_default")]
    pub sources_left: Vec<String>,
    pub waiting: Option<Wait>,
    /// Why it must go down. This is kept until Slurm shows that it has.
    pub failure: Option<Failure>,
    /// When the slurmd started to which that happened.
    pub failed_slurmd: Option<Time>,
    /// The fault of its VM for which it is drained.
    pub sickness: Option<Failure>,
    /// Its turn to be replaced for that fault has come.
    #[serde(skip_serializing_if = "is_default")]
    pub has_its_turn: bool,
    /// The jobs that are leaving it, each with when that was first seen. Job 0 is one that Slurm does not show.
    #[serde(skip_serializing_if = "is_default")]
    pub completing: Vec<(JobId, Time)>,
    /// What we last drained it for as outdated, so that the drain can end with its cause.
    pub outdated: Option<Failure>,
    pub old_reason: Option<OldReason>,
    /// Since when it has been unused, in a state that we end after a while.
    pub idle_since: Option<Time>,
    /// A job has wanted it, so it was not just powered up by hand.
    #[serde(skip_serializing_if = "is_default")]
    pub was_for_a_job: bool,
    /// It was powered up for `check --live`, and no other job has had it.
    #[serde(skip_serializing_if = "is_default")]
    pub for_live_check: bool,
    /// What became of a VM that was meant for that check, which gets no other.
    pub lost_vm: Option<Failure>,
    /// An administrator's reason for draining it, to put back after Slurm has cleared it.
    #[serde(alias = "foreign_drain")]
    pub admins_drain: Option<String>,
    /// Slurm has been seen powering it down, so a later power-up is a new request.
    #[serde(skip_serializing_if = "is_default")]
    pub released: bool,
}

impl NodeRecord {
    /// Since when a job has been leaving it, if that is long enough to be worth telling.
    pub fn stuck_since(&self, timeout: Duration, now: Time) -> Option<Time> {
        let oldest = self.completing.iter().map(|&(_, since)| since).min();
        oldest.filter(|&since| now.since(since) >= Duration::from_secs(300).min(timeout / 2))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSetRecord {
    /// When it was paused.
    pub paused: Option<Time>,
    pub keep_failed: Option<KeepFailed>,
    /// When a VM was kept under that order.
    pub failed_vm_kept: Option<Time>,
    pub outbreak: Option<Outbreak>,
}

/// The next VM that fails to boot is to be kept for so long.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeepFailed {
    pub ordered: Time,
    pub seconds: u64,
}

/// A spell in which nodes of one node set are sick. `plan::outbreak` has the rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outbreak {
    pub since: Time,
    /// The most VMs that the node set has had in it.
    pub vms: u32,
    /// The sick VMs that have been let go, less the new ones that have registered since.
    pub replacing: u32,
    /// Why sick VMs are left in place.
    pub halt: Option<Halt>,
    /// Since when no node has been sick.
    pub quiet_since: Option<Time>,
}

/// A Reason that Slurm kept showing while the node was in service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OldReason {
    pub text: String,
    pub at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceRecord {
    pub cooldown: Option<Cooldown>,
    /// The reason for the last cool-down, also after it has ended.
    pub last_error: Option<Failure>,
    pub last_error_at: Option<Time>,
    /// Boots that have failed in a row.
    #[serde(skip_serializing_if = "is_default")]
    pub boot_failures: u32,
    /// VMs in a row that registered, and were then drained for a fault of their own.
    #[serde(skip_serializing_if = "is_default")]
    pub sick_vms: u32,
    /// When the last of those was let go.
    pub last_sick_at: Option<Time>,
    /// Cool-downs for failed boots since a node last registered. Each doubles the next.
    #[serde(skip_serializing_if = "is_default")]
    pub boot_cooldowns: u32,
    /// Since when it has needed VMs that Batch has not agreed to look for.
    pub wanting_since: Option<Time>,
    /// Quota ran out while VMs were on their way out, so it gets one more try once they are gone.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_quota: bool,
    /// Its VMs that Azure has evicted lately.
    pub evictions: Option<Evictions>,
    /// The budget that lets it buy nothing.
    pub capped: Option<Cap>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evictions {
    pub count: u32,
    /// When they are forgotten.
    pub until: Time,
    /// They are so many that other sources go first.
    pub is_avoided: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cooldown {
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Time,
    pub until: Time,
    pub cause: Cause,
    pub reason: Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Capacity,
    Quota,
    Boot,
    /// The Batch pool could not be read or may not be used. This ends as soon as that is put right.
    Access,
    /// It has given no VM within `allocation_timeout`. This lasts past `until`, until the Batch pool is free.
    Slow,
}

/// Enough about a Batch pool to empty it after it has left the config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolRecord {
    pub pool_id: String,
    pub account: Account,
    /// The last mark that it was seen to have.
    pub mark: Option<String>,
    /// Known once the pool has been listed.
    pub vm_size: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub inter_node_communication: bool,
    /// The VMs that were allocated up to this time have an old start task.
    pub outdated_through: Option<Time>,
    /// The image that `apply` will give it once it is empty.
    pub next_image: Option<String>,
    /// Why it cannot be read or used at present.
    pub error: Option<Failure>,
    /// The last write, until its outcome has been seen.
    pub operation: Option<Operation>,
    pub resizing_since: Option<Time>,
    /// How long its VMs have lately taken to be allocated, and then to boot.
    pub allocation_seconds: Option<u64>,
    pub boot_seconds: Option<u64>,
    /// The last operation bought VMs, so removals go next.
    #[serde(skip_serializing_if = "is_default")]
    pub grew_last: bool,
    /// Its targets are not zero, or not known to be, so VMs may yet appear.
    #[serde(skip_serializing_if = "is_default")]
    pub unsettled: bool,
    /// By id. The store writes these apart, a line each.
    #[serde(skip)]
    pub vms: BTreeMap<String, VmRecord>,
}

/// Moves an average of recent times towards a new one.
pub fn add_sample(seconds: &mut Option<u64>, took: Duration) {
    let took = took.as_secs();
    *seconds = Some(seconds.map_or(took, |old| old.saturating_mul(3).saturating_add(took + 2) / 4));
}

impl PoolRecord {
    pub fn has_old_start_task(&self, vm: &VmRecord) -> bool {
        vm.allocated.is_some() && vm.allocated <= self.outdated_through
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub at: Time,
    /// The pool's ETag beforehand. While that stands, the write has not taken effect.
    pub etag: String,
    pub targets: Counts,
    /// The VMs that it adds; none for a removal or a corrected target.
    pub adds: Counts,
    /// VMs of the account were on their way out when it was sent, and still held quota.
    #[serde(default, alias = "crowded", skip_serializing_if = "is_default")]
    pub leaving_vms_held_quota: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VmRecord {
    /// Batch's `allocationTime`.
    pub allocated: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Priority,
    pub address: Option<IpAddr>,
    pub stage: VmStage,
    /// When it reached that stage.
    pub since: Time,
    /// The one node that it serves in its life. A leaving VM keeps the name, which holds the node back.
    pub name: Option<String>,
    /// When a listing first lacked it.
    pub missing: Option<Time>,
    /// Batch last listed it as leaving the pool.
    #[serde(skip_serializing_if = "is_default")]
    pub being_removed: bool,
    /// An administrator keeps it for debugging until then, whatever its stage.
    pub kept_until: Option<Time>,
    /// An administrator wants another in its place.
    #[serde(skip_serializing_if = "is_default")]
    pub to_be_replaced: bool,
}

/// Where a VM is in its life. `plan::vm::change` has the transitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VmStage {
    #[default]
    Booting,
    /// Ready, without a node.
    Ready,
    /// It has a node, and its slurmd has yet to register.
    Bound,
    Registered,
    /// It never came up. Its start task's output is saved, and then it goes.
    Failed,
    /// It will be removed at the pool's next steady moment.
    Leaving,
}

impl VmStage {
    pub fn serves_a_node(self) -> bool {
        matches!(self, VmStage::Bound | VmStage::Registered)
    }

    pub fn is_spare(self) -> bool {
        matches!(self, VmStage::Booting | VmStage::Ready)
    }

    pub fn is_retired(self) -> bool {
        matches!(self, VmStage::Failed | VmStage::Leaving)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub stage: JobStage,
    /// When it last lost a node.
    pub at: Time,
    pub reason: Failure,
    /// Its restart count then. A higher one shows that Slurm has requeued it.
    pub restarts: u32,
    /// The sources whose quota was too small for it although no other job held any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub over_quota: Vec<String>,
    /// How often it has lost a node to an eviction.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evictions: u32,
}

/// What we still owe a job that has lost a node. `plan::jobs` has the transitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobStage {
    /// It is to be spared the two minutes that Slurm makes a requeued job wait.
    Requeueing,
    /// It can have only some of its VMs, and would fail again at once. It waits those minutes.
    TooLarge,
    /// The same source's quota has been too small for it twice.
    ToBeHeld,
    Held,
    /// We owe it nothing, and only remember which quotas and evictions it has met.
    LeftToSlurm,
}

impl JobStage {
    pub fn needs_attention(self) -> bool {
        !matches!(self, JobStage::Held | JobStage::LeftToSlurm)
    }
}

/// What we have done to a job, or are about to. `plan::restraints` has the rules.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Restraint {
    /// Its account's budget is spent.
    Held,
    /// The same, but it may run on the site's own nodes, so it only excludes ours.
    KeptOff,
    /// It is held because the cluster's hourly cap had only `left` for these `vms` of each source.
    OverTheCap { vms: BTreeMap<String, u32>, left: f64, released: Option<Time> },
}

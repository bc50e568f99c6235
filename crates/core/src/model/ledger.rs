//! What we remember between rounds. These types are the ledger's stored format.
//!
//! A *set* is one `[pools.*]` table of the config; a *pool* is the Batch pool behind one or two sets.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Account, Counts, JobId, PoolKey, Priority, Time};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    /// What hooks have recorded since Slurm was last read.
    pub calls: Vec<Call>,
    /// Names that are not off.
    pub nodes: BTreeMap<String, NodeRecord>,
    pub sets: BTreeMap<String, SetRecord>,
    pub pools: BTreeMap<PoolKey, PoolRecord>,
    /// Jobs that lost a node.
    pub jobs: BTreeMap<JobId, JobRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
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
    pub asked: Time,
    /// The jobs last seen on it.
    #[serde(skip_serializing_if = "is_default")]
    pub jobs: Vec<JobId>,
    /// How many sets of its fallback chain have failed it. It never goes back to those.
    #[serde(skip_serializing_if = "is_default")]
    pub passed: usize,
    /// What it waits for, in words.
    pub waiting: Option<String>,
    /// Why it must go down. Kept until Slurm shows that it has.
    pub failure: Option<String>,
    /// Someone else's reason for draining it, to put back after Slurm has cleared it.
    pub foreign_drain: Option<String>,
    /// Slurm has been seen powering it down, so a later power-up is a new request.
    #[serde(skip_serializing_if = "is_default")]
    pub released: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SetRecord {
    pub cooldown: Option<Cooldown>,
    /// The reason for the last cool-down, also after it has ended.
    pub last_error: Option<String>,
    /// Boots that have failed in a row.
    #[serde(skip_serializing_if = "is_default")]
    pub boot_failures: u32,
    /// Cool-downs for failed boots since a node last registered. Each doubles the next.
    #[serde(skip_serializing_if = "is_default")]
    pub boot_cooldowns: u32,
    /// Since when it has needed VMs that Batch has not agreed to look for.
    pub wanting_since: Option<Time>,
    /// Quota ran out while VMs were on their way out, so it gets one more try once they are gone.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_quota: bool,
    /// Why the budget lets it buy nothing.
    pub capped: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cooldown {
    pub until: Time,
    pub cause: Cause,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Capacity,
    Quota,
    Boot,
    /// The pool could not be read or may not be used. This ends as soon as that is put right.
    Access,
}

/// Enough about a Batch pool to empty it after it has left the config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolRecord {
    pub pool_id: String,
    pub account: Account,
    /// Known once the pool has been listed.
    pub vm_size: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub inter_node_communication: bool,
    /// Why it cannot be read or used at present.
    pub error: Option<String>,
    /// The last write, until its outcome has been seen.
    pub operation: Option<Operation>,
    pub resizing_since: Option<Time>,
    /// The last operation bought VMs, so removals go next.
    #[serde(skip_serializing_if = "is_default")]
    pub grew_last: bool,
    /// Its targets are not zero, or not known to be: VMs may yet appear.
    #[serde(skip_serializing_if = "is_default")]
    pub unsettled: bool,
    /// By id. The store writes these apart, a line each.
    #[serde(skip)]
    pub vms: BTreeMap<String, VmRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub at: Time,
    /// The pool's ETag beforehand. While that stands, the write has not taken effect.
    pub etag: String,
    pub targets: Counts,
    /// The VMs that it adds; none for a removal or a corrected target.
    pub adds: Counts,
    /// VMs of the account were on their way out, and held quota.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crowded: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VmRecord {
    /// Batch's `allocationTime`.
    pub allocated: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Priority,
    pub address: Option<IpAddr>,
    pub stage: Stage,
    /// When it reached that stage.
    pub since: Time,
    /// The one name that it has in its life. A leaving VM keeps it, and so keeps the name fenced.
    pub name: Option<String>,
    /// When a listing first lacked it.
    pub missing: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Booting,
    /// Ready, without a name.
    Ready,
    /// Named, and not yet registered.
    Bound,
    Registered,
    /// It never came up. Its start task's output is saved, and then it goes.
    Failed,
    /// It will be removed at the pool's next steady moment.
    Leaving,
}

impl Stage {
    pub fn serves_a_name(self) -> bool {
        matches!(self, Stage::Bound | Stage::Registered)
    }

    pub fn is_spare(self) -> bool {
        matches!(self, Stage::Booting | Stage::Ready)
    }

    pub fn is_retired(self) -> bool {
        matches!(self, Stage::Failed | Stage::Leaving)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRecord {
    /// When it last lost a node.
    pub at: Time,
    pub reason: String,
    /// Its restart count then. A higher one shows that Slurm has requeued it.
    pub restarts: u32,
    /// It is still to be spared the wait that follows a requeue.
    #[serde(skip_serializing_if = "is_default")]
    pub hurry: bool,
    /// The sets whose quota was too small for it although no other job held any.
    #[serde(skip_serializing_if = "is_default")]
    pub over_quota: Vec<String>,
    /// The same set's quota has been too small twice, so it is to be held.
    #[serde(skip_serializing_if = "is_default")]
    pub hold: bool,
    /// The budget has room for only some of its VMs. Their names stay in service, so it would fail again at once.
    #[serde(skip_serializing_if = "is_default")]
    pub too_costly: bool,
}

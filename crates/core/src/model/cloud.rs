//! Batch pools and their VMs, as the planner sees them.

use core::net::IpAddr;
use std::fmt;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::account::Account;
use super::time::Time;

/// The pool metadata item that says which cluster drives a Batch pool.
pub const OWNER_KEY: &str = "slurm-azbatch-cluster";

/// One Batch account.
pub trait Cloud {
    fn pool(&self, pool_id: &str) -> Result<PoolState, CloudError>;
    /// Asks for one VM itself, which no shifting page can hide.
    fn vm(&self, pool_id: &str, vm_id: &str) -> Result<Vm, CloudError>;
    /// Every page of the pool's VMs, or an error.
    fn vms(&self, pool_id: &str) -> Result<Vec<Vm>, CloudError>;
    /// Sends both targets. A `timeout` under Batch's least is raised to it.
    fn resize(&self, pool_id: &str, etag: &str, targets: Counts, timeout: Duration)
    -> Result<(), CloudError>;
    fn stop_resize(&self, pool_id: &str) -> Result<(), CloudError>;
    /// Removes at most 100 VMs. Any Batch task on them is left to finish, or else requeued.
    fn remove(
        &self,
        pool_id: &str,
        etag: &str,
        vm_ids: &[String],
        wait_for_tasks: bool,
    ) -> Result<(), CloudError>;
    /// Removes every VM in one operation, however many there are.
    fn remove_all(&self, pool_id: &str, etag: &str, wait_for_tasks: bool) -> Result<(), CloudError>;
    /// Replaces all of the pool's metadata.
    fn set_metadata(&self, pool_id: &str, etag: &str, items: &[(String, String)]) -> Result<(), CloudError>;
    /// The last few kilobytes of what the VM's start task wrote.
    fn start_task_output(&self, pool_id: &str, vm_id: &str) -> Result<String, CloudError>;
}

/// Each text is one line for an administrator, with Azure's code where there is one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CloudError {
    /// Azure itself says that there is no such pool or VM.
    #[error("{0}")]
    NotFound(String),
    /// The pool is busy or has changed since it was read (409, 412): look again.
    #[error("{0}")]
    Conflict(String),
    #[error("{message}")]
    Throttled { message: String, retry_after: Option<Duration> },
    /// No usable answer. A write may or may not have taken effect.
    #[error("{0}")]
    Unavailable(String),
    /// Trying again will not help: credentials, permissions, a certificate, a bad request.
    #[error("{0}")]
    Refused(String),
}

/// Names a Batch pool whatever the config calls it: its URL, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PoolKey(String);

impl PoolKey {
    pub fn new(account: &Account, pool_id: &str) -> PoolKey {
        PoolKey(format!("{}/pools/{pool_id}", account.endpoint).to_ascii_lowercase())
    }
}

impl fmt::Display for PoolKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    #[default]
    Dedicated,
    Spot,
}

impl Priority {
    pub const BOTH: [Priority; 2] = [Priority::Dedicated, Priority::Spot];
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Priority::Dedicated => "dedicated",
            Priority::Spot => "spot",
        })
    }
}

/// A number of VMs for each priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub dedicated: u32,
    pub spot: u32,
}

impl Index<Priority> for Counts {
    type Output = u32;

    fn index(&self, priority: Priority) -> &u32 {
        match priority {
            Priority::Dedicated => &self.dedicated,
            Priority::Spot => &self.spot,
        }
    }
}

impl IndexMut<Priority> for Counts {
    fn index_mut(&mut self, priority: Priority) -> &mut u32 {
        match priority {
            Priority::Dedicated => &mut self.dedicated,
            Priority::Spot => &mut self.spot,
        }
    }
}

/// How many VMs a Batch pool has, and how many of them are [ready](VmState::Ready).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub total: usize,
    pub ready: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolState {
    pub etag: String,
    pub vm_size: String,
    /// Batch is neither resizing the pool nor stopping a resize.
    pub steady: bool,
    pub deleting: bool,
    pub current: Counts,
    pub target: Counts,
    /// Of the last resize, however long ago that was.
    pub resize_errors: Vec<ResizeError>,
    pub metadata: Vec<(String, String)>,
    /// The id of the virtual network that its VMs join.
    pub network: Option<String>,
    pub autoscale: bool,
    pub inter_node_communication: bool,
    /// The start task sets `waitForSuccess` to false.
    pub ignores_start_task: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResizeError {
    pub code: String,
    /// Azure's message and details, on one line.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Vm {
    /// Batch reuses ids: only together with `allocated` does this identify a VM.
    pub id: String,
    pub allocated: Option<Time>,
    pub priority: Priority,
    pub state: VmState,
    /// When it got into that state, by Azure's clock.
    pub state_since: Option<Time>,
    pub address: Option<IpAddr>,
    pub runs_batch_task: bool,
    /// The node's errors, or why its start task failed, on one line.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmState {
    /// `creating` or `reimaging`: nothing that ran on it before is left.
    Creating,
    /// `starting`, `waitingforstarttask`, `rebooting` or `upgradingos`.
    Starting,
    /// `idle`, `running` or `offline`.
    Ready,
    StartTaskFailed,
    Unusable,
    /// `preempted`, `deallocating` or `deallocated`.
    Preempted,
    Leaving,
    /// `unknown`, or a state that we have never heard of.
    Unknown,
}

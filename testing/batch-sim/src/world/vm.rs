//! A VM, which Batch calls a compute node.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::boot_fault::BootFault;
use super::keys::{PoolKey, VmKey};
use super::pool::StartTask;
use super::priority::Priority;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmState {
    Creating,
    Starting,
    WaitingForStartTask,
    StartTaskFailed,
    Idle,
    /// Running a Batch task. A VM that is busy with Slurm jobs is idle.
    Running,
    Rebooting,
    Unusable,
    Unknown,
    Preempted,
    LeavingPool,
}

impl VmState {
    /// The name on the wire.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Creating => "creating",
            Self::Starting => "starting",
            Self::WaitingForStartTask => "waitingforstarttask",
            Self::StartTaskFailed => "starttaskfailed",
            Self::Idle => "idle",
            Self::Running => "running",
            Self::Rebooting => "rebooting",
            Self::Unusable => "unusable",
            Self::Unknown => "unknown",
            Self::Preempted => "preempted",
            Self::LeavingPool => "leavingpool",
        }
    }
}

/// Why a VM left its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// A removal request named it.
    Named,
    /// A target was lowered and Batch picked this one.
    ChosenByBatch,
    PoolDeleted,
    Vanished,
}

/// The latest run of a VM's start task.
#[derive(Clone, Debug, Default)]
pub struct TaskRun {
    pub started: Duration,
    pub ended: Option<Duration>,
    pub exit_code: Option<i32>,
    pub retries: u32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Times are since the Unix epoch. The record outlives the VM.
#[derive(Clone, Debug)]
pub struct Vm {
    pub key: VmKey,
    pub pool: PoolKey,
    pub id: String,
    pub priority: Priority,
    pub state: VmState,
    pub state_since: Duration,
    /// When the resize began that brought it.
    pub requested: Duration,
    pub allocated: Duration,
    pub booted: Option<Duration>,
    /// When it first became idle.
    pub ready: Option<Duration>,
    pub address: Ipv4Addr,
    /// Whether Batch shows the address yet.
    pub shows_address: bool,
    /// The pool's start task as it was at the last boot.
    pub start_task: Option<StartTask>,
    pub task_run: Option<TaskRun>,
    /// Whether its operating system is up, whatever Batch says of it.
    pub powered: bool,
    /// When an announced eviction is due.
    pub eviction_due: Option<Duration>,
    /// Set from the moment it starts leaving.
    pub departure: Option<Departure>,
    /// When it dropped off its pool's list.
    pub gone: Option<Duration>,
    pub(super) fault: Option<BootFault>,
    pub(super) next_boot: BootKind,
    pub(super) billed_before: Duration,
    pub(super) billed_since: Option<Duration>,
    /// Counts changes of state, so that a timer set before the last one is known to be stale.
    pub(super) epoch: u32,
}

impl Vm {
    /// The time charged for up to `now`: from allocation until it is gone, less any time spent preempted.
    pub fn billed(&self, now: Duration) -> Duration {
        self.billed_before + self.billed_since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }

    pub(super) fn stop_billing(&mut self, now: Duration) {
        self.billed_before = self.billed(now);
        self.billed_since = None;
    }
}

/// An order to start a VM and launch its start task.
#[derive(Clone, Debug)]
pub struct Boot {
    pub vm: VmKey,
    pub kind: BootKind,
    pub address: Ipv4Addr,
    pub pool_id: String,
    pub node_id: String,
    pub vm_size: super::sizes::VmSize,
    pub start_task: Option<StartTask>,
    /// Batch's own variables, then the start task's settings. The folders that they name are those of
    /// an Ubuntu image, and are the machine's to create.
    pub environment: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootKind {
    FreshDisk,
    /// After a reboot, or a restore that kept the disk.
    SameDisk,
    /// The VM is still up: only the start task runs again.
    TaskOnly,
}

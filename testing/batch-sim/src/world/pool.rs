//! A pool's settings and state.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::boot_fault::BootFault;
use super::keys::{AccountKey, VmKey};
use super::priority::PerPriority;
use super::sizes::VmSize;
use super::switches::Timing;

/// What a pool is created with.
#[derive(Clone, Debug, Default)]
pub struct PoolSpec {
    pub id: String,
    pub vm_size: String,
    pub start_task: Option<StartTask>,
    pub metadata: Vec<NameValue>,
    pub auto_scale: bool,
    pub inter_node_communication: bool,
    /// Properties that are only stored and shown, such as `networkConfiguration`, as on the wire.
    pub other: Map<String, Value>,
}

impl PoolSpec {
    pub fn new(id: &str, vm_size: &str) -> Self {
        Self { id: id.to_owned(), vm_size: vm_size.to_owned(), ..Self::default() }
    }

    pub fn with_start_task(self, command_line: &str) -> Self {
        Self { start_task: Some(StartTask::new(command_line)), ..self }
    }

    pub fn with_metadata(mut self, name: &str, value: &str) -> Self {
        self.metadata.push(NameValue { name: name.to_owned(), value: value.to_owned() });
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NameValue {
    pub name: String,
    #[serde(default)]
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StartTask {
    pub command_line: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub environment_settings: Vec<NameValue>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_files: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_identity: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_settings: Option<Value>,
    /// -1 means no limit.
    #[serde(default)]
    pub max_task_retry_count: i32,
    #[serde(default = "waits_by_default")]
    pub wait_for_success: bool,
}

fn waits_by_default() -> bool {
    true
}

impl StartTask {
    pub fn new(command_line: &str) -> Self {
        Self {
            command_line: command_line.to_owned(),
            environment_settings: Vec::new(),
            resource_files: Vec::new(),
            user_identity: None,
            container_settings: None,
            max_task_retry_count: 0,
            wait_for_success: true,
        }
    }

    /// Whether it asks to run as root. By default it does not.
    pub fn is_elevated(&self) -> bool {
        let level = self.user_identity.as_ref().and_then(|user| user["autoUser"]["elevationLevel"].as_str());
        level.is_some_and(|level| level.eq_ignore_ascii_case("admin"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocationState {
    Steady,
    Resizing,
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResizeError {
    pub code: &'static str,
    pub message: &'static str,
    pub reason: Option<&'static str>,
}

/// Times are since the Unix epoch.
#[derive(Debug)]
pub struct Pool {
    pub account: AccountKey,
    pub spec: PoolSpec,
    pub size: VmSize,
    pub created: Duration,
    pub modified: Duration,
    pub deleting: bool,
    pub allocation: AllocationState,
    pub allocation_since: Duration,
    pub target: PerPriority<u32>,
    pub resize_timeout: Duration,
    /// How the last resize or removal ended.
    pub resize_errors: Vec<ResizeError>,
    /// How many resize requests it has accepted.
    pub resizes: u32,
    /// How many removal requests it has accepted.
    pub removals: u32,
    pub(super) deleted: bool,
    pub(super) version: u64,
    pub(super) timing: Timing,
    pub(super) vms: BTreeSet<VmKey>,
    pub(super) listed: PerPriority<u32>,
    pub(super) listed_when_last_steady: PerPriority<u32>,
    pub(super) capacity: PerPriority<Option<u32>>,
    pub(super) boot_faults: VecDeque<(BootFault, usize)>,
    pub(super) retired_ids: PerPriority<Vec<String>>,
    /// Counts changes of allocation state, so that a timer set before the last one is known to be stale.
    pub(super) epoch: u32,
}

impl Pool {
    /// Changes with each accepted write, but not when counts move or a resize ends.
    pub fn etag(&self) -> String {
        format!("0x{:X}", 0x8DC_49FF_5000_0000 + self.version)
    }

    /// The current counts as Batch reports them: they stand still during a resize.
    pub fn current(&self) -> PerPriority<u32> {
        if self.is_steady() { self.listed } else { self.listed_when_last_steady }
    }

    pub fn is_steady(&self) -> bool {
        self.allocation == AllocationState::Steady
    }

    /// How many VMs it lists, dead ones too.
    pub fn vm_count(&self) -> usize {
        self.vms.len()
    }

    pub fn metadata(&self, name: &str) -> Option<&str> {
        self.spec.metadata.iter().find(|item| item.name == name).map(|item| item.value.as_str())
    }
}

pub(super) const DEFAULT_RESIZE_TIMEOUT: Duration = Duration::from_secs(15 * 60);

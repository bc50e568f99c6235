//! The writes that a client may ask for, and the rules by which Batch refuses them.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Map, Value};

use super::World;
use super::api_error::ApiError;
use super::keys::{AccountKey, PoolKey, VmKey};
use super::pool::{AllocationState, DEFAULT_RESIZE_TIMEOUT, NameValue, PoolSpec, StartTask};
use super::priority::{PerPriority, Priority};
use super::switches::{TargetAfterRemoval, UnknownNode};
use super::timer::PoolStep;
use super::vm::{Departure, VmState};

const SHORTEST_RESIZE_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const MOST_NODES_PER_REMOVAL: usize = 100;
const LONGEST_START_TASK: usize = 32_768;

#[derive(Clone, Copy, Debug, Default)]
pub struct Resize {
    pub target: PerPriority<Option<u32>>,
    pub timeout: Option<Duration>,
}

impl Resize {
    pub fn to(dedicated: u32, spot: u32) -> Self {
        Self { target: PerPriority { dedicated: Some(dedicated), spot: Some(spot) }, timeout: None }
    }

    fn checked_timeout(&self) -> Result<Duration, ApiError> {
        match self.timeout.unwrap_or(DEFAULT_RESIZE_TIMEOUT) {
            timeout if timeout >= SHORTEST_RESIZE_TIMEOUT => Ok(timeout),
            _ => Err(ApiError::invalid_property("resizeTimeout", "The minimum value is 5 minutes")),
        }
    }

    fn checked_target(
        &self,
        spec: &PoolSpec,
        omitted: PerPriority<u32>,
    ) -> Result<PerPriority<u32>, ApiError> {
        if self.target == PerPriority::default() && !spec.auto_scale {
            return Err(ApiError::missing_property("targetDedicatedNodes"));
        }
        let dedicated = self.target.dedicated.unwrap_or(omitted.dedicated);
        let spot = self.target.spot.unwrap_or(omitted.spot);
        if spec.inter_node_communication && dedicated > 0 && spot > 0 {
            let reason = "A pool with inter-node communication cannot have nodes of both priorities";
            return Err(ApiError::invalid_property("targetLowPriorityNodes", reason));
        }
        Ok(PerPriority { dedicated, spot })
    }
}

/// What is `None` or absent stays as it is. What is given is replaced whole.
#[derive(Clone, Debug, Default)]
pub struct PoolPatch {
    pub start_task: Option<Option<StartTask>>,
    pub metadata: Option<Vec<NameValue>>,
    pub vm_size: Option<String>,
    pub inter_node_communication: Option<bool>,
    pub other: Map<String, Value>,
}

impl PoolPatch {
    fn needs_empty_pool(&self) -> bool {
        let any_time = ["applicationPackageReferences", "displayName"];
        self.vm_size.is_some()
            || self.inter_node_communication.is_some()
            || self.other.keys().any(|name| !any_time.contains(&name.as_str()))
    }
}

fn check_start_task(task: Option<&StartTask>) -> Result<(), ApiError> {
    let length = task.and_then(|task| serde_json::to_string(task).ok()).map_or(0, |text| text.len());
    if length > LONGEST_START_TASK {
        let message = "The request body is too large and exceeds the maximum permissible limit.";
        return Err(ApiError::new(413, "RequestBodyTooLarge", message));
    }
    Ok(())
}

impl World {
    /// Creating a pool counts as its first resize.
    pub fn create_pool(
        &mut self,
        account: AccountKey,
        spec: PoolSpec,
        size: Resize,
    ) -> Result<PoolKey, ApiError> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        if !(1..=64).contains(&spec.id.len()) || !spec.id.chars().all(allowed) {
            return Err(ApiError::invalid_property(
                "id",
                "Up to 64 letters, digits, hyphens and underscores",
            ));
        }
        if !spec.vm_size.to_ascii_lowercase().starts_with("standard_") {
            return Err(ApiError::invalid_property("vmSize", "The specified size is not supported"));
        }
        check_start_task(spec.start_task.as_ref())?;
        let timeout = size.checked_timeout()?;
        let target = size.checked_target(&spec, PerPriority::default())?;
        if let Some(existing) = self.find_pool(account, &spec.id) {
            self.check_writable(existing, None)?;
            return Err(ApiError::new(409, "PoolExists", "The specified pool already exists."));
        }
        if self.pools(account).count() >= self.account(account).quota.pools as usize {
            return Err(ApiError::new(
                409,
                "PoolQuotaReached",
                "The account has reached its quota of pools.",
            ));
        }
        let pool = self.add_pool(account, spec);
        self.begin_resize(pool, target, timeout);
        Ok(pool)
    }

    pub fn patch_pool(
        &mut self,
        pool: PoolKey,
        patch: PoolPatch,
        if_match: Option<&str>,
    ) -> Result<(), ApiError> {
        self.check_writable(pool, if_match)?;
        check_start_task(patch.start_task.as_ref().and_then(Option::as_ref))?;
        if patch.needs_empty_pool() && self.pool(pool).vm_count() > 0 {
            return Err(ApiError::wrong_state("These properties can change only while the pool is empty"));
        }
        self.edit_pool(pool, |spec| {
            if let Some(start_task) = patch.start_task {
                spec.start_task = start_task;
            }
            if let Some(metadata) = patch.metadata {
                spec.metadata = metadata;
            }
            if let Some(vm_size) = patch.vm_size {
                spec.vm_size = vm_size;
            }
            if let Some(enabled) = patch.inter_node_communication {
                spec.inter_node_communication = enabled;
            }
            spec.other.extend(patch.other);
        });
        Ok(())
    }

    pub fn disable_auto_scale(&mut self, pool: PoolKey) -> Result<(), ApiError> {
        self.check_writable(pool, None)?;
        self.edit_pool(pool, |spec| spec.auto_scale = false);
        Ok(())
    }

    pub fn delete_pool(&mut self, pool: PoolKey, if_match: Option<&str>) -> Result<(), ApiError> {
        self.check_writable(pool, if_match)?;
        self.note_write(pool);
        self.pools[pool.0].deleting = true;
        self.pools[pool.0].target = PerPriority::default();
        let all: Vec<_> = self.vms(pool).map(|vm| vm.key).collect();
        self.begin_removal(pool, &all, Departure::PoolDeleted);
        Ok(())
    }

    pub fn resize(&mut self, pool: PoolKey, request: Resize, if_match: Option<&str>) -> Result<(), ApiError> {
        self.check_writable(pool, if_match)?;
        let timeout = request.checked_timeout()?;
        let state = self.pool(pool);
        let omitted =
            if self.switches.omitted_target_becomes_zero { PerPriority::default() } else { state.target };
        let target = request.checked_target(&state.spec, omitted)?;
        self.check_resizable(pool)?;
        self.note_write(pool);
        self.pools[pool.0].resizes += 1;
        self.begin_resize(pool, target, timeout);
        Ok(())
    }

    /// The targets stay where they are, and so do the VMs already obtained.
    pub fn stop_resize(&mut self, pool: PoolKey, if_match: Option<&str>) -> Result<(), ApiError> {
        self.check_writable(pool, if_match)?;
        if self.pool(pool).allocation != AllocationState::Resizing {
            let refused = self.switches.stop_refused_when_steady;
            return if refused { Err(ApiError::wrong_state("The pool is not resizing")) } else { Ok(()) };
        }
        if self.switches.stop_changes_etag {
            self.note_write(pool);
        }
        self.set_allocation(pool, AllocationState::Stopping);
        self.after(pool, self.pool(pool).timing.stopping, PoolStep::Stopped);
        Ok(())
    }

    pub fn remove_nodes<S: AsRef<str>>(
        &mut self,
        pool: PoolKey,
        ids: &[S],
        if_match: Option<&str>,
    ) -> Result<(), ApiError> {
        self.check_writable(pool, if_match)?;
        if !(1..=MOST_NODES_PER_REMOVAL).contains(&ids.len()) {
            return Err(ApiError::invalid_property("nodeList", "The list must hold from 1 to 100 nodes"));
        }
        self.check_resizable(pool)?;
        let staying = self.vms(pool).filter(|vm| vm.state != VmState::LeavingPool);
        let mut by_id: HashMap<&str, VmKey> = staying.map(|vm| (vm.id.as_str(), vm.key)).collect();
        let named: Vec<VmKey> = ids.iter().filter_map(|id| by_id.remove(id.as_ref())).collect();
        let all_known = named.len() == ids.len();
        if !all_known && self.switches.unknown_node == UnknownNode::Refused {
            return Err(ApiError::node_not_found());
        }
        self.note_write(pool);
        self.pools[pool.0].removals += 1;
        if !all_known && self.switches.unknown_node == UnknownNode::FailsLater {
            self.set_allocation(pool, AllocationState::Resizing);
            self.after(pool, self.pool(pool).timing.empty_resize, PoolStep::RemovalFailed);
            return Ok(());
        }
        for priority in Priority::BOTH {
            let n = named.iter().filter(|vm| self.vm(**vm).priority == priority).count() as u32;
            let state = &mut self.pools[pool.0];
            state.target[priority] = match self.switches.target_after_removal {
                TargetAfterRemoval::TargetMinusN => state.target[priority].saturating_sub(n),
                TargetAfterRemoval::CurrentMinusN => state.listed[priority] - n,
                TargetAfterRemoval::Unchanged => state.target[priority],
            };
        }
        self.begin_removal(pool, &named, Departure::Named);
        Ok(())
    }

    /// Refused while the VM is on its way in or out. An unusable one may be rebooted.
    pub fn request_reboot(&mut self, vm: VmKey) -> Result<(), ApiError> {
        let refuse = |code| Err(ApiError::new(409, code, "The node's state does not allow this operation."));
        match self.vm(vm).state {
            VmState::Creating => refuse("NodeBeingCreated"),
            VmState::Starting | VmState::WaitingForStartTask => refuse("NodeBeingStarted"),
            VmState::Rebooting => refuse("NodeBeingRebooted"),
            VmState::Preempted | VmState::LeavingPool | VmState::Unknown => refuse("OperationNotValidOnNode"),
            VmState::Idle | VmState::Running | VmState::StartTaskFailed | VmState::Unusable => {
                self.reboot(vm);
                Ok(())
            }
        }
    }

    fn check_writable(&self, pool: PoolKey, if_match: Option<&str>) -> Result<(), ApiError> {
        let pool = self.pool(pool);
        if pool.deleted {
            return Err(ApiError::pool_not_found());
        }
        if pool.deleting {
            let message = "The specified pool has been marked for deletion and is being reclaimed.";
            return Err(ApiError::new(409, "PoolBeingDeleted", message));
        }
        match if_match.map(|tag| tag.trim_matches('"')) {
            Some(tag) if tag != "*" && tag != pool.etag() => Err(ApiError::condition_not_met()),
            _ => Ok(()),
        }
    }

    fn check_resizable(&self, pool: PoolKey) -> Result<(), ApiError> {
        if self.pool(pool).spec.auto_scale {
            let message = "The specified operation is not valid on a pool that has autoscale enabled.";
            return Err(ApiError::new(409, "OperationNotValidOnPool", message));
        }
        if !self.pool(pool).is_steady() {
            let message = "The specified pool has an ongoing resize operation.";
            return Err(ApiError::new(409, self.switches.busy_code.as_str(), message));
        }
        Ok(())
    }
}

//! Pools and nodes as JSON.

use serde_json::{Map, Value, json};

use super::lists::Selection;
use crate::odata::{iso_duration, iso_time};
use crate::world::pool::{AllocationState, Pool, ResizeError, StartTask};
use crate::world::priority::Priority;
use crate::world::vm::{TaskRun, Vm, VmState};

const COUNTERS: [&str; 16] = [
    "creating",
    "idle",
    "offline",
    "preempted",
    "rebooting",
    "reimaging",
    "running",
    "starting",
    "startTaskFailed",
    "leavingPool",
    "unknown",
    "unusable",
    "waitingForStartTask",
    "deallocated",
    "deallocating",
    "upgradingOS",
];

/// An object that holds only the selected properties, and leaves absent values out.
struct Object<'a> {
    selection: Selection<'a>,
    properties: Map<String, Value>,
}

impl Object<'_> {
    fn put<T: Into<Value>>(&mut self, name: &str, value: impl FnOnce() -> T) {
        if let Some(value) =
            self.selection.includes(name).then(|| value().into()).filter(|value| !value.is_null())
        {
            self.properties.insert(name.to_owned(), value);
        }
    }
}

pub(super) fn pool(pool: &Pool, origin: &str, selection: Selection) -> Value {
    let spec = &pool.spec;
    let mut object = Object { selection, properties: Map::new() };
    object.put("id", || spec.id.as_str());
    object.put("url", || format!("{origin}/pools/{}", spec.id));
    object.put("eTag", || pool.etag());
    object.put("lastModified", || iso_time(pool.modified));
    object.put("creationTime", || iso_time(pool.created));
    object.put("state", || if pool.deleting { "deleting" } else { "active" });
    object.put("stateTransitionTime", || iso_time(if pool.deleting { pool.modified } else { pool.created }));
    object.put("allocationState", || match pool.allocation {
        AllocationState::Steady => "steady",
        AllocationState::Resizing => "resizing",
        AllocationState::Stopping => "stopping",
    });
    object.put("allocationStateTransitionTime", || iso_time(pool.allocation_since));
    object.put("vmSize", || spec.vm_size.to_ascii_lowercase());
    object.put("resizeTimeout", || iso_duration(pool.resize_timeout));
    object.put("resizeErrors", || unless_empty(pool.resize_errors.iter().map(resize_error).collect()));
    object.put("currentDedicatedNodes", || pool.current().dedicated);
    object.put("targetDedicatedNodes", || pool.target.dedicated);
    object.put("currentLowPriorityNodes", || pool.current().spot);
    object.put("targetLowPriorityNodes", || pool.target.spot);
    object.put("enableAutoScale", || spec.auto_scale);
    object.put("enableInterNodeCommunication", || spec.inter_node_communication);
    object.put("startTask", || spec.start_task.as_ref().map(start_task));
    object.put("metadata", || unless_empty(spec.metadata.iter().map(|item| json!(item)).collect()));
    object.put("taskSlotsPerNode", || 1);
    object.put("taskSchedulingPolicy", || json!({"nodeFillType": "Spread"}));
    object.put(
        "virtualMachineConfiguration",
        || json!({"imageReference": image(pool), "nodeAgentSKUId": "batch.node.ubuntu 24.04"}),
    );
    for (name, value) in &spec.other {
        object.put(name, || value.clone());
    }
    object.properties.into()
}

fn unless_empty(items: Vec<Value>) -> Option<Vec<Value>> {
    (!items.is_empty()).then_some(items)
}

fn image(pool: &Pool) -> Value {
    match pool.spec.other.get("virtualMachineConfiguration") {
        Some(machine) => machine["imageReference"].clone(),
        None => {
            json!({"publisher": "canonical", "offer": "ubuntu-24_04-lts", "sku": "server", "version": "latest"})
        }
    }
}

fn resize_error(error: &ResizeError) -> Value {
    let mut value = json!({"code": error.code, "message": error.message});
    if let Some(reason) = error.reason {
        value["values"] = json!([{"name": "Reason", "value": reason}]);
    }
    value
}

fn start_task(task: &StartTask) -> Value {
    let mut value = json!(task);
    if task.user_identity.is_none() {
        value["userIdentity"] = json!({"autoUser": {"scope": "pool", "elevationLevel": "nonadmin"}});
    }
    value
}

pub(super) fn node(vm: &Vm, pool: &Pool, origin: &str, selection: Selection) -> Value {
    let tasks = u32::from(vm.state == VmState::Running);
    let mut object = Object { selection, properties: Map::new() };
    object.put("id", || vm.id.as_str());
    object.put("url", || format!("{origin}/pools/{}/nodes/{}", pool.spec.id, vm.id));
    object.put("state", || vm.state.as_str());
    object.put("schedulingState", || "enabled");
    object.put("stateTransitionTime", || iso_time(vm.state_since));
    object.put("allocationTime", || iso_time(vm.allocated));
    object.put("lastBootTime", || vm.booted.map(iso_time));
    object.put("ipAddress", || vm.shows_address.then(|| vm.address.to_string()));
    object.put("affinityId", || format!("TVM:{}", vm.id));
    object.put("vmSize", || pool.spec.vm_size.to_ascii_lowercase());
    object.put("isDedicated", || vm.priority == Priority::Dedicated);
    object.put("totalTasksRun", || 0);
    object.put("totalTasksSucceeded", || 0);
    object.put("runningTasksCount", || tasks);
    object.put("runningTaskSlotsCount", || tasks);
    object.put("startTask", || vm.start_task.as_ref().map(start_task));
    object.put("startTaskInfo", || vm.task_run.as_ref().map(task_run));
    object.put("errors", || {
        // Without errors, `unusable` means that Batch lost contact with a VM that had been fine.
        (vm.state == VmState::Unusable && vm.ready.is_none()).then(|| {
            json!([{
                "code": "MountConfigurationError",
                "message": "An error was encountered while mounting a file system",
                "errorDetails": [{"name": "Message", "value": "The mount command timed out"}],
            }])
        })
    });
    object.put("virtualMachineInfo", || json!({"imageReference": image(pool)}));
    object.properties.into()
}

fn task_run(run: &TaskRun) -> Value {
    let mut info = json!({"state": "running", "startTime": iso_time(run.started), "retryCount": run.retries});
    if let (Some(ended), Some(exit_code)) = (run.ended, run.exit_code) {
        info["state"] = "completed".into();
        info["endTime"] = iso_time(ended).into();
        info["exitCode"] = exit_code.into();
        info["result"] = if exit_code == 0 { "success" } else { "failure" }.into();
        if exit_code != 0 {
            let message = "The task exited with an exit code representing a failure";
            info["failureInfo"] = json!({
                "category": "UserError",
                "code": "FailureExitCode",
                "message": message,
                "details": [{"name": "Message", "value": message}],
            });
        }
    }
    info
}

pub(super) fn counts<'a>(vms: impl Iterator<Item = &'a Vm>) -> Value {
    let states: Vec<&str> = vms.map(|vm| vm.state.as_str()).collect();
    let count = |name: &str| states.iter().filter(|state| state.eq_ignore_ascii_case(name)).count();
    COUNTERS.into_iter().map(|name| (name, count(name))).chain([("total", states.len())]).collect()
}

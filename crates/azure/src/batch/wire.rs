//! Pools and nodes as Batch spells them, cut down to what the planner reads.

use serde::Deserialize;

use crate::error::one_line;
use azbatch_core::model::{Census, Counts, PoolState, Priority, ResizeError, Time, Vm, VmState};

pub(super) const POOL_FIELDS: &str = "id,eTag,state,allocationState,vmSize,currentDedicatedNodes,\
    targetDedicatedNodes,currentLowPriorityNodes,targetLowPriorityNodes,resizeErrors,metadata,enableAutoScale,\
    enableInterNodeCommunication,startTask,networkConfiguration";
pub(super) const NODE_FIELDS: &str = "id,state,stateTransitionTime,allocationTime,ipAddress,isDedicated,runningTasksCount,startTaskInfo,errors";

/// The fields that the planner relies on are not optional, so that a reply without them is an error and is
/// not taken for an empty pool.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pool {
    e_tag: String,
    state: String,
    allocation_state: String,
    vm_size: Option<String>,
    #[serde(alias = "currentDedicated")]
    current_dedicated_nodes: u32,
    current_low_priority_nodes: Option<u32>,
    #[serde(alias = "targetDedicated")]
    target_dedicated_nodes: Option<u32>,
    target_low_priority_nodes: Option<u32>,
    resize_errors: Option<Vec<Failure>>,
    metadata: Option<Vec<Pair>>,
    enable_auto_scale: Option<bool>,
    enable_inter_node_communication: Option<bool>,
    start_task: Option<StartTask>,
    network_configuration: Option<Network>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Network {
    subnet_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StartTask {
    wait_for_success: Option<bool>,
}

#[derive(Deserialize)]
struct Pair {
    name: Option<String>,
    value: Option<String>,
}

impl Pair {
    fn into_tuple(self) -> (String, String) {
        (self.name.unwrap_or_default(), self.value.unwrap_or_default())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PoolNodeCounts {
    pool_id: String,
    dedicated: Option<NodeCounts>,
    low_priority: Option<NodeCounts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeCounts {
    total: u32,
    idle: u32,
    running: u32,
    offline: u32,
}

impl From<PoolNodeCounts> for (String, Census) {
    fn from(pool: PoolNodeCounts) -> (String, Census) {
        let both = || pool.dedicated.iter().chain(&pool.low_priority);
        let total = both().map(|counts| counts.total as usize).sum();
        let ready = both().flat_map(|it| [it.idle, it.running, it.offline]).map(|count| count as usize).sum();
        (pool.pool_id.to_ascii_lowercase(), Census { total, ready })
    }
}

/// A resize error, a node error or a task's failure.
#[derive(Deserialize)]
struct Failure {
    code: Option<String>,
    message: Option<String>,
    #[serde(alias = "errorDetails", alias = "details")]
    values: Option<Vec<Pair>>,
}

impl From<Failure> for ResizeError {
    fn from(failure: Failure) -> ResizeError {
        let mut message = failure.message.unwrap_or_default();
        for (name, value) in failure.values.into_iter().flatten().map(Pair::into_tuple) {
            message.push_str(&format!(" ({name}: {value})"));
        }
        ResizeError { code: one_line(&failure.code.unwrap_or_default()), message: one_line(&message) }
    }
}

impl From<Pool> for PoolState {
    fn from(pool: Pool) -> PoolState {
        PoolState {
            etag: pool.e_tag,
            vm_size: pool.vm_size.unwrap_or_default(),
            steady: pool.allocation_state.eq_ignore_ascii_case("steady"),
            deleting: pool.state.eq_ignore_ascii_case("deleting"),
            current: Counts {
                dedicated: pool.current_dedicated_nodes,
                spot: pool.current_low_priority_nodes.unwrap_or(0),
            },
            target: Counts {
                dedicated: pool.target_dedicated_nodes.unwrap_or(0),
                spot: pool.target_low_priority_nodes.unwrap_or(0),
            },
            resize_errors: pool.resize_errors.into_iter().flatten().map(ResizeError::from).collect(),
            metadata: pool.metadata.into_iter().flatten().map(Pair::into_tuple).collect(),
            network: pool
                .network_configuration
                .and_then(|it| Some(it.subnet_id?.rsplitn(3, '/').last()?.to_owned())),
            autoscale: pool.enable_auto_scale.unwrap_or(false),
            inter_node_communication: pool.enable_inter_node_communication.unwrap_or(false),
            ignores_start_task: pool.start_task.is_some_and(|task| task.wait_for_success == Some(false)),
        }
    }
}

/// Real replies leave out fields that the contract requires, so only the id is relied on.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Node {
    id: String,
    state: Option<String>,
    state_transition_time: Option<String>,
    allocation_time: Option<String>,
    ip_address: Option<String>,
    is_dedicated: Option<bool>,
    running_tasks_count: Option<u32>,
    start_task_info: Option<StartTaskInfo>,
    errors: Option<Vec<Failure>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StartTaskInfo {
    exit_code: Option<i64>,
    failure_info: Option<Failure>,
}

impl From<Node> for Vm {
    fn from(node: Node) -> Vm {
        let state = node.state.unwrap_or_default().to_ascii_lowercase();
        let time = |text: String| Some(Time(text.parse::<jiff::Timestamp>().ok()?.as_millisecond()));
        Vm {
            id: node.id,
            allocated: node.allocation_time.and_then(time),
            priority: if node.is_dedicated == Some(false) { Priority::Spot } else { Priority::Dedicated },
            state: vm_state(&state),
            state_since: node.state_transition_time.and_then(time),
            address: node.ip_address.and_then(|text| text.parse().ok()),
            runs_batch_task: state == "running" || node.running_tasks_count.is_some_and(|count| count > 0),
            error: what_failed(node.errors.unwrap_or_default(), node.start_task_info),
        }
    }
}

fn vm_state(state: &str) -> VmState {
    match state {
        "creating" | "reimaging" => VmState::Creating,
        "starting" | "waitingforstarttask" | "rebooting" | "upgradingos" => VmState::Starting,
        "idle" | "running" | "offline" => VmState::Ready,
        "starttaskfailed" => VmState::StartTaskFailed,
        "unusable" => VmState::Unusable,
        "preempted" | "deallocating" | "deallocated" => VmState::Preempted,
        "leavingpool" => VmState::Leaving,
        _ => VmState::Unknown,
    }
}

fn what_failed(errors: Vec<Failure>, start_task: Option<StartTaskInfo>) -> Option<String> {
    let describe = |failure: Failure| {
        let ResizeError { code, message } = failure.into();
        format!("{code}: {message}")
    };
    let mut causes: Vec<String> = errors.into_iter().map(describe).collect();
    causes.extend(start_task.and_then(|task| match task.exit_code {
        Some(status) if status != 0 => Some(format!("the start task exited with status {status}")),
        _ => task.failure_info.map(describe),
    }));
    (!causes.is_empty()).then(|| causes.join("; "))
}

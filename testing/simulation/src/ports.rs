//! The reconciler's calls to Azure, Slurm and the clock. Time passes in them, and it may die at any of them.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use batch_sim::{AccountKey, ApiError, Failure, NameValue, Operation, PoolPatch, Resize};

use super::outside::{Outside, time_of};
use super::{minutes, seconds};
use azbatch_core::model::{
    Clock, Cloud, CloudError, Counts, Job, JobId, JobUpdate, Node, NodeUpdate, PoolState, Priority,
    ResizeError, Slurm, Time, Vm, VmState,
};

/// How long the client waits for an answer that never comes.
const PATIENCE: Duration = seconds(30);

impl Outside {
    /// Counts a step of the reconciler, and says whether it lives to take it.
    pub fn reconciler_lives(&mut self) -> bool {
        let controller = &mut self.controller;
        match &mut controller.kill_after {
            Some((0, down_for)) => {
                (controller.killed, controller.restart_at) = (true, self.now + *down_for);
                controller.kill_after = None;
                self.note("us", format_args!("KILLED"));
            }
            Some((calls, _)) => *calls -= 1,
            None => {}
        }
        !self.controller.killed
    }

    fn spring_ambush(&mut self) {
        if let Some(happening) = self.ambushes.pop() {
            self.bring_about(happening);
        }
    }

    fn let_time_pass(&mut self) {
        // Most calls are quick, and a few take all the time that they may.
        let latency = self.setup.latency.mul_f64(self.rng.f64().powi(4));
        self.advance_to(self.now + latency);
    }
}

pub struct SlurmPort<'a>(pub &'a RefCell<Outside>);

impl SlurmPort<'_> {
    fn call(&self) -> Result<RefMut<'_, Outside>> {
        let mut outside = self.0.borrow_mut();
        outside.let_time_pass();
        ensure!(outside.reconciler_lives() && outside.slurm_answers(), "Unable to contact slurm controller");
        Ok(outside)
    }
}

impl Slurm for SlurmPort<'_> {
    fn cluster_name(&self) -> Result<String> {
        self.call().map(|_| "demo".to_owned())
    }

    fn nodes(&self) -> Result<BTreeMap<String, Node>> {
        Ok(self.call()?.slurm.node_views())
    }

    fn jobs(&self) -> Result<Vec<Job>> {
        Ok(self.call()?.slurm.jobs.iter().map(|job| job.shown.clone()).collect())
    }

    fn update_nodes(&self, names: &[String], update: &NodeUpdate) -> Result<()> {
        self.0.borrow_mut().spring_ambush();
        let mut outside = self.call()?;
        outside.note("scontrol", format_args!("{names:?} {update:?}"));
        outside.check_node_update(names, update);
        let result = outside.slurm.update_nodes(names, update);
        outside.check_step();
        result
    }

    fn update_jobs(&self, jobs: &[JobId], update: &JobUpdate) -> Result<()> {
        let mut outside = self.call()?;
        outside.note("scontrol", format_args!("jobs {jobs:?} {update:?}"));
        jobs.iter().map(|job| outside.slurm.update_job(*job, update)).reduce(Result::and).unwrap_or(Ok(()))
    }
}

/// One errand's way to an account.
pub struct BatchPort<'a> {
    outside: &'a RefCell<Outside>,
    account: AccountKey,
    /// How long its answers were held up. The errand has a thread of its own, so only its report is late.
    pub delay: std::cell::Cell<Duration>,
}

impl<'a> BatchPort<'a> {
    pub fn new(outside: &'a RefCell<Outside>, endpoint: &str) -> BatchPort<'a> {
        BatchPort { outside, account: outside.borrow().accounts[endpoint], delay: Default::default() }
    }

    fn call<T>(
        &self,
        operation: Operation,
        pool_id: &str,
        request: impl FnOnce(&mut Outside, batch_sim::PoolKey) -> Result<T, ApiError>,
    ) -> Result<T, CloudError> {
        let outside = &mut *self.outside.borrow_mut();
        // A VM that arrives between the last read and a resize is the one race that cannot be closed.
        if operation != Operation::Resize {
            outside.let_time_pass();
        }
        let no_answer = || CloudError::Unavailable("Batch did not answer".to_owned());
        if !outside.reconciler_lives() {
            return Err(no_answer());
        }
        if outside.now < outside.controller.refused_until {
            return Err(CloudError::Refused(
                "Batch refuses the credentials (AuthenticationFailed)".to_owned(),
            ));
        }
        let pool = outside.azure.find_pool(self.account, pool_id).ok_or_else(ApiError::pool_not_found);
        let Some(failure) = outside.azure.next_failure(self.account, operation) else {
            return pool.and_then(|pool| request(outside, pool)).map_err(|error| translate(&error, None));
        };
        outside.note("azure", format_args!("{operation:?} {pool_id}: {failure:?}"));
        let reply = outside.azure.takes_effect(failure).then(|| pool.and_then(|pool| request(outside, pool)));
        match (failure, reply) {
            (Failure::SlowReply(delay), Some(reply)) => {
                self.delay.set(self.delay.get() + delay);
                reply.map_err(|error| translate(&error, None))
            }
            (Failure::Hang, _) => {
                self.delay.set(self.delay.get() + PATIENCE);
                Err(no_answer())
            }
            _ => {
                let retry_after = (!outside.azure.switches.no_retry_after).then_some(seconds(5));
                Err(failure.error().map_or_else(no_answer, |error| translate(&error, retry_after)))
            }
        }
    }
}

fn translate(error: &ApiError, retry_after: Option<Duration>) -> CloudError {
    let message = format!("{} ({})", error.message, error.code);
    match error.status {
        404 => CloudError::NotFound(message),
        409 | 412 => CloudError::Conflict(message),
        429 | 503 => CloudError::Throttled { message, retry_after },
        500 => CloudError::Unavailable(message),
        _ => CloudError::Refused(message),
    }
}

impl Clock for BatchPort<'_> {
    fn now(&self) -> Time {
        self.outside.borrow().now + self.delay.get()
    }
}

impl Cloud for BatchPort<'_> {
    fn pool(&self, pool_id: &str) -> Result<PoolState, CloudError> {
        self.call(Operation::GetPool, pool_id, |outside, pool| Ok(pool_state(outside.azure.pool(pool))))
    }

    fn vms(&self, pool_id: &str) -> Result<Vec<Vm>, CloudError> {
        self.call(Operation::ListNodes, pool_id, |outside, pool| {
            let mut vms: Vec<Vm> = outside.azure.vms(pool).map(vm).collect();
            // A VM that two listings lack is gone, as far as anyone can tell, and a new ledger has only
            // its first listing to go by.
            let skips = !vms.is_empty()
                && !outside.witness.needs_whole_listings
                && std::mem::take(&mut outside.listing_skips);
            outside.witness.needs_whole_listings |= skips;
            if skips {
                vms.remove(outside.rng.usize(..vms.len()));
            }
            outside.note_listing(pool, !skips);
            Ok(vms)
        })
    }

    fn resize(
        &self,
        pool_id: &str,
        etag: &str,
        targets: Counts,
        timeout: Duration,
    ) -> Result<(), CloudError> {
        self.call(Operation::Resize, pool_id, |outside, pool| {
            outside.note("batch", format_args!("resize {pool_id} to {targets:?}"));
            let request = Resize {
                timeout: Some(timeout.max(minutes(5))),
                ..Resize::to(targets.dedicated, targets.spot)
            };
            outside.azure.resize(pool, request, Some(etag))?;
            outside.check_resize(pool);
            Ok(())
        })
    }

    fn stop_resize(&self, pool_id: &str) -> Result<(), CloudError> {
        self.call(Operation::StopResize, pool_id, |outside, pool| outside.azure.stop_resize(pool, None))
    }

    fn remove(&self, pool_id: &str, etag: &str, vm_ids: &[String]) -> Result<(), CloudError> {
        self.outside.borrow_mut().spring_ambush();
        self.call(Operation::RemoveNodes, pool_id, |outside, pool| {
            let before: Vec<_> =
                outside.azure.vms(pool).filter(|vm| vm.departure.is_none()).cloned().collect();
            outside.azure.remove_nodes(pool, vm_ids, Some(etag))?;
            outside.check_removal(&before);
            Ok(())
        })
    }

    fn set_metadata(&self, pool_id: &str, etag: &str, items: &[(String, String)]) -> Result<(), CloudError> {
        let items = items.iter().cloned().map(|(name, value)| NameValue { name, value });
        let patch = PoolPatch { metadata: Some(items.collect()), ..PoolPatch::default() };
        self.call(Operation::PatchPool, pool_id, |outside, pool| {
            outside.azure.patch_pool(pool, patch, Some(etag))
        })
    }

    fn start_task_output(&self, pool_id: &str, vm_id: &str) -> Result<String, CloudError> {
        self.call(Operation::GetFile, pool_id, |outside, pool| {
            let run = outside.azure.find_vm(pool, vm_id).and_then(|vm| vm.task_run.as_ref());
            let run = run.ok_or(ApiError::new(409, "NodeStateUnusable", "The node serves no files."))?;
            Ok(String::from_utf8_lossy(&run.stderr).into_owned())
        })
    }
}

fn pool_state(pool: &batch_sim::Pool) -> PoolState {
    let counts = |of: batch_sim::PerPriority<u32>| Counts { dedicated: of.dedicated, spot: of.spot };
    let error = |error: &batch_sim::ResizeError| ResizeError {
        code: error.code.into(),
        message: error.message.into(),
    };
    PoolState {
        etag: pool.etag(),
        vm_size: pool.spec.vm_size.to_ascii_lowercase(),
        steady: pool.is_steady(),
        deleting: pool.deleting,
        current: counts(pool.current()),
        target: counts(pool.target),
        resize_errors: pool.resize_errors.iter().map(error).collect(),
        metadata: pool.spec.metadata.iter().map(|item| (item.name.clone(), item.value.clone())).collect(),
        autoscale: pool.spec.auto_scale,
        inter_node_communication: pool.spec.inter_node_communication,
        ignores_start_task: pool.spec.start_task.as_ref().is_some_and(|task| !task.wait_for_success),
    }
}

fn vm(vm: &batch_sim::Vm) -> Vm {
    use batch_sim::VmState as Batch;
    Vm {
        id: vm.id.clone(),
        allocated: Some(time_of(vm.allocated)),
        priority: if vm.priority == batch_sim::Priority::Spot { Priority::Spot } else { Priority::Dedicated },
        state: match vm.state {
            Batch::Creating => VmState::Creating,
            Batch::Starting | Batch::WaitingForStartTask | Batch::Rebooting => VmState::Starting,
            Batch::Idle | Batch::Running => VmState::Ready,
            Batch::StartTaskFailed => VmState::StartTaskFailed,
            Batch::Unusable => VmState::Unusable,
            Batch::Unknown => VmState::Unknown,
            Batch::Preempted => VmState::Preempted,
            Batch::LeavingPool => VmState::Leaving,
        },
        address: vm.shows_address.then_some(vm.address.into()),
        runs_batch_task: vm.state == Batch::Running,
        error: None,
    }
}

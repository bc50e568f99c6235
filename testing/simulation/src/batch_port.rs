//! The reconciler's calls to Batch. The world moves on between their requests, and it may die at any of them.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::time::Duration;

use azbatch_controller::reconcile::batch_call::{BatchCall, BatchReply};
use azbatch_core::model::event::Event;
use batch_sim::{AccountKey, ApiError, Failure, NameValue, Operation, PoolPatch, Resize};

use super::outside::Outside;
use crate::units::time_of;
use crate::units::{minutes, seconds};
use azbatch_core::model::{
    Clock, Cloud, CloudError, Counts, PoolState, Priority, ResizeError, Time, Vm, VmState,
};

/// How long the client waits for an answer that never comes.
const PATIENCE: Duration = seconds(30);

/// A call that has a thread of its own in the real program.
///
/// There are no threads here. Instead the call is run from its start whenever its last request has been answered:
/// the earlier requests get their answers from memory, and it is cut short at the next one that takes time.
pub struct CallInFlight {
    call: BatchCall,
    account: AccountKey,
    answers: Vec<Box<dyn Any>>,
    events_saved: usize,
    /// When its last request is answered.
    pub due: Time,
    pub reply: Option<BatchReply>,
}

impl CallInFlight {
    pub fn new(call: BatchCall, outside: &Outside) -> CallInFlight {
        let account = outside.accounts[&call.account.name];
        CallInFlight { call, account, answers: Vec::new(), events_saved: 0, due: outside.now, reply: None }
    }

    pub fn proceed(&mut self, outside: &RefCell<Outside>, history: &mut Vec<Event>) {
        if self.reply.is_some() || self.due > outside.borrow().now {
            return;
        }
        let (answers, (asked, delay, cut_short)) = (RefCell::new(&mut self.answers), Default::default());
        let port = BatchPort { outside, account: self.account, answers, asked, delay, cut_short };
        let mut events = Vec::new();
        let reply = self.call.run(&port, &port, &mut |kind| {
            events.extend((!port.cut_short.get()).then(|| Event { at: outside.borrow().now, kind }));
        });
        history.extend(events.drain(..).skip(self.events_saved).inspect(|_| self.events_saved += 1));
        (self.due, self.reply) = (time_of(port.elapsed()), Some(reply).filter(|_| !port.cut_short.get()));
    }
}

struct BatchPort<'a> {
    outside: &'a RefCell<Outside>,
    account: AccountKey,
    answers: RefCell<&'a mut Vec<Box<dyn Any>>>,
    /// How many requests the call has made so far in this run of it.
    asked: Cell<usize>,
    /// How long the answers that are new in this run take to arrive.
    delay: Cell<Duration>,
    cut_short: Cell<bool>,
}

impl BatchPort<'_> {
    fn call<T: Clone + 'static>(
        &self,
        operation: Operation,
        pool_id: &str,
        request: impl FnOnce(&mut Outside, batch_sim::PoolKey) -> Result<T, ApiError>,
    ) -> Result<T, CloudError> {
        let (mut answers, nth) = (self.answers.borrow_mut(), self.asked.replace(self.asked.get() + 1));
        if let Some(answer) = answers.get(nth) {
            return answer
                .downcast_ref::<Result<T, CloudError>>()
                .expect("a call repeats its requests")
                .clone();
        }
        // A VM that arrives between the last read and a resize is the one race that cannot be closed.
        if self.cut_short.get() || (!self.delay.get().is_zero() && operation != Operation::Resize) {
            self.cut_short.set(true);
            return Err(CloudError::Unavailable("not sent yet".to_owned()));
        }
        let answer = self.send(operation, pool_id, request);
        answers.push(Box::new(answer.clone()));
        answer
    }

    fn send<T>(
        &self,
        operation: Operation,
        pool_id: &str,
        request: impl FnOnce(&mut Outside, batch_sim::PoolKey) -> Result<T, ApiError>,
    ) -> Result<T, CloudError> {
        let outside = &mut *self.outside.borrow_mut();
        if operation == Operation::RemoveNodes {
            outside.spring_ambush();
        }
        if operation != Operation::Resize {
            outside.let_time_pass();
        }
        if !outside.setup.slowest_reply.is_zero() {
            let delay =
                outside.setup.slowest_reply.mul_f64(outside.rng.f64()).max(Duration::from_millis(100));
            self.delay.set(self.delay.get() + delay);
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
        let outside = self.outside.borrow();
        outside.on_controllers_clock(outside.now + self.delay.get())
    }

    fn elapsed(&self) -> Duration {
        (self.outside.borrow().now + self.delay.get()).since(Time(0))
    }
}

impl Cloud for BatchPort<'_> {
    fn pool(&self, pool_id: &str) -> Result<PoolState, CloudError> {
        self.call(Operation::GetPool, pool_id, |outside, pool| Ok(pool_state(outside.azure.pool(pool))))
    }

    fn vm(&self, pool_id: &str, vm_id: &str) -> Result<Vm, CloudError> {
        self.call(Operation::GetNode, pool_id, |outside, pool| {
            outside.azure.find_vm(pool, vm_id).map(vm).ok_or(ApiError::new(
                404,
                "NodeNotFound",
                "There is no such node.",
            ))
        })
    }

    fn vms(&self, pool_id: &str) -> Result<Vec<Vm>, CloudError> {
        self.call(Operation::ListNodes, pool_id, |outside, pool| {
            let mut vms: Vec<Vm> = outside.azure.vms(pool).map(vm).collect();
            let skips = !vms.is_empty() && outside.now < outside.listings_skip_until;
            if skips {
                vms.remove(outside.setup.seed as usize % vms.len());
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
        self.call(Operation::StopResize, pool_id, |outside, pool| {
            outside.check_stop(pool);
            outside.azure.stop_resize(pool, None)
        })
    }

    fn remove(
        &self,
        pool_id: &str,
        etag: &str,
        vm_ids: &[String],
        wait_for_tasks: bool,
    ) -> Result<(), CloudError> {
        self.call(Operation::RemoveNodes, pool_id, |outside, pool| {
            let before: Vec<_> =
                outside.azure.vms(pool).filter(|vm| vm.departure.is_none()).cloned().collect();
            outside.azure.remove_nodes(pool, vm_ids, Some(etag))?;
            outside.check_removal(&before, wait_for_tasks);
            Ok(())
        })
    }

    fn remove_all(&self, pool_id: &str, etag: &str, wait_for_tasks: bool) -> Result<(), CloudError> {
        self.call(Operation::Resize, pool_id, |outside, pool| {
            let before = Vec::from_iter(outside.azure.vms(pool).filter(|vm| vm.departure.is_none()).cloned());
            outside.azure.resize(pool, Resize::to(0, 0), Some(etag))?;
            outside.witness.removed_together.extend(before.iter().map(|vm| vm.key));
            outside.check_removal(&before, wait_for_tasks);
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

pub fn pool_state(pool: &batch_sim::Pool) -> PoolState {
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
        network: None,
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
        state_since: Some(time_of(vm.state_since)),
        address: vm.shows_address.then_some(vm.address.into()),
        runs_batch_task: vm.state == Batch::Running,
        error: None,
    }
}

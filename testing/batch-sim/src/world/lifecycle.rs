//! A VM's way from allocation to removal.

use std::time::Duration;

use super::boot_fault::BootFault;
use super::keys::{PoolKey, VmKey};
use super::priority::Priority;
use super::timer::{Timer, VmStep};
use super::vm::{Boot, BootKind, Departure, TaskRun, Vm, VmState};
use super::{Order, World};

const MACHINE_POLL: Duration = Duration::from_millis(10);
const ROOT: &str = "/mnt/batch/tasks";

impl World {
    /// Returns `None` if the subnet is full.
    pub(super) fn add_vm(&mut self, pool: PoolKey, priority: Priority) -> Option<VmKey> {
        let address = self.addresses.take(self.switches.reuse_at_once)?;
        let key = VmKey(self.vms.len());
        let fault = self.take_boot_fault(pool);
        let state = &mut self.pools[pool.0];
        state.vms.insert(key);
        state.listed[priority] += 1;
        let id = state.retired_ids[priority].pop().unwrap_or_else(|| {
            let ending = if priority == Priority::Spot { 'p' } else { 'd' };
            format!("tvmps_{:032x}{:032x}_{ending}", self.rng.u128(..), self.rng.u128(..))
        });
        self.vms.push(Vm {
            key,
            pool,
            id,
            priority,
            state: VmState::Creating,
            state_since: self.now,
            requested: self.pools[pool.0].allocation_since,
            allocated: self.now,
            booted: None,
            ready: None,
            address,
            shows_address: !self.switches.late_address,
            start_task: None,
            task_run: None,
            powered: false,
            eviction_due: None,
            departure: None,
            gone: None,
            fault,
            next_boot: BootKind::FreshDisk,
            billed_before: Duration::ZERO,
            billed_since: Some(self.now),
            epoch: 0,
        });
        self.begin_boot(key, VmState::Creating);
        Some(key)
    }

    pub(super) fn begin_boot(&mut self, vm: VmKey, first_state: VmState) {
        self.set_state(vm, first_state);
        self.vms[vm.0].task_run = None;
        self.after_about(vm, self.pool(self.vm(vm).pool).timing.creating, VmStep::Created);
    }

    pub(super) fn step_vm(&mut self, vm: VmKey, step: VmStep) {
        let fault = self.vm(vm).fault;
        match step {
            VmStep::Created => {
                self.set_state(vm, VmState::Starting);
                self.vms[vm.0].shows_address = true;
                let extra = if let Some(BootFault::Slow(extra)) = fault { extra } else { Duration::ZERO };
                self.after_about(vm, self.pool(self.vm(vm).pool).timing.starting + extra, VmStep::Started);
            }
            VmStep::Started if fault == Some(BootFault::Unusable) => self.set_state(vm, VmState::Unusable),
            VmStep::Started => {
                let start_task = self.pool(self.vm(vm).pool).spec.start_task.clone();
                let record = &mut self.vms[vm.0];
                record.start_task = start_task;
                record.booted = Some(self.now);
                record.powered = true;
                let kind = record.next_boot;
                self.launch_task(vm, kind, 0);
            }
            VmStep::TaskEnded if fault == Some(BootFault::StartTaskFails) => {
                self.set_task_output(vm, Vec::new(), BootFault::STDERR.into());
                self.end_task(vm, 1);
            }
            VmStep::TaskEnded => self.end_task(vm, 0),
            VmStep::Left => {
                self.power_off(vm);
                // A client takes absence from the list as proof that the machine has stopped.
                if self.machines.as_ref().is_some_and(|link| link.dying > 0) {
                    self.after_exactly(vm, MACHINE_POLL, VmStep::Left);
                } else {
                    self.delist(vm);
                }
            }
        }
    }

    pub(super) fn launch_task(&mut self, vm: VmKey, kind: BootKind, retries: u32) {
        let record = self.vm(vm);
        let sabotaged = matches!(record.fault, Some(BootFault::StartTaskFails | BootFault::StartTaskHangs));
        let hangs = record.fault == Some(BootFault::StartTaskHangs);
        let has_task = sabotaged || record.start_task.is_some();
        let waits = has_task && record.start_task.as_ref().is_none_or(|task| task.wait_for_success);
        self.set_state(vm, if waits { VmState::WaitingForStartTask } else { VmState::Idle });
        self.vms[vm.0].task_run =
            has_task.then(|| TaskRun { started: self.now, retries, ..TaskRun::default() });
        if self.machines.is_some() && !sabotaged {
            let order = Order::Boot(Box::new(self.boot_order(vm, kind)));
            if let Some(link) = &mut self.machines {
                link.orders.push(order);
            }
        } else if has_task && !hangs {
            let time = self.pool(self.vm(vm).pool).timing.start_task;
            // Endless retries must still let the clock move.
            self.after_about(vm, if retries > 0 { time.max(MACHINE_POLL) } else { time }, VmStep::TaskEnded);
        }
    }

    pub(crate) fn set_task_output(&mut self, vm: VmKey, stdout: Vec<u8>, stderr: Vec<u8>) {
        if let Some(run) = &mut self.vms[vm.0].task_run {
            (run.stdout, run.stderr) = (stdout, stderr);
        }
    }

    pub(crate) fn end_task(&mut self, vm: VmKey, exit_code: i32) {
        let record = &mut self.vms[vm.0];
        let Some(run) = &mut record.task_run else { return };
        (run.ended, run.exit_code) = (Some(self.now), Some(exit_code));
        if record.state != VmState::WaitingForStartTask {
            return;
        }
        let retries = run.retries;
        let allowed = record.start_task.as_ref().map_or(0, |task| task.max_task_retry_count);
        if exit_code == 0 {
            self.set_state(vm, VmState::Idle);
        } else if allowed < 0 || retries < allowed.unsigned_abs() {
            self.launch_task(vm, BootKind::TaskOnly, retries + 1);
        } else {
            self.set_state(vm, VmState::StartTaskFailed);
        }
    }

    fn boot_order(&self, vm: VmKey, kind: BootKind) -> Boot {
        let vm = self.vm(vm);
        let pool = self.pool(vm.pool);
        let account = self.account(pool.account);
        let batch_variables = [
            ("ACCOUNT_NAME", account.name.clone()),
            ("ACCOUNT_URL", format!("{}/", account.url.as_deref().unwrap_or_default())),
            ("POOL_ID", pool.spec.id.clone()),
            ("NODE_ID", vm.id.clone()),
            ("NODE_IS_DEDICATED", (vm.priority == Priority::Dedicated).to_string()),
            ("NODE_ROOT_DIR", ROOT.to_owned()),
            ("NODE_SHARED_DIR", format!("{ROOT}/shared")),
            ("NODE_STARTUP_DIR", format!("{ROOT}/startup")),
            ("NODE_STARTUP_WORKING_DIR", format!("{ROOT}/startup/wd")),
            ("NODE_MOUNTS_DIR", format!("{ROOT}/fsmounts")),
            ("TASK_DIR", format!("{ROOT}/startup")),
            ("TASK_WORKING_DIR", format!("{ROOT}/startup/wd")),
        ];
        let settings = vm.start_task.iter().flat_map(|task| &task.environment_settings);
        let environment =
            (batch_variables.into_iter().map(|(name, value)| (format!("AZ_BATCH_{name}"), value)))
                .chain(settings.map(|setting| (setting.name.clone(), setting.value.clone())))
                .collect();
        Boot {
            vm: vm.key,
            kind,
            address: vm.address,
            pool_id: pool.spec.id.clone(),
            node_id: vm.id.clone(),
            vm_size: pool.size.clone(),
            start_task: vm.start_task.clone(),
            environment,
        }
    }

    pub(super) fn start_leaving(&mut self, vm: VmKey, why: Departure) {
        if self.vm(vm).departure.is_none() {
            self.vms[vm.0].departure = Some(why);
            self.set_state(vm, VmState::LeavingPool);
            self.after_exactly(vm, self.pool(self.vm(vm).pool).timing.removal, VmStep::Left);
        }
    }

    pub(super) fn power_off(&mut self, vm: VmKey) {
        let was_on = std::mem::take(&mut self.vms[vm.0].powered);
        if let Some(link) = self.machines.as_mut().filter(|_| was_on) {
            link.orders.push(Order::Destroy(vm));
            link.dying += 1;
        }
    }

    pub(super) fn delist(&mut self, vm: VmKey) {
        let record = &mut self.vms[vm.0];
        record.gone = Some(self.now);
        record.epoch += 1;
        record.stop_billing(self.now);
        self.addresses.give_back(record.address);
        let pool = &mut self.pools[record.pool.0];
        pool.vms.remove(&vm);
        pool.listed[record.priority] -= 1;
        if self.switches.reuse_at_once {
            pool.retired_ids[record.priority].push(record.id.clone());
        }
    }

    pub(super) fn set_state(&mut self, vm: VmKey, state: VmState) {
        let record = &mut self.vms[vm.0];
        record.state = state;
        record.state_since = self.now;
        record.epoch += 1;
        if state == VmState::Idle {
            record.ready.get_or_insert(self.now);
        }
    }

    fn after_about(&mut self, vm: VmKey, delay: Duration, step: VmStep) {
        let stretch = 1.0 + self.rng.f64() * self.pool(self.vm(vm).pool).timing.jitter;
        self.after_exactly(vm, Duration::from_millis((delay.as_millis() as f64 * stretch) as u64), step);
    }

    fn after_exactly(&mut self, vm: VmKey, delay: Duration, step: VmStep) {
        self.set_timer(delay, Timer::Vm { vm, epoch: self.vm(vm).epoch, step });
    }
}

//! Things that go wrong, on demand. One that does not fit the VM's state does nothing.

use std::time::Duration;

use super::World;
use super::api_fault::{ApiFault, Failure, Operation};
use super::boot_fault::BootFault;
use super::keys::{AccountKey, PoolKey, VmKey};
use super::priority::{PerPriority, Priority};
use super::timer::Timer;
use super::vm::{BootKind, Departure, VmState};

impl World {
    pub fn inject(&mut self, fault: ApiFault) {
        self.api_faults.push(ApiFault { injected: self.now, ..fault });
    }

    pub fn clear_api_faults(&mut self) {
        self.api_faults.clear();
    }

    /// How the request that is arriving now fails. Whoever carries requests to the world asks once for each.
    pub fn next_failure(&mut self, account: AccountKey, operation: Operation) -> Option<Failure> {
        let now = self.now;
        self.api_faults.retain(|f| f.times > 0 && f.lasting.is_none_or(|time| now < f.injected + time));
        let fault = self.api_faults.iter_mut().find(|fault| {
            fault.account.is_none_or(|only| only == account)
                && fault.operation.is_none_or(|only| only == operation)
        })?;
        if fault.skip > 0 {
            fault.skip -= 1;
            return None;
        }
        fault.times -= 1;
        Some(fault.failure)
    }

    /// Whether a request that fails in this way is carried out all the same.
    pub fn takes_effect(&self, failure: Failure) -> bool {
        match failure {
            Failure::LostReply | Failure::SlowReply(_) => true,
            Failure::TimedOut => self.switches.timed_out_write_applies,
            Failure::Throttled | Failure::Unavailable | Failure::Internal | Failure::Hang => false,
        }
    }

    /// The most VMs of either priority that Azure will let the pool have: `Some(0)` is a stock-out and
    /// `None` no limit. VMs that it has already stay.
    pub fn set_capacity(&mut self, pool: PoolKey, most: Option<u32>) {
        self.pools[pool.0].capacity = PerPriority { dedicated: most, spot: most };
    }

    pub fn set_capacity_for(&mut self, pool: PoolKey, priority: Priority, most: Option<u32>) {
        self.pools[pool.0].capacity[priority] = most;
    }

    /// Spoils the pool's next `count` boots, after those already spoken for. `usize::MAX` spoils all.
    pub fn fail_boots(&mut self, pool: PoolKey, fault: BootFault, count: usize) {
        self.pools[pool.0].boot_faults.extend((count > 0).then_some((fault, count)));
    }

    pub fn clear_boot_faults(&mut self, pool: PoolKey) {
        self.pools[pool.0].boot_faults.clear();
    }

    pub(super) fn take_boot_fault(&mut self, pool: PoolKey) -> Option<BootFault> {
        let queue = &mut self.pools[pool.0].boot_faults;
        let (fault, count) = queue.pop_front()?;
        if count > 1 {
            queue.push_front((fault, count - 1));
        }
        Some(fault)
    }

    /// A VM that nobody is waiting for arrives, and the target rises to cover it if need be.
    pub fn add_late_vm(&mut self, pool: PoolKey, priority: Priority) -> Option<VmKey> {
        let vm = self.add_vm(pool, priority)?;
        let staying = self.vms(pool).filter(|vm| vm.priority == priority && vm.departure.is_none()).count();
        let target = &mut self.pools[pool.0].target[priority];
        *target = (*target).max(staying as u32);
        Some(vm)
    }

    /// A Spot VM stops at once, and stays listed as `preempted`.
    pub fn evict(&mut self, vm: VmKey) {
        self.vms[vm.0].eviction_due = None;
        if self.vm(vm).priority == Priority::Spot && self.is_present(vm) {
            self.power_off(vm);
            self.set_state(vm, VmState::Preempted);
            self.vms[vm.0].stop_billing(self.now);
        }
    }

    /// Announces the eviction as a scheduled event, and carries it out after `notice`.
    pub fn evict_with_notice(&mut self, vm: VmKey, notice: Duration) {
        if self.vm(vm).priority == Priority::Spot && self.is_present(vm) {
            self.vms[vm.0].eviction_due = Some(self.now + notice);
            self.set_timer(notice, Timer::Eviction(vm));
        }
    }

    /// A preempted VM boots again, under its old id and allocation time.
    pub fn restore(&mut self, vm: VmKey) {
        if self.vm(vm).state != VmState::Preempted || self.vm(vm).gone.is_some() {
            return;
        }
        let fault = self.take_boot_fault(self.vm(vm).pool);
        let record = &mut self.vms[vm.0];
        if self.switches.restored_vm_changes_address
            && let Some(address) = self.addresses.take(self.switches.reuse_at_once)
        {
            self.addresses.give_back(std::mem::replace(&mut record.address, address));
        }
        record.fault = fault;
        record.billed_since = Some(self.now);
        record.next_boot =
            if self.switches.restored_vm_keeps_disk { BootKind::SameDisk } else { BootKind::FreshDisk };
        self.begin_boot(vm, VmState::Creating);
    }

    /// The VM stops and drops off the list without a word. The target stays.
    pub fn vanish(&mut self, vm: VmKey) {
        if self.vm(vm).gone.is_none() {
            self.vms[vm.0].departure.get_or_insert(Departure::Vanished);
            self.power_off(vm);
            self.delist(vm);
            self.plan_refill(self.vm(vm).pool);
        }
    }

    /// The VM vanishes when its pool is next being listed, between one page and the next.
    pub fn vanish_between_pages(&mut self, vm: VmKey) {
        self.vanishing.push(vm);
    }

    pub fn clear_vanishing(&mut self) {
        self.vanishing.clear();
    }

    pub(crate) fn turn_page(&mut self, pool: PoolKey) {
        let due: Vec<_> = self.vanishing.extract_if(.., |vm| self.vms[vm.0].pool == pool).collect();
        due.into_iter().for_each(|vm| self.vanish(vm));
    }

    /// Batch gives the VM up. If it had booted it keeps running, and so do its jobs.
    pub fn make_unusable(&mut self, vm: VmKey) {
        if self.is_present(vm) {
            self.set_state(vm, VmState::Unusable);
        }
    }

    /// Batch shows a ready VM as `unknown`. It keeps running.
    pub fn lose_contact(&mut self, vm: VmKey) {
        self.change_state(vm, VmState::Idle, VmState::Unknown);
    }

    /// A VM that had been ready, and is still up, is idle again.
    pub fn recover(&mut self, vm: VmKey) {
        if self.vm(vm).powered && self.vm(vm).ready.is_some() {
            self.change_state(vm, VmState::Unusable, VmState::Idle);
            self.change_state(vm, VmState::Unknown, VmState::Idle);
        }
    }

    /// Someone else's Batch task starts or ends on a ready VM.
    pub fn set_batch_task(&mut self, vm: VmKey, running: bool) {
        if running {
            self.change_state(vm, VmState::Idle, VmState::Running);
        } else {
            self.change_state(vm, VmState::Running, VmState::Idle);
        }
    }

    pub fn reboot(&mut self, vm: VmKey) {
        if self.is_present(vm) {
            self.power_off(vm);
            self.vms[vm.0].fault = self.take_boot_fault(self.vm(vm).pool);
            self.vms[vm.0].next_boot = BootKind::SameDisk;
            self.begin_boot(vm, VmState::Rebooting);
        }
    }

    /// Batch runs the start task of an idle VM again, with no reboot.
    pub fn rerun_start_task(&mut self, vm: VmKey, fault: Option<BootFault>) {
        if self.vm(vm).state == VmState::Idle && self.is_present(vm) {
            self.vms[vm.0].fault = fault;
            self.launch_task(vm, BootKind::TaskOnly, 0);
        }
    }

    fn change_state(&mut self, vm: VmKey, from: VmState, to: VmState) {
        if self.vm(vm).state == from && self.is_present(vm) {
            self.set_state(vm, to);
        }
    }

    fn is_present(&self, vm: VmKey) -> bool {
        self.vm(vm).departure.is_none() && self.vm(vm).state != VmState::Preempted
    }
}

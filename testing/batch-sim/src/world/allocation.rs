//! How a pool moves toward its targets.

use std::time::Duration;

use super::World;
use super::keys::{PoolKey, VmKey};
use super::pool::{AllocationState, ResizeError};
use super::priority::{PerPriority, Priority};
use super::timer::{PoolStep, Timer};
use super::vm::{Departure, VmState};

const WAVES: u32 = 3;
const MOST_COMMUNICATING_VMS: u32 = 100;
const SHORTEST_RETRY: Duration = Duration::from_millis(10);

const fn error(code: &'static str, message: &'static str) -> ResizeError {
    ResizeError { code, message, reason: None }
}

const NO_CAPACITY: ResizeError = ResizeError {
    reason: Some(
        "Allocation failed. We do not have sufficient capacity for the requested VM size in this region.",
    ),
    ..error("AllocationFailed", "Desired number of nodes could not be allocated")
};
const SUBNET_FULL: ResizeError =
    ResizeError { reason: Some("The subnet does not have enough free addresses."), ..NO_CAPACITY };
const TIMED_OUT: ResizeError = error(
    "AllocationTimedout",
    "Desired number of nodes could not be allocated as the resize timeout was reached",
);
const STOPPED: ResizeError = error(
    "ResizeStopped",
    "Desired number of nodes could not be allocated due to a StopPoolResize operation",
);
const REMOVAL_FAILED: ResizeError = error("RemoveNodesFailed", "The specified nodes could not be removed");
const CORE_QUOTA: ResizeError = error("AccountCoreQuotaReached", "The account has reached its core quota");
const FAMILY_QUOTA: ResizeError =
    error("AccountVMSeriesCoreQuotaReached", "The account has reached its core quota for this VM series");
const SPOT_QUOTA: ResizeError =
    error("AccountLowPriorityCoreQuotaReached", "The account has reached its low-priority core quota");
const TOO_MANY_COMMUNICATING: ResizeError = error(
    "CommunicationEnabledPoolReachedMaxVMCount",
    "The pool has reached the most nodes allowed with inter-node communication",
);

impl World {
    pub(super) fn begin_resize(&mut self, pool: PoolKey, target: PerPriority<u32>, timeout: Duration) {
        self.pools[pool.0].target = target;
        self.pools[pool.0].resize_timeout = timeout;
        self.set_allocation(pool, AllocationState::Resizing);
        let mut shrinks = false;
        for priority in Priority::BOTH {
            let mut vms: Vec<VmKey> =
                self.vms(pool).filter(|vm| vm.priority == priority).map(|vm| vm.key).collect();
            while vms.len() > target[priority] as usize {
                let chosen = vms.swap_remove(self.rng.usize(..vms.len()));
                self.start_leaving(chosen, Departure::ChosenByBatch);
                shrinks = true;
            }
        }
        let timing = self.pool(pool).timing;
        let grows = Priority::BOTH.into_iter().any(|priority| self.lacks(pool, priority) > 0);
        let (delay, left) = match (grows, shrinks) {
            (true, _) if self.switches.waves => (timing.allocation / WAVES, WAVES),
            (true, _) => (timing.allocation + self.up_to(timing.allocation_spread), 1),
            (false, true) => (timing.removal + self.up_to(timing.removal_spread), 1),
            (false, false) => (timing.empty_resize, 1),
        };
        self.after(pool, delay.min(timeout), PoolStep::Wave { left });
    }

    pub(super) fn begin_removal(&mut self, pool: PoolKey, vms: &[VmKey], why: Departure) {
        self.set_allocation(pool, AllocationState::Resizing);
        for &vm in vms {
            self.start_leaving(vm, why);
        }
        let timing = self.pool(pool).timing;
        let delay = timing.removal + self.up_to(timing.removal_spread);
        self.after(pool, delay, PoolStep::Removed);
    }

    fn up_to(&mut self, most: Duration) -> Duration {
        if most.is_zero() { most } else { most.mul_f64(self.rng.f64()) }
    }

    pub(super) fn step_pool(&mut self, pool: PoolKey, step: PoolStep) {
        match step {
            PoolStep::Wave { left } => self.wave(pool, left),
            PoolStep::Removed => self.settle(pool, step, Vec::new()),
            PoolStep::RemovalFailed => self.settle(pool, step, vec![REMOVAL_FAILED]),
            PoolStep::Stopped => self.settle(pool, step, vec![STOPPED]),
            PoolStep::Refill => {
                for priority in Priority::BOTH {
                    self.allocate(pool, priority, self.keeps_trying_for(pool, priority));
                }
                self.plan_refill(pool);
            }
        }
    }

    fn wave(&mut self, pool: PoolKey, left: u32) {
        let state = self.pool(pool);
        let timing = state.timing;
        let time_left = (state.allocation_since + state.resize_timeout).saturating_sub(self.now);
        if time_left.is_zero() && Priority::BOTH.into_iter().any(|priority| self.lacks(pool, priority) > 0) {
            let quota = Priority::BOTH.into_iter().filter(|&priority| self.lacks(pool, priority) > 0);
            let quota = quota.map(|priority| self.room(pool, priority));
            let mut errors: Vec<_> = quota
                .filter(|(room, limit)| *room == 0 && *limit != NO_CAPACITY)
                .map(|(_, limit)| limit)
                .collect();
            if errors.is_empty() {
                errors.push(TIMED_OUT);
            }
            return self.settle(pool, PoolStep::Wave { left }, errors);
        }
        let mut errors = Vec::new();
        for priority in Priority::BOTH {
            errors.extend(self.allocate(pool, priority, self.lacks(pool, priority).div_ceil(left)));
        }
        errors.dedup();
        if left > 1 {
            self.after(pool, (timing.allocation / WAVES).min(time_left), PoolStep::Wave { left: left - 1 });
        } else if !errors.is_empty() && self.switches.failure_waits_for_timeout {
            self.after(pool, timing.retry.max(SHORTEST_RETRY).min(time_left), PoolStep::Wave { left });
        } else {
            self.settle(pool, PoolStep::Wave { left }, errors);
        }
    }

    /// Turns the pool steady. While VMs are still leaving, `step` is put off instead.
    fn settle(&mut self, pool: PoolKey, step: PoolStep, errors: Vec<ResizeError>) {
        let leaving = self.vms(pool).filter(|vm| vm.state == VmState::LeavingPool);
        if let Some(last_began) = leaving.map(|vm| vm.state_since).max() {
            let wait = (last_began + self.pool(pool).timing.removal).saturating_sub(self.now);
            return self.after(pool, wait.max(SHORTEST_RETRY), step);
        }
        self.set_allocation(pool, AllocationState::Steady);
        let state = &mut self.pools[pool.0];
        state.resize_errors = errors;
        state.deleted = state.deleting;
        self.plan_refill(pool);
    }

    pub(super) fn plan_refill(&mut self, pool: PoolKey) {
        let wanting = Priority::BOTH.into_iter().any(|priority| self.keeps_trying_for(pool, priority) > 0);
        if wanting && self.pool(pool).is_steady() {
            // A steady pool has no other timer, so this only keeps refills from piling up.
            self.pools[pool.0].epoch += 1;
            self.after(pool, self.pool(pool).timing.retry.max(SHORTEST_RETRY), PoolStep::Refill);
        }
    }

    fn keeps_trying_for(&self, pool: PoolKey, priority: Priority) -> u32 {
        let tries = priority == Priority::Spot || self.switches.shortfall_filled_later;
        if tries { self.lacks(pool, priority) } else { 0 }
    }

    fn lacks(&self, pool: PoolKey, priority: Priority) -> u32 {
        let pool = self.pool(pool);
        pool.target[priority].saturating_sub(pool.listed[priority])
    }

    /// Adds as many of `wanted` VMs as there is room for. If that is not all, says what was in the way.
    fn allocate(&mut self, pool: PoolKey, priority: Priority, wanted: u32) -> Option<ResizeError> {
        let (room, limit) = self.room(pool, priority);
        for _ in 0..wanted.min(room) {
            self.add_vm(pool, priority);
        }
        (wanted > room).then_some(limit)
    }

    /// How many more VMs the pool can get, and the tightest limit.
    fn room(&self, pool: PoolKey, priority: Priority) -> (u32, ResizeError) {
        let pool = self.pool(pool);
        let quota = &self.account(pool.account).quota;
        let within = |cores: u32, family: Option<&str>| {
            let pools = self.pools(pool.account).map(|(_, other)| other);
            let pools = pools.filter(|other| family.is_none_or(|family| other.size.family == family));
            let used: u32 = pools.map(|other| other.listed[priority] * other.size.vcpus).sum();
            cores.saturating_sub(used) / pool.size.vcpus
        };
        let family = pool.size.family.as_str();
        let family_cores = quota.family_cores.get(family).filter(|_| priority == Priority::Dedicated);
        let communicating = pool.spec.inter_node_communication.then_some(MOST_COMMUNICATING_VMS);
        let account = match priority {
            Priority::Dedicated => (within(quota.dedicated_cores, None), CORE_QUOTA),
            Priority::Spot => (within(quota.spot_cores, None), SPOT_QUOTA),
        };
        let others = [
            family_cores.map(|&cores| (within(cores, Some(family)), FAMILY_QUOTA)),
            communicating.map(|most| (most.saturating_sub(pool.listed[priority]), TOO_MANY_COMMUNICATING)),
            pool.capacity[priority].map(|most| (most.saturating_sub(pool.listed[priority]), NO_CAPACITY)),
            Some((self.addresses.free(), SUBNET_FULL)),
        ];
        others
            .into_iter()
            .flatten()
            .fold(account, |tightest, next| if next.0 < tightest.0 { next } else { tightest })
    }

    pub(super) fn set_allocation(&mut self, pool: PoolKey, allocation: AllocationState) {
        let pool = &mut self.pools[pool.0];
        if pool.is_steady() {
            pool.listed_when_last_steady = pool.listed;
        }
        pool.allocation = allocation;
        pool.allocation_since = self.now;
        pool.resize_errors.clear();
        pool.epoch += 1;
    }

    pub(super) fn after(&mut self, pool: PoolKey, delay: Duration, step: PoolStep) {
        self.set_timer(delay, Timer::Pool { pool, epoch: self.pool(pool).epoch, step });
    }
}

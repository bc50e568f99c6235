//! Chooses each pool's next operation. Batch takes one at a time.

use core::net::IpAddr;
use std::collections::HashSet;
use std::time::Duration;

use super::action::{Pace, PoolAction, PoolWrite};
use super::demand::Demand;
use super::observed::PoolView;
use super::round::{Round, VmAt};
use super::{budget, ownership, reasons};
use crate::model::event::EventKind;
use crate::model::ledger::{Cause, Operation, PoolRecord, Stage};
use crate::model::{Counts, OWNER_KEY, PoolKey, PoolState, Power, Priority, VmState};

/// Batch's limit for one request.
const REMOVALS_A_REQUEST: usize = 100;
/// A failed VM's agent may just have read its name. If its slurmd registers after all, it is kept.
const LAST_CHANCE: Duration = Duration::from_secs(5);
/// For a pool that has left the config.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// Batch's own time-out only backs ours up, for when no reconciler is there to stop the resize.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(60);

/// A pool that was just seen, and what its sets want of it.
struct Work<'w> {
    key: &'w PoolKey,
    view: &'w PoolView,
    state: &'w PoolState,
    missing: Counts,
    unwanted: Vec<VmAt>,
}

impl Round<'_> {
    pub(super) fn resize_pools(&mut self, demands: &[Demand]) {
        let live = self.ours.iter().filter(|name| matches!(name.node.power, Power::On | Power::PoweringUp));
        let in_use: HashSet<IpAddr> = live.filter_map(|name| name.node.address).collect();
        for key in self.pool_keys() {
            let mut missing = Counts::default();
            for priority in Priority::BOTH {
                missing[priority] = self.set_at(&key, priority).map_or(0, |set| demands[set].missing);
            }
            let unwanted = self.unwanted_vms(&key, demands);
            let has_work = missing != Counts::default() || !unwanted.is_empty();
            self.set_pace(&key, has_work);

            let current =
                self.sight(&key).is_some_and(|sight| !sight.outdated) && self.refusal(&key).is_none();
            let Some(view) = self.fresh_view(&key).filter(|_| current) else { continue };
            let Some(state) = &view.state else { continue };
            let unwanted = unwanted.into_iter().filter(|at| self.may_remove(at, view, &in_use)).collect();
            let work = Work { key: &key, view, state, missing, unwanted };
            if state.steady {
                self.start_operation(work, demands);
            } else {
                self.stop_if_overdue(&work);
            }
        }
        self.forget_dropped_pools();
    }

    /// A pool that has left the config is kept until it is empty, unless it could never be read at all:
    /// then its endpoint was mistyped, and nothing was bought there.
    fn forget_dropped_pools(&mut self) {
        let (config, paces, sights) = (self.config, &self.plan.paces, &self.observed.pools);
        self.ledger.pools.retain(|key, record| {
            let unreadable = sights.get(key).is_some_and(|sight| sight.read_error.is_some());
            let finished = paces.get(key) == Some(&Pace::Empty) || (unreadable && record.vm_size.is_none());
            config.node_sets.iter().any(|set| set.source.key == *key) || !finished
        });
    }

    fn set_pace(&mut self, key: &PoolKey, has_work: bool) {
        let (view, refused) = (self.view(key), self.refusal(key).is_some());
        // A pool that has left the config is forgotten only on a fresh sight of it empty.
        let last_look = self.fresh_view(key).is_none()
            && self.config.node_sets.iter().all(|set| set.source.key != *key)
            && self.ledger.pools.get(key).is_some_and(|record| record.vms.is_empty());
        let now = self.now;
        let Some(record) = self.ledger.pools.get_mut(key) else { return };
        let mut changing = has_work || last_look || record.operation.is_some() || view.is_none();
        if let Some(view) = view {
            let state = view.state.as_ref().filter(|_| !refused);
            let resizing = state.is_some_and(|state| !state.steady);
            record.resizing_since = resizing.then(|| record.resizing_since.unwrap_or(now));
            record.unsettled = resizing || state.is_some_and(|state| state.target != Counts::default());
            changing |= resizing || state.is_some_and(|state| state.target != view.existing());
        }
        changing |= record.vms.values().any(|vm| vm.stage == Stage::Booting || vm.missing.is_some());
        let pace = match () {
            () if refused && record.vms.is_empty() => Pace::Empty,
            () if refused => Pace::Occupied,
            () if changing => Pace::Changing,
            () if record.vms.is_empty() && !record.unsettled => Pace::Empty,
            () => Pace::Occupied,
        };
        if pace == Pace::Changing {
            let waiting = format!(
                "Batch pool {} is {}",
                record.pool_id,
                if view.is_some() { "changing" } else { "unread" }
            );
            self.wait(waiting);
        }
        self.watch(key, pace);
    }

    /// The pool's retired VMs, those of a priority that no set uses, and its sets' surplus.
    fn unwanted_vms(&self, key: &PoolKey, demands: &[Demand]) -> Vec<VmAt> {
        let sets = Priority::BOTH.map(|priority| self.set_at(key, priority));
        let unused = |priority| sets[usize::from(priority == Priority::Spot)].is_none();
        let vms = self.ledger.pools.get(key).into_iter().flat_map(|record| &record.vms);
        vms.filter(|(_, vm)| vm.stage.is_retired() || (vm.stage.is_spare() && unused(vm.priority)))
            .map(|(id, _)| VmAt { pool: key.clone(), id: id.clone() })
            .chain(sets.into_iter().flatten().flat_map(|set| demands[set].surplus.iter().cloned()))
            .collect()
    }

    fn may_remove(&self, at: &VmAt, view: &PoolView, in_use: &HashSet<IpAddr>) -> bool {
        let record = self.ledger.pools.get(&at.pool).and_then(|pool| pool.vms.get(&at.id));
        let Some((record, listed)) = record.zip(view.vms.get(&at.id)) else { return false };
        match listed.state {
            VmState::Leaving => false,
            VmState::Preempted | VmState::Creating => true,
            _ if listed.runs_batch_task => false,
            _ if record.stage == Stage::Failed
                && record.name.is_some()
                && self.now.since(record.since) < LAST_CHANCE =>
            {
                false
            }
            // Whatever the ledger says, a VM that a live name points at may be running a job.
            _ => listed.address.is_none_or(|address| !in_use.contains(&address)),
        }
    }

    fn start_operation(&mut self, work: Work, demands: &[Demand]) {
        let existing = work.view.existing();
        let mut adds = Counts::default();
        for priority in Priority::BOTH {
            if let Some(set) = self.set_at(work.key, priority).filter(|_| work.missing[priority] > 0) {
                let room = self.config.node_sets[set].max_nodes.saturating_sub(existing[priority]);
                adds[priority] = work.missing[priority].min(room).min(self.buyable(set, adds, demands));
            }
        }
        let grew_last = self.ledger.pools.get(work.key).is_some_and(|record| record.grew_last);
        // Growing goes first, unless it would starve removal or the unwanted VMs hold its room.
        let remove_first = !work.unwanted.is_empty() && (grew_last || adds != work.missing);
        if adds != Counts::default() && !remove_first {
            self.grow(&work, adds, demands);
        } else if work.state.target != existing {
            // Batch goes on filling a target that it missed, so that comes before any removal.
            let why = "its targets differ from the VMs that exist".to_owned();
            self.resize(&work, Counts::default(), false, why);
        } else if !work.unwanted.is_empty() {
            self.remove(work);
        }
    }

    /// What quota and the budget let a set buy at once, while VMs that are on their way out still count.
    fn buyable(&self, set: usize, also: Counts, demands: &[Demand]) -> u32 {
        let pools = &self.config.node_sets;
        let awaits_quota = self.ledger.sets.get(&pools[set].name).is_some_and(|record| record.awaits_quota);
        let awaits_price = budget::awaits_price(self.config, &self.observed.spending, set);
        if awaits_price || (awaits_quota && self.is_crowded(&pools[set].source.key, demands)) {
            return 0;
        }
        let billed = |other: usize| {
            let (key, priority) = (&pools[other].source.key, pools[other].source.priority);
            let Some(record) = self.ledger.pools.get(key) else { return 0 };
            let listed = record.vms.values().filter(|vm| vm.priority == priority).count() as u32;
            // A listing can skip a VM that Batch counts.
            let listed = listed.max(self.view(key).map_or(0, |view| view.existing()[priority]));
            let ordered = record.operation.as_ref().filter(|operation| operation.adds[priority] > 0);
            let beside = if *key == pools[set].source.key { also[priority] } else { 0 };
            listed.max(ordered.map_or(0, |operation| operation.targets[priority])) + beside
        };
        budget::allowance(self.config, &self.observed.spending, set, billed)
            .map_or(u32::MAX, |allowance| allowance.vms)
    }

    /// Whether VMs that are on their way out hold some of the quota of this pool's account.
    fn is_crowded(&self, key: &PoolKey, demands: &[Demand]) -> bool {
        let endpoint = |record: &PoolRecord| record.account.endpoint.to_ascii_lowercase();
        let own = self.ledger.pools.get(key).map(endpoint);
        let mut neighbours = self.ledger.pools.iter().filter(|(_, record)| Some(endpoint(record)) == own);
        neighbours.any(|(key, _)| !self.unwanted_vms(key, demands).is_empty())
    }

    fn grow(&mut self, work: &Work, adds: Counts, demands: &[Demand]) {
        if ownership::owner(work.state).is_none() {
            let mut metadata = work.state.metadata.clone();
            metadata.push((OWNER_KEY.to_owned(), self.config.owner_mark()));
            let operation = Operation { adds, ..self.operation(work) };
            return self.send(
                work,
                Some(operation),
                PoolWrite::Claim { metadata },
                "this is its first use".to_owned(),
            );
        }
        let why = format!("it lacks {} VMs", adds.dedicated + adds.spot);
        self.resize(work, adds, self.is_crowded(work.key, demands), why);
    }

    fn resize(&mut self, work: &Work, adds: Counts, crowded: bool, why: String) {
        let existing = work.view.existing();
        let targets =
            Counts { dedicated: existing.dedicated + adds.dedicated, spot: existing.spot + adds.spot };
        let grows = adds != Counts::default();
        if let Some(record) = self.ledger.pools.get_mut(work.key) {
            record.grew_last |= grows;
        }
        self.plan.events.push(EventKind::Resizing {
            pools: self.set_names(work.key),
            from: existing,
            to: targets,
        });
        let timeout = self.allocation_timeout(work.key).saturating_add(TIMEOUT_MARGIN);
        let write = PoolWrite::Resize { current: work.state.current, targets, timeout, grows };
        self.send(work, Some(Operation { targets, adds, crowded, ..self.operation(work) }), write, why);
    }

    fn remove(&mut self, mut work: Work) {
        work.unwanted.truncate(REMOVALS_A_REQUEST);
        let mut failed = Vec::new();
        for at in &work.unwanted {
            match self.vm(at).map(|vm| vm.stage) {
                Some(Stage::Failed) => failed.push(self.vm_ref(at)),
                Some(Stage::Leaving) => {}
                _ => self.release(at, "no node needs it"),
            }
        }
        if let Some(record) = self.ledger.pools.get_mut(work.key) {
            record.grew_last = false;
        }
        let ids: Vec<String> = work.unwanted.iter().map(|at| at.id.clone()).collect();
        self.plan.events.push(EventKind::Removing { pools: self.set_names(work.key), count: ids.len() });
        let why = "Slurm does not need them".to_owned();
        self.send(&work, Some(self.operation(&work)), PoolWrite::Remove { ids, failed }, why);
    }

    fn stop_if_overdue(&mut self, work: &Work) {
        let Some(record) = self.ledger.pools.get(work.key) else { return };
        let timeout = self.allocation_timeout(work.key);
        let operation = record.operation.clone();
        let since = operation.as_ref().map(|operation| operation.at).or(record.resizing_since);
        let grows = match &operation {
            Some(operation) => operation.adds != Counts::default(),
            None => Priority::BOTH
                .iter()
                .any(|&priority| work.state.target[priority] > work.state.current[priority]),
        };
        if !grows || since.is_none_or(|since| self.now.since(since) <= timeout) {
            return;
        }
        let why = format!("Azure found no capacity within {} (allocation_timeout)", reasons::span(timeout));
        let existing = work.view.existing();
        for (priority, set) in
            operation.iter().flat_map(|operation| self.sets_growing(work.key, operation)).collect::<Vec<_>>()
        {
            if existing[priority] < work.state.target[priority] {
                self.cool_down(set, Cause::Capacity, &why);
            }
        }
        self.send(work, operation, PoolWrite::StopResize, why);
    }

    fn allocation_timeout(&self, key: &PoolKey) -> Duration {
        let sets = self.config.node_sets.iter().filter(|set| set.source.key == *key);
        sets.map(|set| set.source.allocation_timeout).max().unwrap_or(DEFAULT_TIMEOUT)
    }

    /// An operation that changes no target.
    fn operation(&self, work: &Work) -> Operation {
        let (etag, targets) = (work.state.etag.clone(), work.state.target);
        Operation { at: self.now, etag, targets, adds: Counts::default(), crowded: false }
    }

    fn send(&mut self, work: &Work, operation: Option<Operation>, write: PoolWrite, why: String) {
        if let Some(record) = self.ledger.pools.get_mut(work.key) {
            record.operation = operation;
        }
        self.plan.pools.push(PoolAction {
            pool: work.key.clone(),
            etag: work.state.etag.clone(),
            write,
            why,
        });
    }
}

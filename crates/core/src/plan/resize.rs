//! Chooses each Batch pool's next operation. Batch takes one at a time.

use core::net::IpAddr;
use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use super::action::{PoolAction, PoolWrite};
use super::demand::Demand;
use super::draft::Draft;
use super::observed::Listing;
use super::outcome::growing_sources;
use super::snapshot::{Pool, Snapshot};
use super::vm::change::VmChange;
use super::{budget, cooldown, ownership};
use crate::config::Source;
use crate::genconf::BATCH_PATIENCE;
use crate::model::event::EventKind;
use crate::model::ledger::{Cause, Operation, PoolRecord, PoolRecords, SourceRecords, VmRecord, VmStage};
use crate::model::reasons::{Failure, ReleaseReason};
use crate::model::{Counts, PoolState, Priority, Time, Vm, VmState};

/// Batch's limit for one request.
const REMOVALS_A_REQUEST: usize = 100;
/// A failed VM's agent may just have read its name. If its slurmd registers within this time, the VM is kept.
const LAST_CHANCE: Duration = Duration::from_secs(5);
/// How long a VM's removal is put off, at most, to keep its Batch pool free for buying.
const LONGEST_DELAY: Duration = Duration::from_secs(120);
/// The `allocation_timeout` of a Batch pool that has left the config.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// Batch's own time-out is this much later than ours, so that it never ends a wait that we would go on with.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(60);

/// A Batch pool that is ours, and that has just been listed.
struct Listed<'p> {
    pool: &'p Pool<'p>,
    listing: &'p Listing,
    state: &'p PoolState,
    now: Time,
}

/// It changes `sources` only to cool down those whose resize it stops.
pub fn choose_operations(
    seen: &Snapshot,
    demands: &[Demand],
    pools: &mut PoolRecords,
    sources: &mut SourceRecords,
    draft: &mut Draft,
) {
    let live = seen.nodes.iter().filter(|node| node.shown.is_live());
    let addresses_in_use: HashSet<IpAddr> = live.filter_map(|node| node.shown.address).collect();
    let accounts = pools.values().zip(demands).filter(|(_, demand)| !demand.unwanted.is_empty());
    let accounts_with_leaving_vms: HashSet<_> =
        accounts.map(|(pool, _)| pool.account.endpoint.to_ascii_lowercase()).collect();
    let is_removing =
        |record: &PoolRecord| record.operation.as_ref().is_some_and(|it| it.adds == Counts::default());
    let removing = seen.pools.iter().zip(pools.values()).filter(|(_, record)| is_removing(record));
    let mut sets_removing =
        BTreeSet::from_iter(removing.flat_map(|(pool, _)| &pool.sources).map(|it| it.owner));

    for (pool, demand) in seen.pools.iter().zip(demands) {
        let listing =
            pool.fresh_listing.filter(|_| pool.observation.is_some_and(|it| !it.outdated && !it.busy));
        let Some((listing, state)) = listing.zip(pool.state) else { continue };
        let listed = Listed { pool, listing, state, now: seen.now };
        let has_leaving_vms = |source: &&Source| {
            accounts_with_leaving_vms.contains(&source.account.endpoint.to_ascii_lowercase())
        };
        let leaving_vms_hold_quota = pool.sources.iter().any(has_leaving_vms);
        let adds = buyable(seen, &listed, demand, leaving_vms_hold_quota, pools, sources);
        let Some(record) = pools.get_mut(&pool.key) else { continue };
        if !state.steady {
            if !demand.is_awaited {
                listed.stop_if_overdue(seen, record, sources, draft);
            }
            continue;
        }
        let removable = demand.unwanted.iter().filter(|id| {
            let vm = record.vms.get(*id).zip(listing.vms.get(*id));
            vm.is_some_and(|(vm, listed)| may_remove(vm, listed, &addresses_in_use, seen.now))
        });
        let mut removable = Vec::from_iter(removable.cloned());
        // One of a node set's Batch pools removes at a time, so that the others are free to buy.
        let is_wanted_free =
            adds != Counts::default() || pool.sources.iter().any(|it| sets_removing.contains(&it.owner));
        let is_recent = |id: &String| seen.now.since(record.vms[id].since) < LONGEST_DELAY;
        if demand.removal_can_wait
            && is_wanted_free
            && adds == demand.missing
            && removable.iter().all(is_recent)
        {
            removable.clear();
        }
        // Growing goes first, unless it would starve removal or the unwanted VMs take up its room.
        let remove_first = !removable.is_empty() && (record.grew_last || adds != demand.missing);
        let grows = adds != Counts::default() && !remove_first;
        if grows && ownership::owner(state).is_none() {
            record.operation = Some(Operation { adds, ..listed.operation() });
            listed.send(PoolWrite::Claim { metadata: seen.identity.metadata_for(state) }, None, draft);
        } else if grows {
            listed.resize(adds, leaving_vms_hold_quota, record, draft);
        } else if state.target != listing.existing() {
            // Batch goes on filling a target that it missed, so lowering that comes before any removal.
            listed.resize(Counts::default(), false, record, draft);
        } else if !removable.is_empty() {
            sets_removing.extend(pool.sources.iter().map(|source| source.owner));
            listed.remove(removable, record, draft);
        } else if pool.needs_new_mark {
            listed.send(PoolWrite::Claim { metadata: seen.identity.metadata_for(state) }, None, draft);
        }
    }
}

/// How many of the missing VMs may be bought at once. VMs that are on their way out still count toward
/// `max_nodes`, the budget and the quota.
fn buyable(
    seen: &Snapshot,
    listed: &Listed,
    demand: &Demand,
    leaving_vms_hold_quota: bool,
    pools: &PoolRecords,
    sources: &SourceRecords,
) -> Counts {
    let (mut adds, spending) = (Counts::default(), &seen.observed.spending);
    for &source in listed.pool.sources.iter().filter(|source| demand.missing[source.priority] > 0) {
        let awaits_quota = sources.get(&source.name).is_some_and(|record| record.awaits_quota);
        if budget::awaits_price(seen.config, spending, source) || (awaits_quota && leaving_vms_hold_quota) {
            continue;
        }
        let billed = |other: &Source| {
            let in_this_resize = if other.key == source.key { adds[other.priority] } else { 0 };
            pools.get(&other.key).map_or(0, |record| billed_vms(seen, other, record)) + in_this_resize
        };
        let affordable =
            budget::allowance(seen.config, spending, source, billed).map_or(u32::MAX, |it| it.vms);
        let room = demand.most[source.priority].saturating_sub(listed.listing.existing()[source.priority]);
        adds[source.priority] = demand.missing[source.priority].min(room).min(affordable);
    }
    adds
}

/// The source's VMs that exist or are ordered. A listing can skip a VM that Batch counts, so the most counts.
fn billed_vms(seen: &Snapshot, source: &Source, record: &PoolRecord) -> u32 {
    let priority = source.priority;
    let recorded = record.vms.values().filter(|vm| vm.priority == priority).count() as u32;
    let listed = seen.pool_of(source).listing.map_or(0, |listing| listing.existing()[priority]);
    let ordered = record.operation.as_ref().filter(|operation| operation.adds[priority] > 0);
    recorded.max(listed).max(ordered.map_or(0, |operation| operation.targets[priority]))
}

fn may_remove(vm: &VmRecord, listed: &Vm, addresses_in_use: &HashSet<IpAddr>, now: Time) -> bool {
    let may_yet_register =
        vm.stage == VmStage::Failed && vm.name.is_some() && now.since(vm.since) < LAST_CHANCE;
    match listed.state {
        VmState::Leaving => false,
        // It may have been restored just now, which Slurm would show in the next round.
        VmState::Preempted | VmState::Creating => vm.name.is_none() || vm.since < now,
        _ if (listed.runs_batch_task && listed.state == VmState::Ready) || may_yet_register => false,
        // Whatever the ledger says, a VM that a live node points at may be running a job.
        _ => listed.address.is_none_or(|address| !addresses_in_use.contains(&address)),
    }
}

impl Listed<'_> {
    fn resize(&self, adds: Counts, leaving_vms_held_quota: bool, record: &mut PoolRecord, draft: &mut Draft) {
        let existing = self.listing.existing();
        let targets =
            Counts { dedicated: existing.dedicated + adds.dedicated, spot: existing.spot + adds.spot };
        record.grew_last |= adds != Counts::default();
        record.operation = Some(Operation { targets, adds, leaving_vms_held_quota, ..self.operation() });
        let event = EventKind::Resizing { pools: self.pool.source_names(), from: existing, to: targets };
        let (current, timeout) = (
            self.state.current,
            self.allocation_timeout().max(BATCH_PATIENCE).saturating_add(TIMEOUT_MARGIN),
        );
        self.send(
            PoolWrite::Resize { current, targets, timeout, adds: adds.dedicated + adds.spot },
            Some(event),
            draft,
        );
    }

    fn remove(&self, mut ids: Vec<String>, record: &mut PoolRecord, draft: &mut Draft) {
        let are_all =
            ids.len() == self.listing.vms.len() && ids.len() == record.vms.len() && !self.listing.is_short();
        let whole_pool = (are_all && ids.len() > REMOVALS_A_REQUEST).then_some(self.state.current);
        if whole_pool.is_none() {
            ids.truncate(REMOVALS_A_REQUEST);
        }
        let mut failed = Vec::new();
        for (id, vm) in record.vms.iter_mut().filter(|(id, _)| whole_pool.is_some() || ids.contains(id)) {
            failed.extend((vm.stage == VmStage::Failed).then(|| self.pool.vm_ref(id, vm)));
            VmChange::Released(ReleaseReason::Surplus).apply(self.pool, id, vm, self.now, draft);
        }
        (record.grew_last, record.operation) = (false, Some(self.operation()));
        let event = EventKind::Removing { pools: self.pool.source_names(), count: ids.len() };
        let wait_for_tasks =
            ids.iter().filter_map(|id| self.listing.vms.get(id)).all(|vm| vm.state == VmState::Ready);
        self.send(PoolWrite::Remove { ids, failed, wait_for_tasks, whole_pool }, Some(event), draft);
    }

    fn stop_if_overdue(
        &self,
        seen: &Snapshot,
        record: &PoolRecord,
        sources: &mut SourceRecords,
        draft: &mut Draft,
    ) {
        let (operation, limit, target) =
            (record.operation.as_ref(), self.allocation_timeout(), self.state.target);
        let grows = match operation {
            Some(operation) => operation.adds != Counts::default(),
            None => Priority::BOTH.iter().any(|&priority| target[priority] > self.state.current[priority]),
        };
        let since = operation.map(|operation| operation.at).or(record.resizing_since);
        if !grows || since.is_none_or(|since| self.now.since(since) <= limit) {
            return;
        }
        let (existing, failure) =
            (self.listing.existing(), Failure::AllocationTimeout { seconds: limit.as_secs() });
        let growing = operation.into_iter().flat_map(|operation| growing_sources(self.pool, operation));
        for source in growing.filter(|source| existing[source.priority] < target[source.priority]) {
            cooldown::start(seen, source, Cause::Capacity, &failure, sources, draft);
        }
        self.send(PoolWrite::StopResize { limit }, None, draft);
    }

    fn allocation_timeout(&self) -> Duration {
        self.pool.sources.iter().map(|source| source.allocation_timeout).max().unwrap_or(DEFAULT_TIMEOUT)
    }

    /// An operation that changes no target.
    fn operation(&self) -> Operation {
        let (etag, targets) = (self.state.etag.clone(), self.state.target);
        Operation { at: self.now, etag, targets, adds: Counts::default(), leaving_vms_held_quota: false }
    }

    fn send(&self, write: PoolWrite, event: Option<EventKind>, draft: &mut Draft) {
        draft.write_pool(PoolAction {
            pool: self.pool.key.clone(),
            etag: self.state.etag.clone(),
            write,
            event,
        });
    }
}

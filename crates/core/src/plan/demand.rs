//! How many VMs each Batch pool lacks, and which it has too many.

use super::draft::Draft;
use super::snapshot::Snapshot;
use super::supply::{Stock, Supply, count};
use super::{budget, choice, slow};
use crate::config::{NodeSet, Source};
use crate::model::Counts;
use crate::model::ledger::{PoolRecords, SourceRecords, VmRecord};

/// What its sources want of one Batch pool.
#[derive(Default)]
pub struct Demand {
    pub missing: Counts,
    /// The most VMs that it may have. That exceeds `max_nodes` only for jobs that Slurm placed before it was lowered,
    /// and by a failed VM that is kept for debugging.
    pub most: Counts,
    /// The ids of the VMs that nobody wants, the least useful first.
    pub unwanted: Vec<String>,
    /// A resize that is under way should go on, however long it has taken.
    pub is_awaited: bool,
    /// It is one of several Batch pools of a node set that is buying VMs, and its unwanted ones are in nobody's way.
    pub removal_can_wait: bool,
}

/// Gives one demand for each of the snapshot's Batch pools.
pub fn weigh(
    seen: &Snapshot,
    supply: Supply,
    pools: &PoolRecords,
    sources: &mut SourceRecords,
    draft: &mut Draft,
) -> Vec<Demand> {
    let optional = optional_vms(seen, &supply);
    let mut demands = Vec::new();
    for (pool, record) in seen.pools.iter().zip(pools.values()) {
        let useless = record.vms.iter().filter(|(_, vm)| vm.kept_until.is_none()).filter(|(_, vm)| {
            vm.stage.is_retired()
                || (vm.stage.is_spare() && (pool.source(vm.priority).is_none() || pool.refusal.is_some()))
        });
        let mut demand =
            Demand { unwanted: useless.map(|(id, _)| id.clone()).collect(), ..Demand::default() };
        for &source in &pool.sources {
            let (set, stock) = (&seen.config[source.owner], &supply[source]);
            let is_closed = stock.is_closed();
            let wanted = stock.promised + optional[source.id.0];
            let missing = if is_closed { 0 } else { wanted.saturating_sub(stock.spares()) };
            // Slurm is about to ask for the reserved nodes, and a VM that exists is the quickest to give them.
            let surplus = stock.spares().saturating_sub(wanted + supply.reserved(set)) as usize;
            demand.is_awaited |= missing > 0 || (stock.may_be_needed && !is_closed);
            demand.removal_can_wait |= removal_can_wait(seen, set, source, &supply, pools);
            demand.missing[source.priority] = missing;
            let is_kept_aside = |vm: &&VmRecord| {
                vm.priority == source.priority && vm.kept_until.is_some() && vm.name.is_none()
            };
            let kept_aside = count(record.vms.values().filter(is_kept_aside));
            demand.most[source.priority] = source.max_vms.max(stock.committed()) + kept_aside;
            demand.unwanted.extend(stock.booting.iter().chain(&stock.ready).take(surplus).cloned());
            slow::time_the_wait(seen, source, missing > 0, record, sources, draft);
        }
        demands.push(demand);
    }
    demands
}

/// A VM that is leaving still counts toward a budget, and keeps its node's name from being used.
fn removal_can_wait(
    seen: &Snapshot,
    set: &NodeSet,
    source: &Source,
    supply: &Supply,
    pools: &PoolRecords,
) -> bool {
    let vms =
        || set.sources.iter().filter_map(|it| pools.get(&it.key)).map(|pool| pool.vms.len()).sum::<usize>();
    set.sources.iter().any(|other| other.key != source.key)
        && supply.total(set, |stock| stock.promised) > 0
        && !budget::is_capped(seen.config, source)
        && vms() + (supply.total(set, |stock| stock.ordered) as usize) < set.max_nodes as usize
}

/// The warm and extra VMs of each source. They get what the budget leaves after the jobs' VMs.
fn optional_vms(seen: &Snapshot, supply: &Supply) -> Vec<u32> {
    let mut optional: Vec<u32> = Vec::new();
    for set in &seen.config.node_sets {
        let mut room = set.max_nodes.saturating_sub(supply.total(set, Stock::committed));
        for (source, warm) in set.sources.iter().zip(warm_vms(seen, set, supply)) {
            let kept = |source: &Source| supply[source].committed() + optional.get(source.id.0).unwrap_or(&0);
            let allowance = budget::allowance(seen.config, &seen.observed.spending, source, kept);
            let is_held_back = seen.awaited_change(source).is_some() || seen.paused_since(set.id).is_some();
            let most = if is_held_back { 0 } else { source.max_vms };
            let vms = (warm.saturating_add(supply[source].extra).min(room))
                .min(most.saturating_sub(supply[source].committed()))
                .min(allowance.map_or(u32::MAX, |allowance| allowance.vms));
            room -= vms;
            optional.push(vms);
        }
    }
    optional
}

/// Divides a node set's warm VMs among its sources. Those that exist stay, and the cheapest source buys the rest.
fn warm_vms(seen: &Snapshot, set: &NodeSet, supply: &Supply) -> Vec<u32> {
    if set.sources.len() == 1 || set.warm == 0 {
        return vec![set.warm; set.sources.len()];
    }
    let unclaimed =
        |stock: &Stock| (stock.spares() + stock.ordered).saturating_sub(stock.promised + stock.extra);
    let is_usable =
        |it: &&Source| seen.awaited_change(it).is_none() && supply.used_instead(seen, it).is_none();
    let mut sources = Vec::from_iter(set.sources.iter().filter(is_usable));
    sources.sort_by(|one, other| choice::by_price(supply, one, other));
    if seen.lenders.is_coupled(set) {
        sources.sort_by_key(|it| {
            let has_none = unclaimed(&supply[*it]) == 0;
            (has_none && supply[*it].cooldown.is_some(), it.max_vms < set.warm, has_none)
        });
        sources.truncate(1);
    }
    let existing = sources.iter().map(|&it| (it, unclaimed(&supply[it])));
    let to_buy = sources.iter().filter(|it| supply[**it].cooldown.is_none()).map(|&it| (it, u32::MAX));
    let (mut shares, mut left) = (vec![0; set.sources.len()], set.warm);
    for (source, vms) in existing.chain(to_buy) {
        let share = &mut shares[source.id.0 - set.first_source().id.0];
        let more = left.min(vms).min(source.max_vms.saturating_sub(supply[source].committed() + *share));
        (*share, left) = (*share + more, left - more);
    }
    shares
}

//! How many VMs each Batch pool lacks, and which it has too many.

use super::draft::Draft;
use super::snapshot::Snapshot;
use super::supply::Supply;
use super::{budget, slow};
use crate::config::Source;
use crate::model::Counts;
use crate::model::ledger::{Cause, PoolRecords, SourceRecords};

/// What its sources want of one Batch pool.
#[derive(Default)]
pub struct Demand {
    pub missing: Counts,
    /// The most VMs that it may have. That exceeds `max_nodes` only for jobs that Slurm placed before it was lowered.
    pub most: Counts,
    /// The ids of the VMs that nobody wants, the least useful first.
    pub unwanted: Vec<String>,
    /// A resize that is under way should go on, however long it has taken.
    pub is_awaited: bool,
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
        let useless = record.vms.iter().filter(|(_, vm)| {
            vm.stage.is_retired()
                || (vm.stage.is_spare() && (pool.source(vm.priority).is_none() || pool.refusal.is_some()))
        });
        let mut demand =
            Demand { unwanted: useless.map(|(id, _)| id.clone()).collect(), ..Demand::default() };
        for &source in &pool.sources {
            let stock = &supply[source];
            let is_closed = stock.cooldown.as_ref().is_some_and(|cooldown| cooldown.cause != Cause::Slow);
            let wanted = stock.promised + optional[source.id.0];
            let missing = if is_closed { 0 } else { wanted.saturating_sub(stock.spares()) };
            // Slurm is about to ask for the reserved nodes, and a VM that exists is the quickest to give them.
            let surplus = stock.spares().saturating_sub(wanted + stock.reserved) as usize;
            demand.is_awaited |= missing > 0 || (stock.may_be_needed && !is_closed);
            demand.missing[source.priority] = missing;
            demand.most[source.priority] = source.max_vms.max(stock.committed());
            demand.unwanted.extend(stock.booting.iter().chain(&stock.ready).take(surplus).cloned());
            slow::time_the_wait(seen, source, missing > 0, record, sources, draft);
        }
        demands.push(demand);
    }
    demands
}

/// The warm and extra VMs of each source. They get what the budget leaves after the jobs' VMs.
fn optional_vms(seen: &Snapshot, supply: &Supply) -> Vec<u32> {
    let mut optional: Vec<u32> = Vec::new();
    for source in seen.config.sources() {
        let kept = |source: &Source| supply[source].committed() + optional.get(source.id.0).unwrap_or(&0);
        let allowance = budget::allowance(seen.config, &seen.observed.spending, source, kept);
        let wished = seen.config[source.owner].warm.saturating_add(supply[source].extra);
        let most = if seen.awaited_change(source).is_some() { 0 } else { source.max_vms };
        let room = most.saturating_sub(supply[source].committed());
        optional.push(wished.min(room).min(allowance.map_or(u32::MAX, |allowance| allowance.vms)));
    }
    optional
}

//! What each source has to give in this round, and what has been promised from it.

use std::ops::{Index, IndexMut};

use super::budget::{self, Allowance};
use super::node::follow::{NodeReport, Request};
use super::snapshot::Snapshot;
use crate::config::Source;
use crate::model::Time;
use crate::model::ledger::{Cooldown, PoolRecord, PoolRecords, SourceRecord, SourceRecords, VmStage};

/// One stock for each source, in the order of their ids.
pub struct Supply(Vec<Stock>);

#[derive(Default)]
pub struct Stock {
    /// The ids of the VMs that are ready and have no node, the longest ready last.
    pub ready: Vec<String>,
    /// The ids of the VMs that have no node and are not known to be ready.
    pub booting: Vec<String>,
    /// VMs that have a node, of the source's own node set or of another.
    pub serving: u32,
    /// Dropped nodes that have one of its VMs, or wait for one.
    pub dropped: u32,
    /// VMs promised to waiting nodes: first the ready ones, then the booting ones, then those to be bought.
    pub promised: u32,
    /// Waiting nodes of the source's own node set that have no promise yet. They come before borrowers.
    pub reserved: u32,
    /// VMs wanted beyond the promises, so that a large job need not wait for the slowest.
    pub extra: u32,
    pub cooldown: Option<Cooldown>,
    /// Batch is looking for VMs for it.
    pub is_allocating: bool,
    /// A node has left it for another source, which has yet to deliver.
    pub may_be_needed: bool,
    /// When `allocation_timeout` ends for the VMs that are being bought.
    pub allocation_deadline: Time,
    /// When `boot_timeout` ends for the VM that has been booting longest.
    pub boot_deadline: Time,
}

impl Stock {
    fn new(seen: &Snapshot, source: &Source, pool: &PoolRecord, record: Option<&SourceRecord>) -> Stock {
        let vms = || pool.vms.iter().filter(|(_, vm)| vm.priority == source.priority);
        let usable = seen.pool_of(source).refusal.is_none() && seen.observed.store_error.is_none();
        let mut spares = Vec::from_iter(vms().filter(|(_, vm)| vm.stage.is_spare() && usable));
        spares.sort_by_key(|(_, vm)| std::cmp::Reverse(vm.since));
        let fresh = seen.pool_of(source).fresh_listing.is_some();
        let (ready, booting): (Vec<_>, Vec<_>) = spares
            .into_iter()
            .partition(|(_, vm)| vm.stage == VmStage::Ready && vm.missing.is_none() && fresh);

        let ordered = pool.operation.as_ref().filter(|it| it.adds != Default::default()).map(|it| it.at);
        let buying_since = record.and_then(|record| record.wanting_since).or(ordered);
        let serving = || vms().filter(|(_, vm)| vm.stage.serves_a_node());
        let is_dropped = |name: &&str| seen.dropped.get(name) == Some(&None);
        Stock {
            serving: count(serving()),
            dropped: count(serving().filter_map(|(_, vm)| vm.name.as_deref()).filter(is_dropped))
                + seen.last_jobs_of(source),
            is_allocating: pool.operation.as_ref().is_some_and(|it| it.adds[source.priority] > 0),
            cooldown: record.and_then(|record| record.cooldown.clone()),
            allocation_deadline: buying_since.unwrap_or(seen.now) + source.allocation_timeout,
            boot_deadline: booting.last().map_or(seen.now, |(_, vm)| vm.since) + source.boot_timeout,
            ready: ready.into_iter().map(|(id, _)| id.clone()).collect(),
            booting: booting.into_iter().map(|(id, _)| id.clone()).collect(),
            ..Stock::default()
        }
    }

    pub fn spares(&self) -> u32 {
        count(&self.ready) + count(&self.booting)
    }

    pub fn committed(&self) -> u32 {
        self.serving + self.promised
    }
}

pub fn count(items: impl IntoIterator) -> u32 {
    u32::try_from(items.into_iter().count()).unwrap_or(u32::MAX)
}

impl Supply {
    pub fn count(
        seen: &Snapshot,
        pools: &PoolRecords,
        sources: &SourceRecords,
        nodes: &NodeReport,
    ) -> Supply {
        let stock = |source: &Source| {
            pools.get(&source.key).map(|pool| Stock::new(seen, source, pool, sources.get(&source.name)))
        };
        let mut supply =
            Supply(seen.config.sources().map(|source| stock(source).unwrap_or_default()).collect());
        nodes.requests.iter().for_each(|request| supply.reserve(request));
        nodes.allocated.iter().for_each(|set| supply[&set.source].reserved += 1);
        supply
    }

    /// Keeps room for a node at its own source until its turn comes.
    pub fn reserve(&mut self, request: &Request) {
        self[&request.set.source].reserved += u32::from(request.claims_own_source);
    }

    pub fn unreserve(&mut self, request: &Request) {
        self[&request.set.source].reserved -= u32::from(request.claims_own_source);
    }

    /// What the budget leaves for `source` beyond the VMs that nodes have or are promised.
    pub fn allowance(&self, seen: &Snapshot, source: &Source) -> Option<Allowance> {
        budget::allowance(seen.config, &seen.observed.spending, source, |source| self[source].committed())
    }

    /// How many more VMs the source may give to nodes other than its own waiting ones.
    pub fn room(&self, source: &Source) -> u32 {
        source.max_vms.saturating_sub(self[source].committed() + self[source].reserved)
    }
}

impl Index<&Source> for Supply {
    type Output = Stock;

    fn index(&self, source: &Source) -> &Stock {
        &self.0[source.id.0]
    }
}

impl IndexMut<&Source> for Supply {
    fn index_mut(&mut self, source: &Source) -> &mut Stock {
        &mut self.0[source.id.0]
    }
}

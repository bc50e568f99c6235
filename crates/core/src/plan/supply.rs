//! What each source has to give in this round, and what has been promised from it.

use std::ops::{Index, IndexMut};

use super::budget::{self, Allowance};
use super::node::report::{NodeReport, Request};
use super::snapshot::Snapshot;
use crate::config::{NodeSet, Source};
use crate::model::ledger::{Cause, Cooldown, PoolRecord, PoolRecords, SourceRecord, SourceRecords, VmStage};
use crate::model::{Power, Time};

pub struct Supply {
    /// One for each source.
    stocks: Vec<Stock>,
    /// For each node set, its waiting nodes that have no promise yet. They come before borrowers.
    reserved: Vec<u32>,
}

#[derive(Default)]
pub struct Stock {
    /// The ids of the VMs that are ready and have no node, the longest ready last.
    pub ready: Vec<String>,
    /// The ids of the VMs that have no node and are not known to be ready.
    pub booting: Vec<String>,
    /// VMs that have a node, of the source's own node set or of another.
    pub serving: u32,
    /// Dropped nodes that have one of its VMs.
    pub dropped: u32,
    /// VMs promised to waiting nodes: first the ready ones, then the booting ones, then those to be bought.
    pub promised: u32,
    /// VMs wanted beyond the promises, so that a large job need not wait for the slowest.
    pub extra: u32,
    pub cooldown: Option<Cooldown>,
    /// The VMs that Batch has been asked for, and has yet to show.
    pub ordered: u32,
    /// Batch is looking for VMs for it.
    pub is_allocating: bool,
    /// Its Batch pool could not take a resize now.
    pub is_busy: bool,
    pub has_vms_to_remove: bool,
    pub keeps_evicting: bool,
    /// Good only for comparing it with its node set's other sources.
    pub price: f64,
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
            dropped: count(serving().filter_map(|(_, vm)| vm.name.as_deref()).filter(is_dropped)),
            // While a pool is being marked, the resize that follows is as good as sent.
            ordered: pool.operation.as_ref().map_or(0, |it| match it.targets[source.priority] {
                0 => it.adds[source.priority],
                target => it.adds[source.priority].min(target.saturating_sub(count(vms()))),
            }),
            is_busy: pool.operation.is_some()
                || pool.error.is_some()
                || seen.pool_of(source).state.is_some_and(|state| !state.steady),
            has_vms_to_remove: pool.vms.values().any(|vm| vm.stage.is_retired() && vm.kept_until.is_none()),
            keeps_evicting: record.and_then(|it| it.evictions.as_ref()).is_some_and(|it| it.is_avoided),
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

    /// It buys nothing for now. A source that is only slow still does.
    pub fn is_closed(&self) -> bool {
        self.cooldown.as_ref().is_some_and(|cooldown| cooldown.cause != Cause::Slow)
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
        let stocks = seen.config.sources().map(|source| stock(source).unwrap_or_default()).collect();
        let mut supply = Supply { stocks, reserved: vec![0; seen.config.node_sets.len()] };
        for set in seen.config.node_sets.iter().filter(|set| set.sources.len() > 1) {
            let known = |source| budget::price_of(&seen.observed.spending, source);
            let all_are_known = set.sources.iter().all(|source| known(source).is_some());
            for source in &set.sources {
                supply[source].price = known(source)
                    .filter(|_| all_are_known)
                    .unwrap_or_else(|| seen.lenders.rough_price(source));
            }
        }
        nodes.requests.iter().for_each(|request| supply.reserve(request));
        nodes.allocated.iter().for_each(|set| supply.reserved[set.id.0] += 1);
        supply
    }

    /// Keeps room for a node at its own sources until its turn comes.
    pub fn reserve(&mut self, request: &Request) {
        self.reserved[request.set.id.0] += u32::from(request.claims_own_source);
    }

    pub fn unreserve(&mut self, request: &Request) {
        self.reserved[request.set.id.0] -= u32::from(request.claims_own_source);
    }

    /// What the budget leaves for `source` beyond the VMs that nodes have or are promised.
    pub fn allowance(&self, seen: &Snapshot, source: &Source) -> Option<Allowance> {
        budget::allowance(seen.config, &seen.observed.spending, source, |source| self[source].committed())
    }

    pub fn reserved(&self, set: &NodeSet) -> u32 {
        self.reserved[set.id.0]
    }

    /// The sum of some count over the node set's sources.
    pub fn total(&self, set: &NodeSet, count: impl Fn(&Stock) -> u32) -> u32 {
        set.sources.iter().map(|source| count(&self[source])).sum()
    }

    /// How many more VMs the node set's sources may give together to nodes other than its own waiting ones.
    pub fn room(&self, set: &NodeSet) -> u32 {
        set.max_nodes.saturating_sub(self.total(set, Stock::committed) + self.reserved(set))
    }

    /// The same for one of them.
    pub fn room_in(&self, seen: &Snapshot, source: &Source) -> u32 {
        self.room(&seen.config[source.owner]).min(source.max_vms.saturating_sub(self[source].committed()))
    }

    /// The source that a tightly coupled node set uses in place of this one. Slurm may give a job any of the set's
    /// nodes, so all that are up must be in one Batch pool.
    pub fn used_instead<'a>(&self, seen: &Snapshot<'a>, source: &Source) -> Option<&'a Source> {
        let set = &seen.config[source.owner];
        if set.sources.len() == 1 || !seen.lenders.is_coupled(set) {
            return None;
        }
        let others = || set.sources.iter().filter(|other| other.key != source.key);
        // After a ledger is lost or restored, a node may be up on a VM of a Batch pool that has not been listed yet.
        let has_unknown_vm = || {
            let up = set
                .node_names()
                .filter(|name| seen.slurm.nodes.get(name).is_some_and(|it| it.power == Power::On));
            count(up) > self.total(set, |stock| stock.serving)
        };
        let unlisted =
            || others().find(|other| seen.pool_of(other).listing.is_none()).filter(|_| has_unknown_vm());
        others().find(|other| self[*other].committed() > 0).or_else(unlisted)
    }
}

impl Index<&Source> for Supply {
    type Output = Stock;

    fn index(&self, source: &Source) -> &Stock {
        &self.stocks[source.id.0]
    }
}

impl IndexMut<&Source> for Supply {
    fn index_mut(&mut self, source: &Source) -> &mut Stock {
        &mut self.stocks[source.id.0]
    }
}

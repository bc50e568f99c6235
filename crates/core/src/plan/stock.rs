//! What each set has to give in this round, and what has been promised from it.

use super::budget::{self, Allowance};
use super::names::Names;
use super::round::{Round, VmAt};
use crate::model::ledger::Stage;

#[derive(Default)]
pub(super) struct Stock {
    /// Unnamed and ready, the longest ready last.
    pub ready: Vec<VmAt>,
    /// Unnamed, and not known to be ready.
    pub booting: Vec<VmAt>,
    /// VMs that have a name, the set's own or another's.
    pub serving: u32,
    /// VMs promised to waiting names: first the ready ones, then the booting ones, then those to be bought.
    pub promised: u32,
    /// The set's own waiting names that have no promise yet. They come before borrowers.
    pub reserved: u32,
    /// VMs wanted beyond the promises, so that a large job need not wait for the slowest.
    pub extra: u32,
}

impl Stock {
    pub fn spares(&self) -> u32 {
        count(&self.ready) + count(&self.booting)
    }

    pub fn committed(&self) -> u32 {
        self.serving + self.promised
    }
}

pub(super) fn count<T>(items: &[T]) -> u32 {
    u32::try_from(items.len()).unwrap_or(u32::MAX)
}

impl Round<'_> {
    /// One stock for each set.
    pub(super) fn count_stock(&self, names: &Names) -> Vec<Stock> {
        let mut stocks: Vec<Stock> = (0..self.config.node_sets.len()).map(|set| self.stock_of(set)).collect();
        let waiting = names.requests.iter().filter(|request| !request.name.node.dynamic_cloud);
        for set in waiting.map(|request| request.set).chain(names.imminent.iter().copied()) {
            stocks[set].reserved += 1;
        }
        stocks
    }

    fn stock_of(&self, set: usize) -> Stock {
        let pool = &self.config.node_sets[set];
        let mut stock = Stock::default();
        let Some(record) = self.ledger.pools.get(&pool.source.key) else { return stock };
        let usable = self.refusal(&pool.source.key).is_none() && self.observed.store_error.is_none();
        let fresh = self.fresh_view(&pool.source.key).is_some();
        let mut spares = Vec::new();
        for (id, vm) in record.vms.iter().filter(|(_, vm)| vm.priority == pool.source.priority) {
            stock.serving += u32::from(vm.stage.serves_a_name());
            if vm.stage.is_spare() && usable {
                spares.push((id, vm));
            }
        }
        spares.sort_by_key(|(_, vm)| std::cmp::Reverse(vm.since));
        for (id, vm) in spares {
            let ready = vm.stage == Stage::Ready && vm.missing.is_none() && fresh;
            let shelf = if ready { &mut stock.ready } else { &mut stock.booting };
            shelf.push(VmAt { pool: pool.source.key.clone(), id: id.clone() });
        }
        stock
    }

    /// What the budget leaves for `set` beyond the VMs that names have or are promised.
    pub(super) fn allowance(&self, set: usize, stocks: &[Stock]) -> Option<Allowance> {
        budget::allowance(self.config, &self.observed.spending, set, |set| stocks[set].committed())
    }

    /// How many more VMs `max_nodes` lets the set give to names other than its own waiting ones.
    pub(super) fn room(&self, set: usize, stocks: &[Stock]) -> u32 {
        self.config.node_sets[set].max_nodes.saturating_sub(stocks[set].committed() + stocks[set].reserved)
    }
}

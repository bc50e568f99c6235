//! How many VMs each set lacks, or has too many.

use super::budget;
use super::reasons;
use super::round::{Round, VmAt};
use super::stock::Stock;
use crate::model::ledger::Cause;

#[derive(Default)]
pub(super) struct Demand {
    pub missing: u32,
    /// Unnamed VMs that nobody wants, the least useful first.
    pub surplus: Vec<VmAt>,
}

impl Round<'_> {
    /// One demand for each set.
    pub(super) fn weigh_demand(&mut self, stocks: Vec<Stock>) -> Vec<Demand> {
        // Jobs come first in the budget; warm and extra VMs get what is left.
        let mut kept: Vec<u32> = stocks.iter().map(Stock::committed).collect();
        let mut demands = Vec::new();
        for (set, stock) in stocks.into_iter().enumerate() {
            let pool = &self.config.node_sets[set];
            let allowance = budget::allowance(self.config, &self.observed.spending, set, |set| kept[set]);
            let optional = (pool.warm.saturating_add(stock.extra))
                .min(pool.max_nodes.saturating_sub(stock.committed()))
                .min(allowance.map_or(u32::MAX, |allowance| allowance.vms));
            kept[set] += optional;

            let (wanted, spares) = (stock.promised + optional, stock.spares());
            let missing = if self.cooldown(set).is_some() { 0 } else { wanted.saturating_sub(spares) };
            // Slurm is about to ask for more, and a VM that exists is the quickest to give.
            let surplus = spares.saturating_sub(wanted + stock.reserved) as usize;
            let surplus = stock.booting.into_iter().chain(stock.ready).take(surplus).collect();
            self.time_want(set, missing);
            demands.push(Demand { missing, surplus });
        }
        demands
    }

    /// Gives up on a set whose pool cannot even be asked: it is unreachable, or busy with something else.
    fn time_want(&mut self, set: usize, missing: u32) {
        let (pool, now) = (&self.config.node_sets[set], self.now);
        let record = self.ledger.pools.get(&pool.source.key);
        let error = record.and_then(|record| record.error.clone());
        let allocating = self.fresh_view(&pool.source.key).is_some_and(|view| {
            view.state.as_ref().is_some_and(|state| !state.steady)
                && record.and_then(|record| record.operation.as_ref()).is_some_and(|operation| {
                    operation.adds != Default::default()
                        && now.since(operation.at) <= pool.source.allocation_timeout
                })
        });
        let since = &mut self.set_record(set).wanting_since;
        if missing == 0 || allocating {
            *since = None;
        } else if now.since(*since.get_or_insert(now)) > pool.source.allocation_timeout {
            let limit = reasons::span(pool.source.allocation_timeout);
            let answers = self.fresh_view(&pool.source.key).is_some();
            let cause = if answers { Cause::Capacity } else { Cause::Access };
            let detail = if answers { "the pool stayed busy" } else { "Batch did not answer" };
            let reason =
                format!("no VM could be asked for within {limit}: {}", error.as_deref().unwrap_or(detail));
            self.cool_down(set, cause, &reason);
        }
    }
}

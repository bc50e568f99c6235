//! What each pool has cost this month, kept up to date by following the history.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::fleet::Fleet;
use crate::history::{Cursor, History};
use crate::prices::PriceBook;
use azbatch_core::config::Config;
use azbatch_core::model::Time;
use azbatch_core::model::ledger::Ledger;

#[derive(Default)]
pub struct Meter {
    fleet: Fleet,
    cursor: Cursor,
}

impl Meter {
    pub fn new() -> Meter {
        Meter::default()
    }

    /// Reads what has happened since the last call. If the history cannot be read, the VMs in the
    /// ledger are still counted before the error is returned.
    pub fn advance(&mut self, config: &Config, ledger: &Ledger, now: Time) -> Result<()> {
        let (history, mut cursor) = (History::new(&config.state_dir), self.cursor);
        let read = self.advance_with(config, ledger, now, |fleet| {
            history.read_without_runs(&mut cursor, |line| fleet.skim(line))
        });
        self.cursor = cursor;
        read
    }

    /// Like [`Meter::advance`], with `read` to give the fleet the new events.
    pub fn advance_with(
        &mut self,
        config: &Config,
        ledger: &Ledger,
        now: Time,
        read: impl FnOnce(&mut Fleet) -> Result<()>,
    ) -> Result<()> {
        self.fleet.advance(now.start_of_month());
        let read = read(&mut self.fleet);
        self.fleet.catch_up(config, ledger, now);
        read
    }

    /// What each node set has cost, by name. This includes those that are no longer in the config.
    pub fn this_month(&self, config: &Config, book: &PriceBook) -> BTreeMap<String, Spent> {
        let rates = self.fleet.rates(config, book);
        let mut by_product = vec![Spent::default(); rates.len()];
        for (product, start, end) in self.fleet.billed_spans() {
            match rates[product].cost(start, end) {
                Some(cost) => by_product[product].known += cost,
                None => by_product[product].incomplete = true,
            }
        }
        let mut by_pool = BTreeMap::<_, Spent>::new();
        for (product, spent) in self.fleet.products().iter().zip(by_product) {
            let pool = by_pool.entry(product.pool.clone()).or_default();
            pool.known += spent.known;
            pool.incomplete |= spent.incomplete;
        }
        by_pool
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spent {
    /// The cost of the VMs that have a price.
    pub known: f64,
    /// Some VMs had no price.
    pub incomplete: bool,
}

impl Spent {
    pub fn exact(self) -> Option<f64> {
        (!self.incomplete).then_some(self.known)
    }
}

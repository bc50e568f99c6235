//! What each pool has cost this month, kept up to date by following the history.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::fleet::Fleet;
use crate::history::{Cursor, History};
use crate::prices::PriceBook;
use azbatch_core::config::Config;
use azbatch_core::model::Time;
use azbatch_core::model::ledger::Ledger;

pub struct Meter {
    fleet: Fleet,
    cursor: Cursor,
}

impl Meter {
    pub fn new() -> Meter {
        Meter { fleet: Fleet::new(Time(0)), cursor: Cursor::default() }
    }

    /// Reads what has happened since the last call. The ledger's VMs count even after an error.
    pub fn advance(&mut self, config: &Config, ledger: &Ledger, now: Time) -> Result<()> {
        self.fleet.advance(now.start_of_month());
        let read = History::new(&config.state_dir).read_from(&mut self.cursor, |line| self.fleet.skim(line));
        self.fleet.catch_up(config, ledger, now);
        read
    }

    /// By `[pools.*]` table, those that have left the config too.
    pub fn this_month(&self, config: &Config, book: &PriceBook) -> BTreeMap<String, Spent> {
        self.fleet.cost_by_pool(config, book)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spent {
    pub known: f64,
    /// Some VMs had no price.
    pub incomplete: bool,
}

impl Spent {
    pub fn exact(self) -> Option<f64> {
        (!self.incomplete).then_some(self.known)
    }
}

//! The rule by which overhead is charged to jobs, for `cost --spread` and for accounts' budgets.
//!
//! A VM's overhead on one day goes to the jobs that it ran on that day. If it ran none, the job that it
//! was bought for pays, if that was cancelled. The rest goes to the jobs of its pool in that month, and failing that to
//! all jobs of the month. Nothing crosses the end of a month.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::amount::Amount;

/// What payers have been charged, and the overhead that nobody has been charged yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pot {
    pub charged: BTreeMap<u32, Amount>,
    pub left: Amount,
}

impl Pot {
    pub fn add(&mut self, payer: Option<u32>, amount: Amount) {
        *payer.map_or(&mut self.left, |payer| self.charged.entry(payer).or_default()) += amount;
    }

    pub fn merge(&mut self, other: &Pot) {
        other.charged.iter().for_each(|(&payer, &amount)| self.add(Some(payer), amount));
        self.left += other.left;
    }

    /// Divides the overhead among the payers, if there are any, in proportion to their VM time.
    pub fn spread(mut self) -> Pot {
        let hours: f64 = self.charged.values().map(|amount| amount.hours).sum();
        if hours > 0.0 {
            let left = std::mem::take(&mut self.left);
            self.charged.values_mut().for_each(|amount| *amount += left * (amount.hours / hours));
        }
        self
    }

    /// Settles one day of one VM.
    pub fn spread_or_charge(mut self, orderer: impl FnOnce() -> Option<u32>) -> Pot {
        if self.charged.is_empty() {
            let left = std::mem::take(&mut self.left);
            self.add(orderer(), left);
        }
        self.spread()
    }

    pub fn total(&self) -> Amount {
        self.charged.values().copied().chain([self.left]).sum()
    }
}

/// Settles a month, given a pot for each pool that holds the spread days of its VMs.
pub fn month(pools: impl IntoIterator<Item = Pot>) -> Pot {
    let mut pools = pools.into_iter().map(Pot::spread);
    let mut month = pools.next().unwrap_or_default();
    pools.for_each(|pool| month.merge(&pool));
    month.spread()
}

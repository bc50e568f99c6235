//! What the planner must know to keep a budget.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spending {
    /// By source, the price of one VM for an hour. An unknown price is absent.
    pub prices: BTreeMap<String, f64>,
    /// The sources whose first price look-up is still under way.
    pub awaited: BTreeSet<String>,
    /// What VMs have cost in this calendar month (UTC), also those of sources that have left the config.
    pub this_month: BTreeMap<String, f64>,
    /// One for each account with a budget. One whose spending could not be worked out is absent.
    pub accounts: BTreeMap<String, AccountSpending>,
}

/// What an account and its sub-accounts have been charged, with their share of boot, idle and failed time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AccountSpending {
    pub this_month: f64,
    /// Since its budget's `from`.
    pub total: f64,
    /// All accounts below it, at any depth, in lower case.
    pub sub_accounts: BTreeSet<String>,
}

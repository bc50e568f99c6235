//! What the planner must know to keep a budget.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spending {
    /// The price of one VM for an hour, by `[pools.*]` table. An unknown price is absent.
    pub prices: BTreeMap<String, f64>,
    /// The tables whose first price look-up is still under way.
    pub awaited: BTreeSet<String>,
    /// What each table's VMs have cost in this calendar month (UTC), tables that left the config too.
    pub this_month: BTreeMap<String, f64>,
}

//! What the planner must know to keep a budget. Each entry is under the name of a source.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spending {
    /// The price of one VM for an hour. An unknown price is absent.
    pub prices: BTreeMap<String, f64>,
    /// The sources whose first price look-up is still under way.
    pub awaited: BTreeSet<String>,
    /// What VMs have cost in this calendar month (UTC), also those of sources that have left the config.
    pub this_month: BTreeMap<String, f64>,
}

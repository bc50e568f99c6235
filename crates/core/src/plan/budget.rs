//! How many more VMs the caps allow.

use crate::config::{Budget, Config};
use crate::model::Spending;

/// Lets a cap of exactly three VMs' price buy three, whatever rounding does.
const SLACK: f64 = 1e-9;

pub(super) struct Allowance {
    pub vms: u32,
    /// The cap that allows no more.
    pub reason: String,
    /// What exists already is at the month's cap, or over the hour's.
    pub overspent: bool,
    pub month_is_spent: bool,
}

fn is_capped(config: &Config, set: usize) -> bool {
    config.node_sets[set].budget != Budget::default() || config.budget != Budget::default()
}

/// The set is capped and its price is still being looked up: it buys nothing, but fails nothing either.
pub(super) fn awaits_price(config: &Config, spending: &Spending, set: usize) -> bool {
    is_capped(config, set) && spending.awaited.contains(&config.node_sets[set].name)
}

/// What the tightest cap leaves for `set`, while each set has `vms(set)` VMs. None if nothing caps it.
pub(super) fn allowance(
    config: &Config,
    spending: &Spending,
    set: usize,
    vms: impl Fn(usize) -> u32,
) -> Option<Allowance> {
    let pool = &config.node_sets[set];
    if !is_capped(config, set) || awaits_price(config, spending, set) {
        return None;
    }
    let price_of = |set: usize| {
        config.node_sets[set]
            .source
            .price
            .or_else(|| spending.prices.get(&config.node_sets[set].name).copied())
    };
    let Some(price) = price_of(set) else {
        let reason = format!("pool {0} has a budget but no known price; set price in pools.{0}", pool.name);
        return Some(Allowance { vms: 0, reason, overspent: false, month_is_spent: false });
    };
    let hourly = |set: usize| price_of(set).unwrap_or(0.0) * f64::from(vms(set));
    let own = within(
        &format!("pool {}'s", pool.name),
        pool.budget,
        price,
        hourly(set),
        spending.this_month.get(&pool.name).copied().unwrap_or(0.0),
    );
    let cluster = within(
        "the cluster's",
        config.budget,
        price,
        (0..config.node_sets.len()).map(hourly).sum(),
        spending.this_month.values().sum(),
    );
    own.into_iter()
        .chain(cluster)
        .min_by_key(|allowance| (!allowance.month_is_spent, !allowance.overspent, allowance.vms))
}

fn within(whose: &str, budget: Budget, price: f64, hourly: f64, this_month: f64) -> Option<Allowance> {
    if let Some(cap) = budget.per_month.filter(|cap| this_month >= *cap) {
        return Some(Allowance {
            vms: 0,
            reason: format!("{whose} budget of {cap} a month is spent"),
            overspent: true,
            month_is_spent: true,
        });
    }
    let cap = budget.per_hour?;
    let left = cap - hourly + SLACK;
    // The cast saturates: below zero gives none, and a price of zero gives all.
    let vms = (left / price) as u32;
    Some(Allowance {
        vms,
        reason: format!("{whose} budget of {cap} an hour is reached"),
        overspent: left < 0.0,
        month_is_spent: false,
    })
}

//! How many more VMs the budgets allow.

use std::collections::BTreeMap;

use crate::config::{Budget, Config, Source};
use crate::model::Spending;
use crate::model::reasons::Cap;

/// Lets a cap of exactly three VMs' price buy three, whatever rounding does.
const SLACK: f64 = 1e-9;

pub struct Allowance {
    pub vms: u32,
    /// The cap that allows no more.
    pub cap: Cap,
    /// What exists already is at the month's cap, or over the hour's.
    pub overspent: bool,
}

impl Allowance {
    pub fn month_is_spent(&self) -> bool {
        matches!(self.cap, Cap::Monthly { .. })
    }
}

pub fn is_capped(config: &Config, source: &Source) -> bool {
    config[source.owner].budget != Budget::default() || config.budget != Budget::default()
}

/// The source is capped and its price is still being looked up. It then buys nothing, but fails nothing either.
pub fn awaits_price(config: &Config, spending: &Spending, source: &Source) -> bool {
    is_capped(config, source) && spending.awaited.contains(&source.name)
}

pub fn price_of(spending: &Spending, source: &Source) -> Option<f64> {
    source.price.or_else(|| spending.prices.get(&source.name).copied())
}

/// What so many VMs of each source cost in an hour.
pub fn cost_of(config: &Config, spending: &Spending, vms: &BTreeMap<String, u32>) -> f64 {
    config.sources().filter_map(|it| Some(price_of(spending, it)? * f64::from(*vms.get(&it.name)?))).sum()
}

/// What the cluster's hourly cap leaves, while each source has `vms(source)` VMs.
pub fn left_of_the_hour(config: &Config, spending: &Spending, vms: impl Fn(&Source) -> u32) -> Option<f64> {
    let hourly = config.sources().filter_map(|it| Some(price_of(spending, it)? * f64::from(vms(it))));
    config.budget.per_hour.map(|limit| limit - hourly.sum::<f64>() + SLACK)
}

/// What the tightest cap leaves for `source`, while each source has `vms(source)` VMs. None if nothing caps it.
pub fn allowance(
    config: &Config,
    spending: &Spending,
    source: &Source,
    vms: impl Fn(&Source) -> u32,
) -> Option<Allowance> {
    if !is_capped(config, source) || awaits_price(config, spending, source) {
        return None;
    }
    let price_of = |source: &Source| price_of(spending, source);
    let Some(price) = price_of(source) else {
        return Some(Allowance {
            vms: 0,
            cap: Cap::NoPrice { source: source.name.clone() },
            overspent: false,
        });
    };
    let within = |node_set: Option<String>, budget: Budget, hourly: f64, this_month: f64| {
        if let Some(limit) = budget.per_month.filter(|limit| this_month >= *limit) {
            return Some(Allowance { vms: 0, cap: Cap::Monthly { node_set, limit }, overspent: true });
        }
        let limit = budget.per_hour?;
        let left = limit - hourly + SLACK;
        // The cast saturates: below zero gives none, and a price of zero gives all.
        Some(Allowance {
            vms: (left / price) as u32,
            cap: Cap::Hourly { node_set, limit },
            overspent: left < 0.0,
        })
    };
    let hourly = |source: &Source| price_of(source).unwrap_or(0.0) * f64::from(vms(source));
    let set = &config[source.owner];
    let spent = set.sources.iter().filter_map(|source| spending.this_month.get(&source.name)).sum();
    let own = within(Some(set.name.clone()), set.budget, set.sources.iter().map(hourly).sum(), spent);
    let clusters =
        within(None, config.budget, config.sources().map(hourly).sum(), spending.this_month.values().sum());
    own.into_iter().chain(clusters).min_by_key(|it| (!it.month_is_spent(), !it.overspent, it.vms))
}

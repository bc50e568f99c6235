//! How many more VMs the budgets allow.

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

fn is_capped(config: &Config, source: &Source) -> bool {
    config[source.owner].budget != Budget::default() || config.budget != Budget::default()
}

/// The source is capped and its price is still being looked up. It then buys nothing, but fails nothing either.
pub fn awaits_price(config: &Config, spending: &Spending, source: &Source) -> bool {
    is_capped(config, source) && spending.awaited.contains(&source.name)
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
    let price_of = |source: &Source| source.price.or_else(|| spending.prices.get(&source.name).copied());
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
    let (set, spent) = (&config[source.owner], spending.this_month.get(&source.name).copied().unwrap_or(0.0));
    let own = within(Some(set.name.clone()), set.budget, hourly(source), spent);
    let clusters =
        within(None, config.budget, config.sources().map(hourly).sum(), spending.this_month.values().sum());
    own.into_iter().chain(clusters).min_by_key(|it| (!it.month_is_spent(), !it.overspent, it.vms))
}

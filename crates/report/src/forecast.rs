//! What a month will cost at the present rate, and when a budget will be spent.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::display::{Stamp, money};
use azbatch_core::config::Config;
use azbatch_core::model::Time;
use azbatch_state::account_tree::AccountTree;
use azbatch_state::amount::Amount;
use azbatch_state::prices::PriceBook;
use azbatch_state::reading::Reading;

/// No date is given for a budget that lasts longer than a century.
const HORIZON_HOURS: f64 = 100.0 * 365.0 * 24.0;

/// The month of the cluster, a pool or an account. An amount is `None` if none of its time has a price.
#[derive(Debug, Default, Serialize)]
pub struct Month {
    pub cost_this_month: Option<f64>,
    /// What `cost_this_month` leaves out.
    pub unpriced_vm_hours: f64,
    pub budget_per_month: Option<f64>,
    /// The average of the recent days.
    pub recent_cost_per_hour: Option<f64>,
    pub forecast_this_month: Option<f64>,
    /// `None` if the budget lasts the month, and now if it is spent.
    pub month_runs_out_at: Option<Stamp>,
}

#[derive(Debug, Serialize)]
pub struct AccountStatus {
    pub name: String,
    #[serde(flatten)]
    pub month: Month,
    pub cost_total: f64,
    pub budget_total: Option<f64>,
    pub total_from: Option<Stamp>,
    pub total_runs_out_at: Option<Stamp>,
    pub sub_accounts: Vec<String>,
}

impl Month {
    /// `recent` was spent in `hours`.
    pub fn new(spent: Amount, (recent, hours): (Amount, f64), budget: Option<f64>, now: Time) -> Month {
        let rate = recent.at_least().map(|cost| if hours > 0.0 { cost / hours } else { 0.0 });
        let end = now.end_of_month();
        Month {
            cost_this_month: spent.at_least(),
            unpriced_vm_hours: spent.unpriced_hours,
            budget_per_month: budget,
            recent_cost_per_hour: rate,
            forecast_this_month: rate.map(|rate| spent.known_cost + rate * now.hours_until(end)),
            month_runs_out_at: runs_out(spent.known_cost, budget, rate, now).filter(|at| at.0 < end),
        }
    }

    /// What follows from the present rate, if anything is being spent or has been.
    pub fn outlook(&self, currency: &str, now: Time) -> Option<String> {
        let rate = self.recent_cost_per_hour.filter(|&rate| rate > 0.0);
        let month = rate.map(|_| {
            format!(
                "{} {currency} this month at the recent {} an hour",
                money(self.forecast_this_month),
                money(rate)
            )
        });
        let budget = self.month_runs_out_at.map(|at| match at.0 > now {
            true => format!("the budget runs out {}", when(at, now)),
            false => "the budget is spent".to_owned(),
        });
        month.into_iter().chain(budget).reduce(|month, budget| format!("{month}; {budget}"))
    }
}

fn runs_out(spent: f64, budget: Option<f64>, rate: Option<f64>, from: Time) -> Option<Stamp> {
    let left = budget? - spent;
    let hours = if left > 0.0 { left / rate? } else { 0.0 };
    let span = Duration::try_from_secs_f64(hours * 3600.0).ok().filter(|_| hours < HORIZON_HOURS)?;
    Some(Stamp(from + span))
}

pub fn when(at: Stamp, now: Time) -> String {
    if at.0 > now { at.local(&jiff::tz::TimeZone::UTC, "%Y-%m-%d %H:%M UTC") } else { "spent".into() }
}

/// One for each account with a budget.
pub fn accounts(
    config: &Config,
    reading: &Reading,
    book: &PriceBook,
    tree: &AccountTree,
    now: Time,
) -> Vec<AccountStatus> {
    if config.account_budgets.is_empty() {
        return Vec::new();
    }
    let (since, hours) = reading.recently();
    let [this_month, recent] =
        [now.start_of_month(), since].map(|since| reading.by_account(book, tree, since));
    let budgeted: BTreeMap<_, _> = reading.budgeted(config, book, tree);
    let accounts =
        budgeted.into_iter().zip(config.account_budgets.values()).map(|((name, spent), budget)| {
            let [this_month, recent] =
                [&this_month, &recent].map(|all| all.get(&name).copied().unwrap_or_default());
            let month = Month::new(this_month, (recent, hours), budget.per_month, now);
            AccountStatus {
                name,
                cost_total: spent.total,
                budget_total: budget.total,
                total_from: Some(Stamp(budget.from)).filter(|from| from.0 > Time(0)),
                total_runs_out_at: runs_out(
                    spent.total,
                    budget.total,
                    month.recent_cost_per_hour,
                    now.max(budget.from),
                ),
                month,
                sub_accounts: Vec::from_iter(spent.sub_accounts),
            }
        });
    accounts.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use azbatch_core::model::DAY;

    #[test]
    fn a_month_is_forecast_at_the_recent_rate_with_the_day_on_which_its_budget_is_spent() {
        let cost = |known_cost| Amount { hours: 1.0, known_cost, unpriced_hours: 0.0 };
        let now = Time(0) + DAY * 21;
        let outlook =
            |recent, budget| Month::new(cost(100.0), (cost(recent), 10.0), budget, now).outlook("USD", now);
        let month = "580.00 USD this month at the recent 2.00 an hour";
        assert_eq!(outlook(20.0, Some(600.0)).unwrap(), month);
        assert_eq!(
            outlook(20.0, Some(151.0)).unwrap(),
            format!("{month}; the budget runs out 1970-01-23 01:30 UTC")
        );
        assert_eq!(outlook(0.0, Some(100.0)).unwrap(), "the budget is spent");
        assert_eq!(outlook(0.0, Some(101.0)), None);
    }
}

//! A status as people read it: its tables, and the sentences below them.

use std::io::{self, Write};
use std::time::Duration;

use super::display::money;
use super::forecast::{self, AccountStatus, Month};
use super::narrate::printable;
use super::status::{Bill, Cooldown, PoolStatus, Reconciler, Status};
use super::table::{self, Column};
use azbatch_core::model::{Time, span};

/// How long the table goes on showing an error that has passed.
const ERRORS_ARE_SHOWN: Duration = Duration::from_secs(24 * 3600);

impl Status {
    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        use Column::{Number, Text};
        let labels = ["POOL", "SIZE", "PRIORITY"].map(Text);
        let numbers = ["WANTED", "BOOTING", "READY", "BUSY", "WARM", "LEAVING", "COST/H"].map(Number);
        let pools = || self.pools.iter().flat_map(PoolStatus::with_sources);
        let rows = pools().map(|pool| {
            let size = pool.vm_size.as_deref().unwrap_or("-");
            let mut row = vec![pool.name.clone(), size.to_owned(), pool.priority_in_words()];
            row.push(format!("{}/{}", pool.wanted, pool.max_nodes));
            row.extend(pool.vms.by_state().map(|(_, count)| count.to_string()));
            row.push(money(pool.bill.cost_per_hour));
            row
        });
        table::write(out, &[&labels[..], &numbers].concat(), rows)?;
        writeln!(out)?;
        self.write_accounts(out)?;
        for pool in pools() {
            for note in self.notes(pool) {
                writeln!(out, "{}: {}", pool.name, printable(&note))?;
            }
        }
        if !self.apply_due.is_empty() {
            writeln!(out, "`slurm-azbatch apply` is due: {}", printable(&self.apply_due.join("; ")))?;
        }
        writeln!(out, "Cost: {}", self.bill.in_words(&self.currency))?;
        if let Some(outlook) = self.bill.month.outlook(&self.currency, self.at.0) {
            writeln!(out, "Forecast: {outlook}")?;
        }
        writeln!(out, "Reconciler: {}", self.reconciler.in_words(self.at.0))?;
        match &self.slurm_error {
            Some(error) => {
                writeln!(out, "Slurm's nodes cannot be read, so the counts may be old: {}", printable(error))
            }
            None => Ok(()),
        }
    }

    fn write_accounts(&self, out: &mut dyn Write) -> io::Result<()> {
        use Column::{Number, Text};
        if self.accounts.is_empty() {
            return Ok(());
        }
        let rows = self.accounts.iter().map(
            |AccountStatus { name, month, cost_total, budget_total, total_runs_out_at, .. }| {
                let limit = |budget: Option<f64>| budget.map_or("-".into(), |_| money(budget));
                let runs_out = month.month_runs_out_at.iter().chain(total_runs_out_at).min_by_key(|at| at.0);
                let is_partial = month.cost_this_month.is_some() && month.unpriced_vm_hours > 0.0;
                [
                    name.clone(),
                    money(month.cost_this_month) + if is_partial { "+" } else { "" },
                    limit(month.budget_per_month),
                    money(month.forecast_this_month),
                    money(Some(*cost_total)),
                    limit(*budget_total),
                    runs_out.map_or("-".into(), |&at| forecast::when(at, self.at.0)),
                ]
            },
        );
        let numbers = ["THIS MONTH", "BUDGET", "FORECAST", "TOTAL", "BUDGET"].map(Number);
        table::write(out, &[&[Text("ACCOUNT")], &numbers[..], &[Text("RUNS OUT")]].concat(), rows)?;
        writeln!(out)
    }

    fn notes(&self, pool: &PoolStatus) -> Vec<String> {
        let mut notes = pool.chores.notes(self.at.0);
        if !pool.configured {
            notes.push(format!(
                "this Batch pool has left the config as a source of {} VMs, so it is being emptied",
                pool.priority_in_words()
            ));
        }
        if let Some(Cooldown { until, reason }) = &pool.cooldown {
            notes.push(format!("cooling down for another {}: {reason}", span(until.0.since(self.at.0))));
        }
        if let Some(until) = pool.avoided_until {
            notes.push(format!(
                "it keeps evicting, so other sources go first for another {}",
                span(until.0.since(self.at.0))
            ));
        }
        let told = pool.cooldown.as_ref().map(|cooldown| &cooldown.reason);
        if let Some(error) = pool.last_error.as_ref().filter(|&error| Some(error) != told) {
            match pool.last_error_at.map(|at| self.at.0.since(at.0)) {
                _ if pool.error.is_some() => notes.push(format!("error: {error}")),
                Some(age) if age < ERRORS_ARE_SHOWN => {
                    notes.push(format!("last error, {} ago: {error}", span(age)))
                }
                _ => {}
            }
        }
        notes.extend(pool.capped.iter().map(|reason| format!("buys nothing: {reason}")));
        if pool.outdated > 0 {
            notes.push(format!("{} outdated VM(s), which go as they come free", pool.outdated));
        }
        notes.extend(pool.out_of_service.iter().map(ToString::to_string));
        if pool.bill.budget_per_hour.or(pool.bill.month.budget_per_month).is_some() {
            notes.push(pool.bill.in_words(&self.currency));
            notes.extend(
                pool.bill.month.outlook(&self.currency, self.at.0).map(|it| format!("forecast {it}")),
            );
        }
        notes
    }
}

impl PoolStatus {
    pub(crate) fn priority_in_words(&self) -> String {
        self.priority.map_or("mixed".to_owned(), |priority| priority.to_string())
    }
}

impl Bill {
    fn in_words(&self, currency: &str) -> String {
        let part = |cost: Option<f64>, is_partial: bool, cap: Option<f64>, period| {
            let least = if is_partial { "at least " } else { "" };
            let cost =
                cost.map_or("an unknown amount".into(), |_| format!("{least}{} {currency}", money(cost)));
            let cap = cap.map(|_| format!(" (budget {})", money(cap))).unwrap_or_default();
            format!("{cost} {period}{cap}")
        };
        let Month { cost_this_month, unpriced_vm_hours: unpriced, budget_per_month, .. } = self.month;
        let hour = part(self.cost_per_hour, self.unpriced_vms > 0, self.budget_per_hour, "an hour");
        let flag = if unpriced > 0.0 {
            format!("; {} VM hours have no price", money(Some(unpriced)))
        } else {
            String::new()
        };
        format!("{hour}, {}{flag}", part(cost_this_month, unpriced > 0.0, budget_per_month, "this month"))
    }
}

impl Reconciler {
    fn in_words(&self, now: Time) -> String {
        match (self.running, self.needed, self.last_round) {
            (true, _, Some(last)) => format!("running, last round {} ago", span(now.since(last.0))),
            (true, _, None) => "starting".into(),
            (false, true, _) => "NOT RUNNING, with work to do; start slurm-azbatch.service".into(),
            (false, false, _) => "not running, and not needed".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::display::Stamp;
    use crate::status::tests::eventful;

    #[test]
    fn an_error_that_has_passed_is_shown_with_its_age_for_a_day() {
        let notes_after = |hours: u64| {
            let mut status = eventful();
            status.pools[0].last_error = Some("sold out".into());
            status.pools[0].last_error_at = Some(Stamp(status.at.0 - Duration::from_secs(hours * 3600)));
            status.notes(&status.pools[0])
        };
        assert_eq!(notes_after(3), ["last error, 3h ago: sold out"]);
        assert_eq!(notes_after(25), [""; 0]);
    }
}

//! The `[budget.accounts.*]` tables.

use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::mistake::Mistake;
use super::values::Amount;
use crate::model::Time;

/// What one of Slurm's accounts may spend, together with its sub-accounts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AccountBudget {
    pub per_month: Option<f64>,
    pub total: Option<f64>,
    /// When `total` starts to count. Without the key, it counts all that the history holds.
    pub from: Time,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    per_month: Option<Amount>,
    total: Option<Amount>,
    /// TOML has dates of its own, so people write one with or without quotes.
    from: Option<toml::Value>,
}

/// Slurm keeps an account's name in lower case.
pub(super) fn resolve(tables: BTreeMap<String, Table>) -> Result<BTreeMap<String, AccountBudget>, Mistake> {
    let mut budgets = BTreeMap::new();
    for (name, Table { per_month, total, from }) in tables {
        let refuse = |key: &str, message: &str| {
            Err(Mistake::at(&["budget", "accounts", &name, key][..3 + usize::from(!key.is_empty())], message))
        };
        if name.trim().is_empty() || name.contains(|letter: char| letter.is_control() || letter == ',') {
            return refuse("", "this is no account's name; give each account a table of its own");
        }
        if per_month.or(total).is_none() {
            return refuse("", "this limits nothing; add `per_month` or `total`");
        }
        let from = match from.as_ref().map(start_of_day) {
            Some(_) if total.is_none() => {
                return refuse("from", "only `total` counts from a day; add that, or remove this");
            }
            Some(None) => return refuse("from", "this is not a day; write it like \"2027-01-31\""),
            day => day.flatten().unwrap_or_default(),
        };
        let budget = AccountBudget { per_month: per_month.map(|it| it.0), total: total.map(|it| it.0), from };
        if budgets.insert(name.trim().to_lowercase(), budget).is_some() {
            return refuse("", "another table names this account in other letter case; merge them");
        }
    }
    Ok(budgets)
}

fn start_of_day(day: &toml::Value) -> Option<Time> {
    let text = day.as_str().map(str::to_owned).or_else(|| day.as_datetime().map(ToString::to_string))?;
    let day = Date::strptime("%Y-%m-%d", text.trim()).ok().filter(|day| day.year() >= 1970)?;
    Some(Time(day.to_zoned(TimeZone::UTC).ok()?.timestamp().as_millisecond()))
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    fn parse(table: &str) -> Result<Config, String> {
        let text = format!("cluster = 'c'\nslurm.controllers = ['h']\n[budget.accounts.Physics]\n{table}");
        Config::parse(&text, "/azbatch.toml".as_ref()).map_err(|error| error.0)
    }

    #[test]
    fn a_day_is_taken_with_or_without_quotes_and_an_account_in_any_letter_case() {
        for from in ["2027-01-01", "'2027-01-01'"] {
            let budget = parse(&format!("total = 20_000\nfrom = {from}")).unwrap().account_budgets["physics"];
            assert_eq!(
                (budget.total, budget.from.to_string()),
                (Some(20000.0), "2027-01-01T00:00:00Z".into())
            );
        }
    }

    #[test]
    fn a_table_that_cannot_be_meant_is_refused_with_its_line() {
        let table = [
            ("", ":3", "limits nothing"),
            ("per_month = 1\nfrom = 2027-01-01", ":5", "only `total`"),
            ("total = 1\nfrom = '01-02-27'", ":5", "not a day"),
            ("total = 1\nfrom = 2027", ":5", "not a day"),
            ("per_hour = 1", ":4", "per_hour"),
            ("total = 1\n[budget.accounts.physics]\ntotal = 2", ":5", "letter case"),
        ];
        for (keys, line, words) in table {
            let error = parse(keys).unwrap_err();
            assert!(error.starts_with(&format!("/azbatch.toml{line}")) && error.contains(words), "{error}");
        }
    }
}

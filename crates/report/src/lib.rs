//! What administrators ask: what is running, why a job waits, and what it costs.
//!
//! Each report is a value that serializes as its `--json` form and can render itself for people.

pub mod cost;
pub mod jobs;
pub mod metrics;
pub mod narrate;
#[cfg(test)]
mod script;
pub mod status;
pub mod table;
pub mod timeline;
pub mod why;

use jiff::tz::TimeZone;
use serde::{Serialize, Serializer};

use azbatch_core::model::Time;

/// A time in a report. In JSON it is RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp(pub Time);

impl Serialize for Stamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl Stamp {
    /// In the machine's time zone, as in Slurm's own output.
    fn local(self, zone: &TimeZone, format: &str) -> String {
        jiff::Timestamp::from_millisecond(self.0.0)
            .map_or_else(|_| "never".into(), |at| at.to_zoned(zone.clone()).strftime(format).to_string())
    }
}

/// Money for people: cents, or enough digits to tell a small sum from nothing.
fn money(amount: Option<f64>) -> String {
    amount.map_or_else(
        || "unknown".into(),
        |amount| fixed(amount, if amount > 0.0 && amount < 0.1 { 4 } else { 2 }),
    )
}

/// Like `{:.N}` for an amount that is not negative, but quick enough for a million rows.
fn fixed(amount: f64, decimals: u32) -> String {
    let mut units = (amount * 10_f64.powi(decimals as i32)).round() as u64;
    let mut reversed = Vec::with_capacity(24);
    while units > 0 || reversed.len() <= decimals as usize {
        if reversed.len() == decimals as usize {
            reversed.push(b'.');
        }
        reversed.push(b'0' + (units % 10) as u8);
        units /= 10;
    }
    reversed.reverse();
    String::from_utf8(reversed).unwrap_or_default()
}

/// A config for this module's tests: `a` is spot and `b` dedicated. `more` continues `[pools.b]`.
#[cfg(test)]
pub fn test_config(state_dir: &std::path::Path, more: &str) -> azbatch_core::config::Config {
    let text = format!(
        "cluster = 'demo'\nstate_dir = {state_dir:?}\n[slurm]\ncontrollers = ['head']\n\
         [batch.main]\nendpoint = 'http://127.0.0.1:9'\naccount_name = 'main'\n\
         [partitions.p]\npools = ['a', 'b']\n\
         [pools.a]\nmax_nodes = 4\npriority = 'spot'\nprice = 2.0\n[pools.b]\nmax_nodes = 4\n{more}"
    );
    azbatch_core::config::Config::parse(&text, "/etc/slurm/azbatch.toml".as_ref()).unwrap()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixed_agrees_with_the_standard_formatting() {
        for amount in [0.0, 0.004, 0.0951, 0.999, 1.0, 12.3456, 1e9] {
            assert_eq!(
                [fixed(amount, 2), fixed(amount, 8)],
                [format!("{amount:.2}"), format!("{amount:.8}")]
            );
        }
    }
}

//! How reports show times and money.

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
    /// Formats it with `strftime`. Reports pass the machine's time zone, which Slurm's own output uses.
    pub fn local(self, zone: &TimeZone, format: &str) -> String {
        jiff::Timestamp::from_millisecond(self.0.0)
            .map_or_else(|_| "never".into(), |at| at.to_zoned(zone.clone()).strftime(format).to_string())
    }
}

/// Money for people: cents, or enough digits to tell a small sum from nothing.
pub fn money(amount: Option<f64>) -> String {
    // No amount is negative, but a sum of no floats is -0.0, which would print with its sign.
    match amount.map(f64::abs) {
        None => "unknown".into(),
        Some(amount) if amount > 0.0 && amount < 0.1 => format!("{amount:.4}"),
        Some(amount) => format!("{amount:.2}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_sum_gets_more_digits_and_nothing_gets_no_sign() {
        let amounts = [Some(12.3456), Some(0.004), Some(-0.0), None];
        assert_eq!(amounts.map(money), ["12.35", "0.0040", "0.00", "unknown"]);
    }
}

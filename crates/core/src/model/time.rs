//! Instants, and the clock that tells them.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

pub const DAY: Duration = Duration::from_secs(24 * 3600);

/// Milliseconds since the Unix epoch. Arithmetic saturates, so a clock that is set back does no harm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub i64);

impl Time {
    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }

    /// The hours from this to `later`; zero if that is not after it.
    pub fn hours_until(self, later: Time) -> f64 {
        later.0.saturating_sub(self.0).max(0) as f64 / 3_600_000.0
    }

    /// The first instant of its calendar month, in UTC as on Azure's invoices.
    pub fn start_of_month(self) -> Time {
        let first = || {
            let day = jiff::Timestamp::from_millisecond(self.0)?.to_zoned(TimeZone::UTC).date();
            day.first_of_month().to_zoned(TimeZone::UTC)
        };
        first().map_or(self, |first| Time(first.timestamp().as_millisecond()))
    }

    /// The first instant of the next month.
    pub fn end_of_month(self) -> Time {
        (self.start_of_month() + 31 * DAY).start_of_month()
    }

    /// The last midnight in UTC.
    pub fn start_of_day(self) -> Time {
        Time(self.0.saturating_sub(self.0.rem_euclid(millis(DAY))))
    }
}

fn millis(span: Duration) -> i64 {
    i64::try_from(span.as_millis()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(millis(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, span: Duration) -> Time {
        Time(self.0.saturating_sub(millis(span)))
    }
}

/// RFC 3339 in UTC, to the second.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_second(self.0.div_euclid(1000)) {
            Ok(timestamp) => timestamp.fmt(f),
            Err(_) => f.write_str("never"),
        }
    }
}

pub trait Clock {
    /// The time of day, which can be set forward or back.
    fn now(&self) -> Time;
    /// The time since some fixed moment, which only ever advances. Pauses are measured on this.
    fn elapsed(&self) -> Duration;
}

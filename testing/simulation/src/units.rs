//! Spans and instants of the virtual clock.

use std::time::Duration;

use azbatch_core::model::Time;

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn minutes(count: u64) -> Duration {
    seconds(count * 60)
}

/// Rounds up to the millisecond, so that what is due then has really happened.
pub fn time_of(since_epoch: Duration) -> Time {
    Time(0) + Duration::from_nanos((since_epoch.as_nanos() as u64).next_multiple_of(1_000_000))
}

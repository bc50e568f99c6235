//! The machine's clock.

use std::time::{SystemTime, UNIX_EPOCH};

use azbatch_core::model::{Clock, Time};

#[derive(Clone, Copy)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Time {
        Time(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

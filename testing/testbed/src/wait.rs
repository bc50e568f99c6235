//! Waiting for a condition.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long a wait lasts before the test fails. Generous, because only a failing test sees it out.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Polls `probe` until it gives a value. `what` ends the sentence "gave up waiting until …".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        // Most probes start a program, so a long wait asks less often.
        sleep((started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(500)));
    }
}

/// Polls `condition` until it holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

//! Waiting for a condition, at the pace of emulated machines.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long a wait or a command may last. Only a failing test sees it out.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20 * 60);

/// Polls `probe` until it gives a value. `what` ends the sentence "gave up waiting until …".
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        // A probe takes the processor from what it is waiting for, so a costly one is made less often.
        sleep((asked.elapsed() * 4).clamp(Duration::from_millis(200), Duration::from_secs(5)));
    }
}

/// Polls `condition` until it holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

//! Whether the reconciler is alive, for those who watch it.

use std::path::Path;
use std::time::Duration;

use super::reconciler_lock::{self, HEARTBEAT};
use azbatch_core::model::Time;

const STALE_AFTER: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Liveness {
    pub running: bool,
    /// Exact to a few seconds.
    pub last_round: Option<Time>,
}

impl Liveness {
    pub fn read(state_dir: &Path, now: Time) -> Liveness {
        let text = std::fs::read_to_string(state_dir.join(HEARTBEAT)).unwrap_or_default();
        let mut liveness = Liveness { running: false, last_round: text.trim().parse().ok().map(Time) };
        // An ordinary user may not touch the lock, and has only the heartbeat to go by.
        liveness.running = reconciler_lock::probe(state_dir).unwrap_or(liveness.is_fresh(now));
        liveness
    }

    /// A round has been completed lately.
    pub fn is_fresh(&self, now: Time) -> bool {
        self.last_round.is_some_and(|last| now.since(last) < STALE_AFTER)
    }
}

//! The pauses between attempts. Nothing else in this crate sleeps, and the SDK never retries.

use std::time::{Duration, Instant};

/// How long to retry for a caller that comes back by itself, as the reconciler does, or has a person waiting.
pub(crate) const SHORT_RETRY_TIME: Duration = Duration::from_secs(10);
/// How long to retry for a caller whose failure costs a VM or a deployment.
pub(crate) const LONG_RETRY_TIME: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Pauses that double, within a time limit.
pub(crate) struct Backoff {
    next_pause: Duration,
    deadline: Instant,
}

impl Backoff {
    pub fn new(first_pause: Duration, time_limit: Duration) -> Backoff {
        Backoff { next_pause: first_pause, deadline: Instant::now() + time_limit }
    }

    /// Sleeps until the next attempt. Returns `false` at once if that would come after the time limit.
    pub fn wait(&mut self, retry_after: Option<Duration>) -> bool {
        let pause = self.take_pause(retry_after, fastrand::f64());
        let in_time = pause <= self.deadline.saturating_duration_since(Instant::now());
        if in_time {
            std::thread::sleep(pause);
        }
        in_time
    }

    /// `jitter`, from 0 to 1, keeps callers that failed together from trying again together.
    fn take_pause(&mut self, retry_after: Option<Duration>, jitter: f64) -> Duration {
        let pause = self.next_pause.mul_f64(0.5 + jitter / 2.0);
        self.next_pause = (self.next_pause * 2).min(LONGEST_PAUSE);
        pause.max(retry_after.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_ceiling_and_never_undercut_retry_after() {
        let mut backoff = Backoff::new(Duration::from_secs(2), LONG_RETRY_TIME);
        let seconds = |asked: Option<u64>| backoff.take_pause(asked.map(Duration::from_secs), 1.0).as_secs();
        assert_eq!([None, None, Some(1), None, None, Some(40)].map(seconds), [2, 4, 8, 15, 15, 40]);
    }

    #[test]
    fn a_retry_after_beyond_the_time_limit_is_not_waited_for() {
        assert!(!Backoff::new(Duration::ZERO, SHORT_RETRY_TIME).wait(Some(Duration::MAX)));
    }
}

//! When to try a request again.

use std::time::{Duration, Instant};

use super::error::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// How long a call may go on trying.
#[derive(Clone, Copy)]
pub(super) struct Patience(pub Duration);

impl Patience {
    /// For callers that come back by themselves, as the reconciler does, or that have a person waiting.
    pub const BRIEF: Patience = Patience(Duration::from_secs(10));
    /// For callers whose failure costs a VM or a deployment.
    pub const MODERATE: Patience = Patience(Duration::from_secs(60));

    /// Repeats `attempt` while it fails in a way that `worth_retrying`, and time is left.
    pub fn run<T>(
        self,
        worth_retrying: impl Fn(&Error) -> bool,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        let mut failures = 0;
        loop {
            let error = match attempt() {
                Err(error) if worth_retrying(&error) => error,
                done => return done,
            };
            let pause = pause(failures, &error, fastrand::f64());
            if start.elapsed().saturating_add(pause) > self.0 {
                return Err(error);
            }
            log::debug!("{error}; trying again in {pause:.1?}");
            std::thread::sleep(pause);
            failures += 1;
        }
    }
}

/// Doubles with each failure, is spread so that callers drift apart, and never undercuts Retry-After.
fn pause(failures: u32, error: &Error, jitter: f64) -> Duration {
    let ours = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(failures)).min(LONGEST_PAUSE);
    let asked = match error {
        Error::Refused(refusal) => refusal.retry_after.unwrap_or_default(),
        _ => Duration::ZERO,
    };
    ours.mul_f64(0.5 + jitter / 2.0).max(asked)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Refusal;

    fn throttled(retry_after: Option<u64>) -> Error {
        Error::Refused(Refusal::parse(429, b"", retry_after.map(Duration::from_secs)))
    }

    #[test]
    fn pauses_double_up_to_a_ceiling_and_never_undercut_retry_after() {
        let millis = |failures, asked| pause(failures, &throttled(asked), 1.0).as_millis();
        assert_eq!([0, 1, 2, 99].map(|failures| millis(failures, None)), [250, 500, 1000, 15_000]);
        assert_eq!(millis(0, Some(40)), 40_000);
    }

    #[test]
    fn a_retry_after_beyond_our_patience_ends_the_call_at_once() {
        let mut attempts = 0;
        let result: Result<()> = Patience::BRIEF.run(Error::is_transient, || {
            attempts += 1;
            Err(throttled(Some(u64::MAX)))
        });
        assert_eq!((result.unwrap_err().status(), attempts), (Some(429), 1));
    }
}

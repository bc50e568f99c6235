//! Runs checks side by side, so that one that hangs, as on a share without its server, holds nothing up.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

pub const TIME_LIMIT: Duration = Duration::from_secs(20);
const LONGEST_FINDING: usize = 200;

pub struct Check {
    /// What does not answer if it hangs.
    pub subject: String,
    pub run: Arc<dyn Fn() -> Result<()> + Send + Sync>,
}

pub struct Runner {
    /// Each with its run that has yet to end. No second one is started beside that.
    checks: Vec<(Check, Option<Receiver<Result<()>>>)>,
    time_limit: Duration,
}

impl Runner {
    pub fn new(checks: Vec<Check>) -> Runner {
        Runner { checks: checks.into_iter().map(|check| (check, None)).collect(), time_limit: TIME_LIMIT }
    }

    /// The finding of the first check that fails.
    pub fn sample(&mut self) -> Option<String> {
        for (check, pending) in &mut self.checks {
            // An answer that came too late for the last sample says nothing of the present.
            pending.take_if(|answer| answer.try_recv().is_ok());
            pending.get_or_insert_with(|| {
                let (run, (sender, answer)) = (check.run.clone(), channel());
                drop(thread::Builder::new().spawn(move || sender.send(run())));
                answer
            });
        }
        let deadline = Instant::now() + self.time_limit;
        let findings = self.checks.iter_mut().filter_map(|(check, pending)| {
            let answer = pending.as_ref()?.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            if let Err(RecvTimeoutError::Timeout) = answer {
                return Some(format!("{} does not answer", check.subject));
            }
            *pending = None;
            answer.ok()?.err().map(|error| format!("{error:#}"))
        });
        Vec::from_iter(findings).first().map(|finding| for_slurm(finding))
    }
}

/// One short line, without the quotes, brackets and ` : ` that mean something in a node's Reason.
fn for_slurm(finding: &str) -> String {
    let plain = finding.replace(|letter: char| letter.is_control() || "\"[]".contains(letter), " ");
    let words = Vec::from_iter(plain.split_whitespace()).join(" ").replace(" :", ":");
    String::from_iter(words.chars().take(LONGEST_FINDING)).trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[test]
    fn a_check_that_hangs_fails_and_is_not_started_again_until_it_has_ended() {
        static SHARE: Mutex<()> = Mutex::new(());
        static RUNS: AtomicU32 = AtomicU32::new(0);
        let run = Arc::new(|| {
            RUNS.fetch_add(1, Ordering::SeqCst);
            SHARE.lock().map(drop).map_err(|_| anyhow::anyhow!("poisoned"))
        });
        let failing = Check { subject: String::new(), run: Arc::new(|| anyhow::bail!("a \"b\"\n[c] : d")) };
        let mut runner = Runner::new(vec![Check { subject: "/shared".into(), run }, failing]);
        let outage = SHARE.lock().unwrap();
        runner.time_limit = Duration::from_millis(10);
        (0..3).for_each(|_| assert_eq!(runner.sample().unwrap(), "/shared does not answer"));
        assert!(RUNS.load(Ordering::SeqCst) <= 1);
        drop(outage);
        runner.time_limit = Duration::from_secs(600);
        assert_eq!(runner.sample().unwrap(), "a b c: d");
    }
}

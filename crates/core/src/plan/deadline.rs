//! Ends a request just before Slurm's ResumeTimeout would, so that its job is told what it waited for.
//!
//! Each try has a time-out of its own, but a name can have any number of tries: other nodes that register
//! reset the count of failed boots, and an eviction is not counted at all.

use std::time::Duration;

use super::reasons;
use super::round::Round;
use crate::config::Config;
use crate::genconf::needed_resume_timeout;

const LONGEST_MARGIN: Duration = Duration::from_secs(60);

pub(super) struct Deadline {
    /// How long a name may wait for a VM.
    binding: Duration,
    /// How long it may wait in all.
    registration: Duration,
}

impl Deadline {
    /// A ResumeTimeout shorter than gen-conf's is left to Slurm.
    pub fn of(config: &Config) -> Deadline {
        let times = config.partitions.iter().map(|partition| &partition.times).chain([&config.slurm.times]);
        let chosen = times.filter_map(|times| times.resume_timeout);
        let timeout = chosen.fold(needed_resume_timeout(config, &config.node_sets), Duration::max);
        let margin = (timeout / 10).min(LONGEST_MARGIN);
        Deadline { binding: timeout - margin * 3 / 2, registration: timeout - margin }
    }
}

impl Round<'_> {
    /// Why a name that has no VM is to wait no longer.
    pub(super) fn given_up(&self, name: &str) -> Option<String> {
        let record = self.ledger.nodes.get(name)?;
        (self.now.since(record.asked) > self.deadline.binding).then(|| {
            let waited = reasons::span(self.deadline.binding);
            let awaited = record.waiting.as_deref().unwrap_or("a VM");
            format!("no VM came up within {waited}; the last wait was for {awaited}")
        })
    }

    pub(super) fn is_too_late_to_register(&self, name: &str) -> bool {
        let record = self.ledger.nodes.get(name).filter(|record| !record.released);
        record.is_some_and(|record| self.now.since(record.asked) > self.deadline.registration)
    }
}

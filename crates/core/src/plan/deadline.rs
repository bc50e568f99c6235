//! A request ends just before Slurm's ResumeTimeout would end it, so that its job is told what it waited for.
//!
//! Each try has a time-out of its own, but a node can have any number of tries: other nodes that register
//! reset the count of failed boots, and an eviction is not counted at all.

use std::time::Duration;

use crate::config::Config;
use crate::genconf::needed_resume_timeout;

const LONGEST_MARGIN: Duration = Duration::from_secs(60);

/// Both are counted from Slurm's request.
pub struct RequestDeadline {
    /// How long a node may wait for a VM.
    pub binding: Duration,
    /// How long it may wait in all.
    pub registration: Duration,
    /// When Slurm ends it. A request that seems older is a new one, which an old ledger does not know of.
    pub slurms: Duration,
}

impl RequestDeadline {
    /// A ResumeTimeout shorter than gen-conf's is left to Slurm.
    pub fn of(config: &Config) -> RequestDeadline {
        let times = config.partitions.iter().map(|partition| &partition.times).chain([&config.slurm.times]);
        let chosen = times.filter_map(|times| times.resume_timeout);
        let timeout = chosen.fold(needed_resume_timeout(config, &config.node_sets), Duration::max);
        let margin = (timeout / 10).min(LONGEST_MARGIN);
        RequestDeadline { binding: timeout - margin * 3 / 2, registration: timeout - margin, slurms: timeout }
    }
}

//! Keeps the tree of Slurm's accounts fresh, and the last one that was known while slurmdbd is away.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use azbatch_core::config::Config;
use azbatch_core::model::Job;
use azbatch_state::account_tree::AccountTree;

use super::ports::Host;

const READ_EVERY: Duration = Duration::from_secs(300);
/// How long a round waits for the tree when a budget may depend on it.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Accounts {
    pub tree: AccountTree,
    /// False when the file could not be read, so that it must not be replaced.
    is_writable: bool,
    is_unsaved: bool,
    /// When slurmdbd is next asked, on the monotonic clock.
    due: Duration,
    is_asking: bool,
    has_failed: bool,
    /// The accounts that jobs have named.
    met: HashSet<String>,
}

impl Accounts {
    pub fn new(host: &impl Host) -> Accounts {
        let tree = host.read_account_tree().inspect_err(|error| log::warn!("{error:#}"));
        let (is_unsaved, due, is_asking, has_failed, met) = Default::default();
        Accounts {
            is_writable: tree.is_ok(),
            tree: tree.unwrap_or_default(),
            is_unsaved,
            due,
            is_asking,
            has_failed,
            met,
        }
    }

    pub fn update(&mut self, config: &Config, jobs: &[Job], host: &mut impl Host) -> Result<()> {
        // A new account may be below one whose budget is spent, so its first job should not get ahead of the tree.
        let mut is_urgent = false;
        for job in jobs.iter().filter(|_| !config.account_budgets.is_empty()) {
            is_urgent |= !self.met.contains(&job.account) && self.met.insert(job.account.clone());
        }
        is_urgent &= !self.has_failed && !self.is_asking;
        let is_first = self.due.is_zero() && !config.account_budgets.is_empty();
        if is_urgent || self.is_asking || host.elapsed() >= self.due {
            self.due = host.elapsed() + READ_EVERY;
            let answer =
                host.account_parents(config, if is_urgent || is_first { PATIENCE } else { Duration::ZERO });
            self.is_asking = answer.is_none();
            match answer {
                None => {}
                Some(Ok(parents)) => {
                    self.is_unsaved |= self.tree.note(parents, host.now());
                    self.has_failed = false;
                }
                Some(Err(error)) if !std::mem::replace(&mut self.has_failed, true) => {
                    log::warn!("going on with the accounts' last known parents: {error:#}");
                }
                Some(Err(_)) => {}
            }
        }
        if self.is_unsaved && self.is_writable {
            host.write_account_tree(&self.tree)?;
            self.is_unsaved = false;
        }
        Ok(())
    }
}

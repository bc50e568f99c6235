//! A set that has failed buys nothing for a while.

use std::time::Duration;

use super::action::Pace;
use super::reasons::{Quota, Shortfall};
use super::round::Round;
use crate::model::CloudError;
use crate::model::event::EventKind;
use crate::model::ledger::{Cause, Cooldown};

const BOOT_FAILURES_ALLOWED: u32 = 3;
/// Cool-downs for failed boots stop doubling at 2^5 times `cooldown`.
const MOST_DOUBLINGS: u32 = 5;
/// Even with `cooldown = "0s"`, the requests that met the failure must hear of it.
const SHORTEST: Duration = Duration::from_secs(1);

impl Round<'_> {
    pub(super) fn cooldown(&self, set: usize) -> Option<&Cooldown> {
        self.ledger.sets.get(&self.config.node_sets[set].name)?.cooldown.as_ref()
    }

    /// Starts a cool-down, unless one is running.
    pub(super) fn cool_down(&mut self, set: usize, cause: Cause, reason: &str) {
        if self.cooldown(set).is_some() {
            return;
        }
        let (pool, now) = (&self.config.node_sets[set], self.now);
        let record = self.set_record(set);
        let mut length = pool.source.cooldown.max(SHORTEST);
        if cause == Cause::Boot {
            length = length.saturating_mul(1 << record.boot_cooldowns.min(MOST_DOUBLINGS));
            record.boot_cooldowns = record.boot_cooldowns.saturating_add(1);
        }
        let (until, reason) = (now + length, format!("pool {}: {reason}", pool.name));
        record.cooldown = Some(Cooldown { until, cause, reason: reason.clone() });
        record.last_error = Some(reason.clone());
        (record.boot_failures, record.wanting_since, record.awaits_quota) = (0, None, false);
        self.plan.events.push(EventKind::CoolingDown { pool: pool.name.clone(), until, reason });
    }

    pub(super) fn count_boot_failure(&mut self, set: usize, reason: &str) {
        let record = self.set_record(set);
        if record.cooldown.is_some() {
            return;
        }
        record.boot_failures = record.boot_failures.saturating_add(1);
        if record.boot_failures >= BOOT_FAILURES_ALLOWED {
            self.cool_down(
                set,
                Cause::Boot,
                &format!("{BOOT_FAILURES_ALLOWED} boots in a row failed; the last: {reason}"),
            );
        }
    }

    /// Quota is the account's: where one VM did not fit, none as large will.
    pub(super) fn cool_down_for(&mut self, set: usize, shortfall: &Shortfall) {
        self.cool_down(set, shortfall.cause, &shortfall.reason);
        let Some(quota) = shortfall.quota else { return };
        let pools = &self.config.node_sets;
        for (other, pool) in pools.iter().enumerate() {
            let shares = pool.source.account.endpoint == pools[set].source.account.endpoint
                && pool.source.priority == pools[set].source.priority;
            let same_size = || self.size_of(set).is_some_and(|size| self.size_of(other) == Some(size));
            let larger =
                || self.cpus_of(set).is_some_and(|cpus| self.cpus_of(other) >= Some(cpus.saturating_mul(2)));
            if shares && (same_size() || (quota == Quota::AllSizes && larger())) {
                self.cool_down(other, Cause::Quota, &shortfall.reason);
            }
        }
    }

    /// Slurm's CPUs are cores or threads, so only twice as many prove that a size has at least as many vCPUs.
    fn cpus_of(&self, set: usize) -> Option<u32> {
        let pool = &self.config.node_sets[set];
        self.slurm.nodes.get(&format!("{}-{}", pool.prefix, pool.first_index)).map(|node| node.cpus)
    }

    /// Ends the cool-downs that are over, and starts one for each set that cannot be used at all.
    pub(super) fn end_cooldowns(&mut self) {
        for (set, pool) in self.config.node_sets.iter().enumerate() {
            let obstacle = self.obstacle(set).filter(|_| pool.max_nodes > 0);
            let readable = self.fresh_view(&pool.source.key).is_some() && obstacle.is_none();
            let over = self.cooldown(set).is_some_and(|cooldown| match cooldown.cause {
                Cause::Access if readable => true,
                _ => cooldown.until <= self.now,
            });
            if over {
                self.set_record(set).cooldown = None;
                if obstacle.is_none() {
                    self.plan.events.push(EventKind::CooledDown { pool: pool.name.clone() });
                }
            }
            if let Some(obstacle) = obstacle {
                self.cool_down(set, Cause::Access, &obstacle);
            }
            if self.cooldown(set).is_some_and(|cooldown| cooldown.cause == Cause::Access) {
                self.watch(&pool.source.key, Pace::Occupied);
            }
        }
    }

    /// What stops the set until someone puts it right.
    fn obstacle(&self, set: usize) -> Option<String> {
        let key = &self.config.node_sets[set].source.key;
        match self.sight(key).and_then(|sight| sight.read_error.as_ref()) {
            Some(CloudError::Refused(message)) => Some(message.clone()),
            _ => self.refusal(key).or_else(|| self.observed.store_error.clone()),
        }
    }
}

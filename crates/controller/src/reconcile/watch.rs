//! What is known of each pool, and when to look at it again. It does no I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use super::errand::{Errand, Outcome, Report};
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{Account, CloudError, PoolKey, Time};
use azbatch_core::plan::{Observed, Pace, Plan, PoolAction, PoolSight, PoolWrite};

const CHANGING: Duration = Duration::from_secs(1);
/// Leaves room for the listing itself within the five seconds in which an eviction is to be seen.
const OCCUPIED: Duration = Duration::from_secs(4);
const EMPTY: Duration = Duration::from_secs(3600);
/// A large pool takes several requests to list, and is listed less often so as to stay under three a second.
const FOR_EACH_REQUEST: Duration = Duration::from_millis(400);
const VMS_A_PAGE: usize = 1000;
/// Listings that are due this close together are made together, and so share one read of Slurm.
const TOGETHER: Duration = Duration::from_millis(150);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(8);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A write that has waited this long behind a slow listing is dropped, and planned afresh.
const WRITE_KEEPS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Watch {
    pub observed: Observed,
    schedules: BTreeMap<PoolKey, Schedule>,
}

/// A pool has one errand under way at most, so a listing that follows a write shows its outcome.
struct Schedule {
    account: Account,
    pool_id: String,
    pace: Pace,
    under_way: bool,
    /// When the last errand began, unless the next listing is due at once.
    began: Option<Time>,
    write: Option<(Time, PoolAction)>,
    failures: u32,
    rests_until: Time,
}

impl Watch {
    /// Takes from a round which pools exist and how closely to watch them.
    pub fn follow(&mut self, ledger: &Ledger, plan: &Plan) {
        if self.observed.slurm.is_some() {
            self.observed.unfinished = !plan.idle;
        }
        self.schedules.retain(|key, schedule| schedule.under_way || ledger.pools.contains_key(key));
        self.observed.pools.retain(|key, _| ledger.pools.contains_key(key));
        for (key, record) in &ledger.pools {
            let schedule = self.schedules.entry(key.clone()).or_insert_with(|| Schedule {
                account: record.account.clone(),
                pool_id: record.pool_id.clone(),
                pace: Pace::Changing,
                under_way: false,
                began: None,
                write: None,
                failures: 0,
                rests_until: Time::default(),
            });
            if schedule.account != record.account {
                (schedule.account, schedule.began) = (record.account.clone(), None);
            }
            // A round without Slurm sets no pace, and has no use for haste.
            schedule.pace = plan.paces.get(key).copied().unwrap_or(schedule.pace.max(Pace::Occupied));
        }
    }

    pub fn queue(&mut self, writes: Vec<PoolAction>, now: Time) {
        for action in writes {
            if let Some(schedule) = self.schedules.get_mut(&action.pool) {
                let sight = self.observed.pools.entry(action.pool.clone()).or_default();
                (sight.outdated, sight.write_error) = (true, None);
                schedule.write = Some((now, action));
            }
        }
    }

    /// What is to be done now. Each errand must be answered by a report.
    pub fn errands(&mut self, now: Time) -> Vec<Errand> {
        let mut errands = self.writes(now);
        if self.next_due(now).is_some_and(|due| due <= now) {
            for (key, schedule) in self.schedules.iter_mut().filter(|(_, schedule)| schedule.is_free(now)) {
                if schedule.due(self.observed.pools.get(key), now) <= now + TOGETHER {
                    errands.push(schedule.begin(key, None, now));
                }
            }
        }
        errands
    }

    /// Those of [`Watch::errands`] that write.
    pub fn writes(&mut self, now: Time) -> Vec<Errand> {
        let mut errands = Vec::new();
        for (key, schedule) in self.schedules.iter_mut().filter(|(_, schedule)| schedule.is_free(now)) {
            if let Some((_, action)) =
                schedule.write.take().filter(|(planned, _)| now.since(*planned) <= WRITE_KEEPS)
            {
                errands.push(schedule.begin(key, Some(action), now));
            }
        }
        errands
    }

    pub fn next_due(&self, now: Time) -> Option<Time> {
        let free = self.schedules.iter().filter(|(_, schedule)| !schedule.under_way);
        free.map(|(key, schedule)| schedule.due(self.observed.pools.get(key), now)).min()
    }

    pub fn is_waiting(&self) -> bool {
        self.schedules.values().any(|schedule| schedule.under_way)
    }

    /// Whether an errand that began at or after `since` has yet to report.
    pub fn awaits_errand_since(&self, since: Time) -> bool {
        self.schedules.values().any(|schedule| schedule.under_way && schedule.began >= Some(since))
    }

    /// Gives whether the planner has something new to see.
    pub fn absorb(&mut self, report: Report) -> bool {
        let Some(schedule) = self.schedules.get_mut(&report.pool) else { return false };
        let sight = self.observed.pools.entry(report.pool).or_default();
        schedule.under_way = false;
        match report.outcome {
            Outcome::Written(Ok(())) => {
                schedule.failures = 0;
                return false;
            }
            Outcome::Written(Err(error)) => {
                schedule.back_off(&error, report.at);
                sight.write_error = Some(error);
            }
            Outcome::Listed(Ok(view)) => {
                // Failed writes go on backing off however well the listings between them go.
                if sight.write_error.is_none() || !sight.outdated {
                    (schedule.failures, sight.write_error) = (0, None);
                }
                (sight.view, sight.read_error, sight.tried) = (Some(view), None, Some(report.at));
                sight.outdated = schedule.write.is_some();
            }
            Outcome::Listed(Err(error)) => {
                schedule.back_off(&error, report.at);
                (sight.read_error, sight.tried) = (Some(error), Some(report.at));
            }
        }
        true
    }
}

impl Schedule {
    fn is_free(&self, now: Time) -> bool {
        !self.under_way && self.rests_until <= now
    }

    fn begin(&mut self, pool: &PoolKey, write: Option<PoolAction>, now: Time) -> Errand {
        // A claim is over at once, and the resize that waits for it should not lose a second.
        let claims = write.as_ref().is_some_and(|action| matches!(action.write, PoolWrite::Claim { .. }));
        (self.under_way, self.began) = (true, (!claims).then_some(now));
        Errand { pool: pool.clone(), account: self.account.clone(), pool_id: self.pool_id.clone(), write }
    }

    fn due(&self, sight: Option<&PoolSight>, now: Time) -> Time {
        let vms = sight.and_then(|sight| sight.view.as_ref()).map_or(0, |view| view.vms.len());
        let requests = u32::try_from(1 + vms.div_ceil(VMS_A_PAGE)).unwrap_or(u32::MAX);
        let interval = match self.pace {
            _ if sight.is_some_and(|sight| sight.outdated) => CHANGING,
            Pace::Changing => CHANGING,
            Pace::Occupied => OCCUPIED,
            Pace::Empty => EMPTY,
        };
        // If the clock has been set back, what lies ahead of it is not waited for.
        let began = self.began.filter(|began| *began <= now && self.write.is_none());
        let due = began.map_or(now, |began| began + interval.max(FOR_EACH_REQUEST.saturating_mul(requests)));
        due.max(self.rests_until)
    }

    fn back_off(&mut self, error: &CloudError, now: Time) {
        let pause = match error {
            CloudError::Conflict(_) => return,
            CloudError::Throttled { retry_after: Some(pause), .. } => (*pause).min(LONGEST_RETRY_AFTER),
            CloudError::Refused(_) => OCCUPIED,
            _ => CHANGING.saturating_mul(1 << self.failures.min(8)).min(LONGEST_BACK_OFF),
        };
        self.failures = self.failures.saturating_add(1);
        self.rests_until = now + pause;
    }
}

/// How long Slurm may go unread after this round, if no hook calls and no listing comes in.
pub fn slurm_pause(plan: &Plan) -> Duration {
    match plan {
        Plan { slurm, .. } if !slurm.is_empty() => Duration::from_millis(500),
        Plan { waits, .. } if !waits.is_empty() => CHANGING,
        Plan { idle: false, .. } => OCCUPIED,
        _ => Duration::from_secs(10),
    }
}

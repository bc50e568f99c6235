//! What is known of each Batch pool, and when to call about it again. Times here are the monotonic clock's.

use std::collections::BTreeMap;
use std::time::Duration;

use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{Account, CloudError, PoolKey, Priority, Time};
use azbatch_core::plan::{Listing, Observed, Pace, Plan, PoolAction, PoolObservation, PoolWrite};

use super::batch_call::{BatchCall, BatchReply, Outcome};
use super::glance::Glances;
use super::ports::Azure;

const CHANGING: Duration = Duration::from_secs(1);
const OCCUPIED: Duration = Duration::from_secs(4);
/// In an account with many occupied pools they take turns, and so make at most 400 requests a minute.
const FOR_EACH_OCCUPIED: Duration = Duration::from_millis(300);
const EMPTY: Duration = Duration::from_secs(3600);
/// A large pool takes several requests to list, and is listed less often so as to stay under three a second.
const FOR_EACH_REQUEST: Duration = Duration::from_millis(400);
const VMS_A_PAGE: usize = 1000;
/// Listings that are due this close together are made together, and so share one read of Slurm.
const TOGETHER: Duration = Duration::from_millis(150);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(8);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Schedule {
    pub observed: Observed,
    pools: BTreeMap<PoolKey, PoolSchedule>,
    glances: Glances,
}

/// A pool has at most one call under way, so a listing that follows a write shows that write's outcome.
struct PoolSchedule {
    account: Account,
    pool_id: String,
    pace: Pace,
    /// The time between its listings at the pace `Occupied`.
    while_occupied: Duration,
    under_way: bool,
    /// When the last call began.
    began: Duration,
    /// The next listing is due at once.
    is_urgent: bool,
    /// No round has seen its last listing. The next waits for one, which may have a write to send.
    unseen: bool,
    failures: u32,
    rests_until: Duration,
}

impl Schedule {
    /// Learns from a round which Batch pools exist, and how closely to watch them.
    pub fn follow(&mut self, ledger: &Ledger, plan: &Plan) {
        if self.observed.slurm.is_some() {
            self.observed.unfinished = !plan.idle;
        }
        self.pools.retain(|key, pool| pool.under_way || ledger.pools.contains_key(key));
        self.observed.pools.retain(|key, _| ledger.pools.contains_key(key));
        for (key, record) in &ledger.pools {
            let pool = self.pools.entry(key.clone()).or_insert_with(|| PoolSchedule {
                account: record.account.clone(),
                pool_id: record.pool_id.clone(),
                pace: Pace::Changing,
                while_occupied: OCCUPIED,
                under_way: false,
                began: Duration::ZERO,
                is_urgent: true,
                unseen: false,
                failures: 0,
                rests_until: Duration::ZERO,
            });
            pool.unseen = false;
            if pool.account != record.account {
                (pool.account, pool.is_urgent) = (record.account.clone(), true);
            }
            // A round without Slurm sets no pace, and has no use for haste.
            pool.pace = plan.paces.get(key).copied().unwrap_or(pool.pace.max(Pace::Occupied));
        }
        self.share_out_listings(ledger);
    }

    /// Glances make up for rare listings, and show an eviction sooner than even frequent ones do.
    fn share_out_listings(&mut self, ledger: &Ledger) {
        let mut occupied = BTreeMap::<String, u32>::new();
        for pool in self.pools.values().filter(|pool| pool.pace == Pace::Occupied) {
            *occupied.entry(pool.account.endpoint.clone()).or_default() += 1;
        }
        for pool in self.pools.values_mut() {
            let count = occupied.get(&pool.account.endpoint).copied().unwrap_or(0);
            pool.while_occupied = OCCUPIED.max(FOR_EACH_OCCUPIED.saturating_mul(count));
        }
        let has_spot_vms = |key| {
            ledger.pools.get(key).is_some_and(|it| it.vms.values().any(|vm| vm.priority == Priority::Spot))
        };
        let watched = self.pools.iter().filter(|&(key, pool)| {
            pool.pace == Pace::Occupied && (pool.while_occupied > OCCUPIED || has_spot_vms(key))
        });
        self.glances.watch_only(watched.map(|(_, pool)| &pool.account));
    }

    /// Takes the glances that are due, and has each pool listed at once that is not as it was last listed.
    pub fn glance(&mut self, azure: &mut impl Azure, now: Duration) {
        self.glances.take(azure, now, |endpoint, id, census| {
            let is_it = |pool: &PoolSchedule| {
                pool.account.endpoint == endpoint && pool.pool_id.eq_ignore_ascii_case(id)
            };
            for (key, pool) in
                self.pools.iter_mut().filter(|(_, pool)| is_it(pool) && pool.pace == Pace::Occupied)
            {
                let listing = self.observed.pools.get(key).and_then(|it| it.listing.as_ref());
                pool.is_urgent |= listing.is_some_and(|listing| listing.census() != census);
            }
        });
    }

    pub fn next_glance(&self) -> Option<Duration> {
        self.glances.next_due()
    }

    /// Tells the planner to which Batch pools nothing could be written now. So every write that it plans is sent.
    pub fn note_busy_pools(&mut self, now: Duration) {
        for (key, observation) in &mut self.observed.pools {
            observation.busy = self.pools.get(key).is_some_and(|pool| !pool.is_free(now));
        }
    }

    pub fn begin_write(&mut self, action: PoolAction, now: Duration) -> Option<BatchCall> {
        let (key, observation) = (action.pool.clone(), self.observed.pools.get_mut(&action.pool)?);
        (observation.outdated, observation.write_error) = (true, None);
        Some(self.pools.get_mut(&key)?.begin(&key, Some(action), now))
    }

    pub fn begin_due_listings(&mut self, ledger: &Ledger, now: Duration) -> Vec<BatchCall> {
        let any_is_due = self.next_due().is_some_and(|due| due <= now);
        let due = self.pools.iter_mut().filter(|(key, pool)| {
            any_is_due
                && pool.is_free(now)
                && !pool.unseen
                && pool.due(self.observed.pools.get(key)) <= now + TOGETHER
        });
        due.map(|(key, pool)| {
            let vms = ledger.pools.get(key).into_iter().flat_map(|record| &record.vms);
            let expected =
                vms.filter(|(_, vm)| !vm.being_removed).map(|(id, vm)| (id.clone(), vm.stage.is_retired()));
            BatchCall { expected: expected.collect(), ..pool.begin(key, None, now) }
        })
        .collect()
    }

    pub fn next_due(&self) -> Option<Duration> {
        let free = self.pools.iter().filter(|(_, pool)| !pool.under_way);
        free.map(|(key, pool)| pool.due(self.observed.pools.get(key))).min()
    }

    pub fn awaits_replies(&self) -> bool {
        self.pools.values().any(|pool| pool.under_way)
    }

    /// Whether a call that began at or after `since` has yet to be answered.
    pub fn awaits_reply_since(&self, since: Duration) -> bool {
        self.pools.values().any(|pool| pool.under_way && pool.began >= since)
    }

    /// Takes in a reply that came at the time of day `at`, and says whether the planner has something new to see.
    pub fn absorb(&mut self, reply: BatchReply, at: Time) -> bool {
        let Some(pool) = self.pools.get_mut(&reply.pool) else { return false };
        let observation = self.observed.pools.entry(reply.pool).or_default();
        pool.under_way = false;
        match reply.outcome {
            Outcome::Written(Ok(())) => {
                pool.failures = 0;
                return false;
            }
            Outcome::Written(Err(error)) => {
                pool.back_off(&error, reply.at);
                observation.write_error = Some(error);
            }
            Outcome::Listed(Ok(listing)) => {
                // Failed writes go on backing off, however well the listings between them go.
                if observation.write_error.is_none() || !observation.outdated {
                    (pool.failures, observation.write_error) = (0, None);
                }
                let took = reply.at.saturating_sub(pool.began);
                (observation.listing, observation.read_error) = (Some(Listing { at, took, ..listing }), None);
                (observation.tried, observation.outdated, pool.unseen) = (Some(at), false, true);
            }
            Outcome::Listed(Err(error)) => {
                pool.back_off(&error, reply.at);
                (observation.read_error, observation.tried) = (Some(error), Some(at));
            }
        }
        true
    }
}

impl PoolSchedule {
    fn is_free(&self, now: Duration) -> bool {
        !self.under_way && self.rests_until <= now
    }

    fn begin(&mut self, key: &PoolKey, write: Option<PoolAction>, now: Duration) -> BatchCall {
        // A claim is over at once, and the resize that waits for it should not lose a second.
        let claims = write.as_ref().is_some_and(|action| matches!(action.write, PoolWrite::Claim { .. }));
        (self.under_way, self.began, self.is_urgent) = (true, now, claims);
        BatchCall {
            pool: key.clone(),
            account: self.account.clone(),
            pool_id: self.pool_id.clone(),
            write,
            expected: Vec::new(),
        }
    }

    fn due(&self, observation: Option<&PoolObservation>) -> Duration {
        let vms = observation.and_then(|it| it.listing.as_ref()).map_or(0, |listing| listing.vms.len());
        let requests = u32::try_from(1 + vms.div_ceil(VMS_A_PAGE)).unwrap_or(u32::MAX);
        let interval = match self.pace {
            _ if observation.is_some_and(|observation| observation.outdated) => CHANGING,
            Pace::Changing => CHANGING,
            Pace::Occupied => self.while_occupied,
            Pace::Empty => EMPTY,
        };
        let due = self.began + interval.max(FOR_EACH_REQUEST.saturating_mul(requests));
        if self.is_urgent { self.rests_until } else { due.max(self.rests_until) }
    }

    fn back_off(&mut self, error: &CloudError, now: Duration) {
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

//! The reconciler's loop.

use std::time::Duration;

use anyhow::Result;
use azbatch_core::config::Config;
use azbatch_core::model::Time;
use azbatch_core::model::event::{Event, EventKind};
use azbatch_core::model::starts::Starts;
use azbatch_core::plan::{self, Plan, UnderWay};
use azbatch_state::runs::Runs;

use super::narrate::Log;
use super::ports::{Host, LockStatus};
use super::schedule::Schedule;
use super::slurm_calls::{JobUpdateLimit, SlurmReader, apply};
use super::spending::SpendingTracker;
use super::sweep::Sweep;

/// How often the ledger is checked for a hook's call. Polling also sees hooks on other hosts.
const POLL: Duration = Duration::from_millis(20);
/// How long a round waits for listings. A slower one gets a round of its own when it comes.
const GATHERING: Duration = Duration::from_millis(300);
/// A smaller difference between the two clocks is only the time between reading the one and the other.
const SMALLEST_CLOCK_STEP: u64 = 100;
/// A table that has left the config is kept for this long, in which its nodes are drained or asked for.
const DEPARTURE: Duration = Duration::from_secs(60);
const AFTER_AN_ERROR: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Until {
    Replaced,
    /// Nothing is left that needs a reconciler.
    Idle,
    /// Nothing is under way, or something stands in the way.
    Settled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Done,
    Replaced,
    LockLost,
}

pub enum Next {
    /// Nothing is due before this reading of the monotonic clock, unless a hook calls or Azure replies.
    RestUntil(Duration),
    End(Ending),
}

pub struct Reconciler<H> {
    pub host: H,
    pub config: Config,
    /// What stood in the way in the last round.
    pub troubles: Vec<String>,
    /// The last round found nothing that needs a reconciler.
    pub idle: bool,
    at_rest: bool,
    /// The config has been read again since the last round.
    config_is_new: bool,
    /// So many tables at the end of `config` have left the file, the last of them at this time.
    departed: (usize, Duration),
    /// A reply has come that no round has seen.
    has_news: bool,
    /// The next round comes no sooner than the first of these, and no later than the second.
    next_round: (Duration, Duration),
    /// The time of day at which the monotonic clock read zero. Timers run on that clock, from this origin.
    origin: Time,
    schedule: Schedule,
    slurm_reader: SlurmReader,
    job_updates: JobUpdateLimit,
    spending: SpendingTracker,
    sweep: Sweep,
    runs: Runs,
    log: Log,
}

impl<H: Host> Reconciler<H> {
    pub fn new(config: Config, host: H) -> Result<Reconciler<H>> {
        let mut reconciler = Reconciler {
            spending: SpendingTracker::new(&host),
            origin: host.now() - host.elapsed(),
            host,
            config,
            troubles: Vec::new(),
            idle: false,
            at_rest: false,
            config_is_new: false,
            departed: Default::default(),
            has_news: false,
            next_round: Default::default(),
            schedule: Schedule::default(),
            slurm_reader: SlurmReader::default(),
            job_updates: JobUpdateLimit::default(),
            sweep: Sweep::default(),
            runs: Runs::default(),
            log: Log::default(),
        };
        // Planning without Slurm changes nothing, and tells the schedule which Batch pools there are.
        reconciler.plan_and_save()?;
        reconciler.troubles.clear();
        if reconciler.a_dropped_node_waits()
            && let Some(earlier) = reconciler.host.earlier_config(&reconciler.config)
        {
            reconciler.departed = (reconciler.config.keep_tables_of(&earlier), reconciler.host.elapsed());
        }
        // The first round then follows a step back that no reconciler was there to see.
        reconciler.origin =
            reconciler.origin + plan::last_noted(reconciler.host.ledger()).since(reconciler.now());
        Ok(reconciler)
    }

    pub fn run(&mut self, until: Until) -> Ending {
        loop {
            match self.step(until) {
                Next::RestUntil(_) => self.take_replies(POLL),
                Next::End(ending) => return ending,
            }
        }
    }

    /// Runs a round if one is due.
    pub fn step(&mut self, until: Until) -> Next {
        self.take_replies(Duration::ZERO);
        match self.host.lock_status() {
            LockStatus::Held => {}
            LockStatus::Wanted => return Next::End(Ending::Replaced),
            LockStatus::Lost => return Next::End(Ending::LockLost),
        }
        let now = self.host.elapsed();
        self.schedule.glance(&mut self.host, now);
        if self.round_is_due_at() <= self.host.elapsed() {
            self.round();
            let done = match until {
                Until::Replaced => false,
                Until::Idle => self.idle,
                Until::Settled => self.at_rest || !self.troubles.is_empty(),
            };
            if done && !self.schedule.awaits_replies() {
                return Next::End(Ending::Done);
            }
        }
        Next::RestUntil(self.schedule.next_glance().into_iter().fold(self.round_is_due_at(), Duration::min))
    }

    /// Plans one round on fresh listings of every Batch pool, and carries nothing out.
    pub fn preview(&mut self) -> Result<Plan> {
        self.look_around();
        while self.sweep.is_unfinished(&self.config) {
            self.take_replies(POLL);
            self.look_around();
        }
        self.plan_and_save()?;
        self.troubles.clear();
        self.start_calls();
        self.update_spending();
        while self.schedule.awaits_replies() || self.spending.awaits_prices(&self.config) {
            self.take_replies(POLL);
            self.update_spending();
        }
        self.read_slurm()?;
        self.finished_jobs();
        self.update_spending();
        // However long the slowest account took, every listing counts as fresh.
        let now = self.now();
        let listings = self.schedule.observed.pools.values_mut().filter_map(|pool| pool.listing.as_mut());
        listings.for_each(|listing| listing.at = now);
        self.plan_and_save()
    }

    /// When Batch is next to be looked at, on the monotonic clock.
    pub fn next_look(&self) -> Option<Duration> {
        self.schedule.next_due().into_iter().chain(self.schedule.next_glance()).min()
    }

    fn round_is_due_at(&self) -> Duration {
        let (earliest, latest) = self.next_round;
        match self.has_news || self.host.ledger_has_changed() {
            true => earliest,
            false => self.schedule.next_due().map_or(latest, |due| due.clamp(earliest, latest)),
        }
    }

    fn round(&mut self) {
        self.reload_config();
        self.host.keep_records_private(&self.config);
        self.forget_departed_tables();
        self.follow_the_clock();
        self.look_around();
        self.gather_listings();
        self.look_around();
        let began = self.host.elapsed();
        self.troubles = Vec::from_iter(self.read_slurm().err().map(|error| format!("{error:#}")));
        self.take_replies(Duration::ZERO);
        self.has_news = false;
        let finished = self.finished_jobs();
        self.record(finished);
        self.update_spending();
        let (shortest, longest) = match self.plan_and_save() {
            Ok(plan) => {
                (self.idle, self.at_rest) = (plan.idle, plan.is_at_rest());
                let pause = longest_pause(&plan);
                self.act(plan);
                self.host.heartbeat(self.host.now());
                // However busy the cluster, slurmctld gets a third of its time without us.
                ((self.host.elapsed().saturating_sub(began) / 2).clamp(POLL, pause), pause)
            }
            Err(error) => {
                self.troubles = vec![format!("{error:#}")];
                (AFTER_AN_ERROR, AFTER_AN_ERROR)
            }
        };
        let now = self.host.elapsed();
        self.next_round = (now + shortest, now + longest);
        self.troubles.iter().for_each(|trouble| self.log.warn(trouble, now));
    }

    fn now(&self) -> Time {
        self.origin + self.host.elapsed()
    }

    /// Stored times are times of day, so when the clock is set they are moved along with it.
    fn follow_the_clock(&mut self) {
        let step = self.host.now().0.saturating_sub(self.now().0);
        let follow = |ledger: &mut _| plan::follow_clock_step(ledger, &mut self.schedule.observed, step);
        if step.unsigned_abs() >= SMALLEST_CLOCK_STEP && self.host.update_ledger(follow).is_ok() {
            self.origin.0 += step;
        }
    }

    /// A config that no longer loads must not stop VMs from being released, so the last good one stays.
    fn reload_config(&mut self) {
        match self.host.saved_config() {
            None => {}
            Some(Ok(config)) if config.state_dir != self.config.state_dir => {
                log::warn!("state_dir has changed; move its files and restart the reconciler");
            }
            Some(Ok(mut config)) => {
                log::info!("read {} again", config.path.display());
                self.departed = (config.keep_tables_of(&self.config), self.host.elapsed());
                (self.config, self.config_is_new, self.slurm_reader) = (config, true, SlurmReader::default());
            }
            Some(Err(error)) => log::error!("{error:#}; going on with the config as it was"),
        }
    }

    fn a_dropped_node_waits(&self) -> bool {
        let mut nodes = self.host.ledger().nodes.iter();
        nodes.any(|(name, node)| node.waiting.is_some() && self.config.node_set_of(name).is_none())
    }

    fn forget_departed_tables(&mut self) {
        let (count, since) = self.departed;
        if count > 0 && self.host.elapsed() > since + DEPARTURE && !self.a_dropped_node_waits() {
            self.config.node_sets.truncate(self.config.node_sets.len() - count);
            self.departed.0 = 0;
        }
    }

    /// Learns where we run, and which Batch pools carry our mark.
    fn look_around(&mut self) {
        self.schedule.observed.place = self.host.place(&self.config);
        self.sweep.advance(&self.config, &self.schedule.observed.place, &mut self.host);
    }

    /// Lists the Batch pools that are due, so that Slurm is read after them.
    fn gather_listings(&mut self) {
        let began = self.host.elapsed();
        self.start_calls();
        while self.schedule.awaits_reply_since(began) && self.host.elapsed() < began + GATHERING {
            self.take_replies((began + GATHERING).saturating_sub(self.host.elapsed()));
        }
    }

    fn start_calls(&mut self) {
        let calls = self.schedule.begin_due_listings(self.host.ledger(), self.host.elapsed());
        calls.into_iter().for_each(|call| self.host.start(call));
    }

    fn take_replies(&mut self, patience: Duration) {
        for reply in self.host.replies(patience) {
            let at = self.origin + reply.at;
            self.has_news |= self.schedule.absorb(reply, at);
        }
    }

    fn read_slurm(&mut self) -> Result<()> {
        self.schedule.observed.slurm = None;
        let view = self.slurm_reader.read(
            &self.config,
            &self.host.slurm(&self.config),
            !self.host.ledger().restraints.is_empty(),
            self.now(),
            self.host.elapsed(),
        )?;
        self.host.tell_prologs(Starts::of(&view.nodes, &view.jobs, view.at));
        self.schedule.observed.slurm = Some(view);
        Ok(())
    }

    fn finished_jobs(&mut self) -> Vec<EventKind> {
        let Some(slurm) = &self.schedule.observed.slurm else { return Vec::new() };
        let ledger = self.host.ledger();
        let ours = |node: &String| self.config.node_set_of(node).is_some() || ledger.nodes.contains_key(node);
        self.runs.finished(&slurm.jobs, ours, self.host.now())
    }

    fn update_spending(&mut self) {
        let jobs = self.schedule.observed.slurm.as_ref().map(|slurm| slurm.jobs.as_slice());
        self.spending.update(&self.config, jobs, &self.runs, &mut self.host);
    }

    fn plan_and_save(&mut self) -> Result<Plan> {
        self.schedule.observed.spending.clone_from(&self.spending.current);
        let orders = self.host.read_orders().inspect_err(|error| self.troubles.push(format!("{error:#}")));
        self.schedule.observed.orders = orders.ok();
        self.schedule.observed.jobs_to_update = self.job_updates.left(self.host.elapsed());
        self.schedule.note_busy_pools(self.host.elapsed());
        let (now, config_is_new) = (self.now(), std::mem::take(&mut self.config_is_new));
        let (mut plan, saved) = self.host.update_ledger(|ledger| {
            if config_is_new {
                plan::cut_cooldowns_short(&mut ledger.sources, now);
            }
            self.sweep.enrol(&mut ledger.pools);
            plan::plan(&self.config, ledger, &self.schedule.observed, now)
        })?;
        self.sweep.follow(&self.host.ledger().pools);
        plan.idle &= self.departed.0 == 0;
        if self.sweep.is_unfinished(&self.config) {
            plan.under_way.push(UnderWay::Sweep);
            plan.idle = false;
        }
        self.schedule.follow(self.host.ledger(), &plan);
        let pools = self.host.ledger().pools.values();
        self.troubles.extend(pools.filter_map(|pool| Some(pool.error.as_ref()?.to_string())));
        self.schedule.observed.store_error = saved.err().map(|error| format!("{error:#}"));
        if let Some(error) = &self.schedule.observed.store_error {
            self.troubles.push(error.clone());
            plan.keep_only_releases();
        }
        Ok(plan)
    }

    fn act(&mut self, plan: Plan) {
        let now = self.host.elapsed();
        self.log.plan(&plan, now);
        self.record(plan.events);
        // Any step so far may have hung on a file server for longer than the lock's lease.
        if !self.host.confirm_lock() {
            return;
        }
        for action in plan.pools {
            self.schedule.begin_write(action, now).into_iter().for_each(|call| self.host.start(call));
        }
        self.job_updates.count(&plan.slurm);
        for error in apply(&self.host.slurm(&self.config), &plan.slurm) {
            self.log.warn(&format!("{error:#}"), now);
        }
        self.host.announce(plan.announce, self.config.agent.port);
    }

    fn record(&mut self, events: Vec<EventKind>) {
        let at = self.host.now();
        if let Err(error) =
            self.host.append_history(events.into_iter().map(|kind| Event { at, kind }).collect())
        {
            self.log.warn(&format!("{error:#}"), self.host.elapsed());
        }
    }
}

/// How long Slurm may go unread after this round, if no hook calls and no listing comes in.
fn longest_pause(plan: &Plan) -> Duration {
    Duration::from_millis(match plan {
        Plan { slurm, .. } if !slurm.is_empty() => 500,
        // A job starts as soon as a round has seen its last node register.
        Plan { under_way, .. } if under_way.contains(&UnderWay::Registration) => 500,
        Plan { under_way, .. } if !under_way.is_empty() => 1000,
        Plan { idle: false, .. } => 4000,
        Plan { idle: true, .. } => 10_000,
    })
}

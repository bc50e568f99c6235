//! Follows the job from its submission until its VMs have gone.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::job::Srun;
use super::observer::Observer;
use super::order::{Order, QUEUE_TIME};
use super::questions::{self, Question};
use super::report::{Cause, Outcome, Stage};
use super::{release, stages};
use crate::check::findings::Status;
use azbatch_controller::detach::ensure_reconciler;
use azbatch_core::config::Config;
use azbatch_core::genconf::BATCH_PATIENCE;
use azbatch_core::hostlist::compress_sorted;
use azbatch_core::model::event::{Event, EventKind};
use azbatch_core::model::{Clock, Job, JobState, Slurm, Time, span};
use azbatch_report::narrate::sentence;
use azbatch_report::why::Present;
use azbatch_slurm::Client;
use azbatch_state::history::{Cursor, History};
use azbatch_state::ledger::{LedgerFile, Liveness};
use azbatch_sys::clock::SystemClock;

const POLL: Duration = Duration::from_secs(1);
/// Once srun has ended, the reconciler has this long to record what happened.
const LAST_WORD: Duration = Duration::from_secs(20);

/// Whoever waits for the check.
pub trait Audience {
    fn show(&self, outcome: &Outcome);
    fn say(&self, text: &str);
    /// Whether a signal has come since the last call.
    fn interrupts(&self) -> bool;
}

pub struct Run<'a> {
    pub config: &'a Config,
    pub slurm: &'a Client,
    pub order: &'a Order<'a>,
    pub audience: &'a dyn Audience,
    pub observer: Observer<'a>,
    pub began: Time,
    pub cursor: Cursor,
    pub srun: Srun,
    /// The job as Slurm last showed it.
    pub job: Option<Job>,
    pub events: Vec<Event>,
    pub outcomes: Vec<Outcome>,
}

impl Run<'_> {
    /// Returns when the job has given its answers, or at the first failure.
    pub fn follow_job(&mut self, questions: &[Question]) {
        let (clock, mut srun_ended) = (Instant::now(), None);
        loop {
            let result =
                self.srun.result().map(|it| it.as_ref().cloned().map_err(|error| format!("{error:#}")));
            let ended = result.as_ref().map(|_| *srun_ended.get_or_insert_with(|| SystemClock.now()));
            let _ = self.read_job_and_history();
            self.observer.look();

            let (events, now) = (self.events.clone(), SystemClock.now());
            let progress =
                stages::progress(self.order, self.job.as_ref().map(|job| job.id), self.began, &events);
            progress.passed.into_iter().skip(self.outcomes.len()).for_each(|outcome| self.add(outcome));
            let (stage, took) = (progress.stage, ended.unwrap_or(now).since(progress.since));
            let pending = self.job.as_ref().filter(|job| job.state == JobState::Pending);
            let was_placed = self.job.as_ref().is_some_and(|job| !job.nodes.is_empty());
            let has_waited = ended.is_some_and(|ended| now.since(ended) > LAST_WORD);
            let problem = match (progress.failure, result) {
                (Some(failure), _) => stages::failed(stage, failure, self.order.source),
                (_, Some(Ok(output))) if stage == Stage::Job => {
                    match questions::judge(questions, &output, &progress.addresses) {
                        Some(verdicts) => {
                            self.add(Outcome::new(stage, Status::Ok, "it ran on every node").after(took));
                            return verdicts.into_iter().for_each(|verdict| self.add(verdict));
                        }
                        None => job_failed(stage, "a node's answers did not arrive".into()),
                    }
                }
                (_, Some(Err(complaint))) if !was_placed && stage == Stage::Queue => {
                    stages::refused(self.order, complaint)
                }
                (_, Some(Err(complaint))) if has_waited => job_failed(stage, complaint),
                (_, Some(Ok(_))) if has_waited => Outcome::problem(
                    stage,
                    Cause::Other,
                    "the job ran, but the history does not show on which VMs",
                    "`slurm-azbatch check` tests the reconciler and `state_dir`",
                ),
                _ if self.audience.interrupts() => {
                    Outcome::problem(stage, Cause::Interrupted, "interrupted", "run the check again")
                }
                _ if pending.is_some_and(|job| stages::is_barred(job) || clock.elapsed() > QUEUE_TIME) => {
                    stages::refused(self.order, self.why())
                }
                _ if clock.elapsed()
                    > if stage == Stage::Queue { 2 * QUEUE_TIME } else { self.order.longest() } =>
                {
                    let cause = format!("after {}, {}", span(clock.elapsed()), self.why());
                    Outcome::problem(
                        stage,
                        Cause::TimedOut,
                        cause,
                        "`slurm-azbatch check` tests the hooks and the reconciler",
                    )
                }
                _ => {
                    sleep(POLL);
                    continue;
                }
            };
            return self.add(problem.after(took));
        }
    }

    /// Ends the job, and waits while the reconciler releases its VMs.
    pub fn release(&mut self) {
        let (clock, mut hinted, mut known) = (Instant::now(), false, 0);
        let outcome = loop {
            let released = self.try_to_release();
            let is_output = |event: &&Event| matches!(&event.kind, EventKind::StartTaskOutput { vm, .. } if vm.pool == self.order.source.name);
            self.events[known..]
                .iter()
                .filter(is_output)
                .for_each(|event| self.audience.say(&sentence(event)));
            known = self.events.len();
            const WATCH: &str =
                "the reconciler goes on removing the VMs; see with `slurm-azbatch status` that they go";
            match released {
                Ok(Some(message)) => break Outcome::new(Stage::Release, Status::Ok, message),
                _ if self.audience.interrupts() => {
                    break Outcome::problem(Stage::Release, Cause::Interrupted, "interrupted", WATCH);
                }
                // A resize that is under way may take all of its time before a removal can begin.
                _ if clock.elapsed() > self.order.source.allocation_timeout + BATCH_PATIENCE => {
                    let cause =
                        released.map_or_else(|error| format!("{error:#}"), |_| "VMs may remain".into());
                    break Outcome::problem(Stage::Release, Cause::TimedOut, cause, WATCH);
                }
                _ if !hinted && clock.elapsed() > 10 * POLL => {
                    self.audience.say("waiting for the VMs to go, which they do even if you press Ctrl-C");
                    hinted = true;
                }
                _ => sleep(POLL),
            }
        };
        self.add(outcome.after(clock.elapsed()));
    }

    fn try_to_release(&mut self) -> Result<Option<String>> {
        // While srun runs, it may not have submitted the job yet.
        let srun_has_ended = self.srun.result().is_some();
        if !srun_has_ended || self.job.as_ref().is_none_or(|job| job.state != JobState::Ended) {
            self.srun.cancel(self.slurm)?;
        }
        self.read_job_and_history()?;
        let sample = self.observer.look();
        let is_over = |job: &Job| matches!(job.state, JobState::Ended | JobState::Completing);
        if !srun_has_ended || !self.job.as_ref().is_none_or(is_over) {
            return Ok(None);
        }
        if self.job.as_ref().is_none_or(|job| job.nodes.is_empty()) && self.outcomes.len() == 1 {
            return Ok(Some("nothing was bought".into()));
        }
        let (nodes, ledger) = (self.slurm.nodes()?, LedgerFile::new(&self.config.state_dir).read()?);
        let Some(taken) = sample.and_then(|sample| release::finished(self.order, &nodes, &ledger, &sample))
        else {
            // It may be the hooks that are at fault, and then none of them has started a reconciler.
            return ensure_reconciler(self.config).map(|()| None);
        };
        Ok(Some(match taken.is_empty() {
            true => "no VM of the check is left".into(),
            false => format!(
                "another job has taken {} over; no other VM of the check is left",
                compress_sorted(taken)
            ),
        }))
    }

    fn add(&mut self, outcome: Outcome) {
        self.audience.show(&outcome);
        self.outcomes.push(outcome);
    }

    fn read_job_and_history(&mut self) -> Result<()> {
        match self.slurm.jobs()?.into_iter().find(|job| job.name == self.srun.job_name) {
            Some(job) => self.job = Some(job),
            // Slurm forgets a job some time after its end.
            None => self.job.iter_mut().for_each(|job| job.state = JobState::Ended),
        }
        let history = History::new(&self.config.state_dir);
        history.read_without_runs(&mut self.cursor, |line| self.events.extend(line.event()))
    }

    /// How the job stands, in the words of `slurm-azbatch why`.
    fn why(&self) -> String {
        let Some(job) = &self.job else { return "Slurm does not show the job".into() };
        let (config, now) = (self.config, SystemClock.now());
        let ledger = &LedgerFile::new(&config.state_dir).read().unwrap_or_default();
        let (nodes, liveness) = (self.slurm.nodes().ok(), Liveness::read(&config.state_dir, now));
        Present { config, ledger, nodes, jobs: None, left: Default::default(), liveness, now }.in_brief(job)
    }
}

fn job_failed(stage: Stage, cause: String) -> Outcome {
    let fix = "unless the message names another cause, let the VMs reach this machine on srun's ports \
               (SrunPortRange); slurmctld's log has more";
    Outcome::problem(stage, Cause::JobFailed, cause, fix)
}

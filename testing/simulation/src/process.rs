//! The reconciler's loop as `reconcile::running` has it, without threads and files.

use std::cell::RefCell;

use super::outside::Outside;
use super::ports::{BatchPort, SlurmPort};
use azbatch_controller::reconcile::apply::{SlurmReader, apply};
use azbatch_controller::reconcile::errand::{Errand, Report};
use azbatch_controller::reconcile::watch::{Watch, slurm_pause};
use azbatch_core::model::Time;
use azbatch_core::model::event::Event;
use azbatch_core::model::ledger::Ledger;
use azbatch_core::plan::{self, Plan};
use azbatch_state::accounting::Runs;

/// What outlives a process.
#[derive(Default)]
pub struct Disk {
    pub ledger: Ledger,
    pub history: Vec<Event>,
}

/// What a kill wipes out.
#[derive(Default)]
pub struct Process {
    watch: Watch,
    reader: SlurmReader,
    runs: Runs,
    /// The ledger in force, while it cannot be written.
    unsaved: Option<Ledger>,
    /// Reports of errands whose threads are still waiting for Azure.
    late: Vec<Report>,
    /// When its own pace asks for the next round.
    pub due: Time,
    /// The last round recorded nothing and asked for nothing.
    pub quiet: bool,
    pub idle: bool,
    pub has_read_slurm: bool,
    /// Slurm's version before the last read.
    pub slurm_seen: u64,
}

impl Process {
    pub fn start(outside: &RefCell<Outside>, disk: &mut Disk) -> Process {
        let mut process = Process::default();
        outside.borrow_mut().note("us", format_args!("started"));
        process.plan_and_save(outside, disk);
        process
    }

    /// When a pool is next to be listed, or a late report comes in.
    pub fn next_errand(&self, now: Time) -> Option<Time> {
        self.late.iter().map(|report| report.at).chain(self.watch.next_due(now)).min()
    }

    pub fn is_waiting(&self) -> bool {
        self.watch.is_waiting()
    }

    pub fn round(&mut self, outside: &RefCell<Outside>, disk: &mut Disk) {
        let now = || outside.borrow().now;
        let began = now();
        for report in self.late.extract_if(.., |report| report.at <= began) {
            self.watch.absorb(report);
        }
        let errands = self.watch.errands(began);
        self.run(errands, outside, disk);

        self.slurm_seen = outside.borrow().slurm.version;
        self.watch.observed.slurm = self.reader.read(&SlurmPort(outside), "demo", now()).ok();
        let Some(mut plan) = self.plan_and_save(outside, disk) else { return };
        self.idle = plan.idle;
        self.has_read_slurm |= self.watch.observed.slurm.is_some();
        self.quiet = plan.slurm.is_empty() && plan.pools.is_empty() && plan.events.is_empty();
        let pause = slurm_pause(&plan);
        plan.events.iter().for_each(|event| outside.borrow_mut().note_event(event));
        let jobs = self.watch.observed.slurm.as_ref().map(|slurm| &slurm.jobs);
        let runs = jobs.map(|jobs| self.runs.finished(jobs, |_| true, now())).unwrap_or_default();
        let events = runs.into_iter().chain(plan.events.drain(..));
        disk.history.extend(events.map(|what| Event { at: now(), kind: what }));

        // Writes have threads of their own, so either side may hear first.
        self.watch.queue(plan.pools, now());
        let (mut before, mut after) = (self.watch.writes(now()), Vec::new());
        if outside.borrow_mut().rng.bool() {
            std::mem::swap(&mut before, &mut after);
        }
        self.run(before, outside, disk);
        apply(&SlurmPort(outside), &plan.slurm);
        self.run(after, outside, disk);
        for (_, address) in plan.announce {
            let mut outside = outside.borrow_mut();
            if outside.reconciler_lives() {
                outside.deliver_datagram(address);
            }
        }
        self.due = self.next_errand(now()).into_iter().fold(now() + pause, Time::min);
    }

    fn run(&mut self, errands: Vec<Errand>, outside: &RefCell<Outside>, disk: &mut Disk) {
        for errand in errands {
            let port = BatchPort::new(outside, &errand.account.endpoint);
            let at = outside.borrow().now;
            let report = errand.run(&port, &port, &mut |what| disk.history.push(Event { at, kind: what }));
            if port.delay.get().is_zero() {
                self.watch.absorb(report);
            } else {
                self.late.push(report);
            }
        }
    }

    fn plan_and_save(&mut self, outside: &RefCell<Outside>, disk: &mut Disk) -> Option<Plan> {
        let outside = &mut *outside.borrow_mut();
        if !outside.reconciler_lives() {
            return None;
        }
        // A rebuild has only one listing to go by, so that one must be whole.
        if outside.listings_are_whole() && std::mem::take(&mut outside.controller.ledger_lost) {
            disk.ledger = Ledger::default();
            outside.note_lost_ledger();
        }
        let full = outside.now < outside.controller.disk_full_until;
        let mut ledger = match self.unsaved.take() {
            Some(ledger) => ledger,
            None if full => disk.ledger.clone(),
            None => std::mem::take(&mut disk.ledger),
        };
        let calls = std::mem::take(&mut outside.slurm.calls);
        if !full && outside.now >= outside.controller.hooks_lost_until {
            ledger.calls.extend(calls);
        }

        let mut plan = plan::plan(&outside.config, &mut ledger, &self.watch.observed, outside.now);
        self.watch.follow(&ledger, &plan);
        let unwritable = full && ledger != disk.ledger;
        self.watch.observed.store_error = unwritable.then(|| "No space left on device".to_owned());
        if unwritable {
            plan.keep_only_releases();
            self.unsaved = Some(ledger);
        } else {
            disk.ledger = ledger;
        }
        outside
            .note_round(self.watch.observed.slurm.as_ref().filter(|_| !unwritable).map(|view| &view.nodes));
        Some(plan)
    }
}

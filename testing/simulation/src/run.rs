//! One run: the outside and the reconciler, taking turns on one clock.

use std::cell::{Ref, RefCell};
use std::time::Duration;

use super::happening::Happening;
use super::outside::{Outside, Setup};
use super::process::{Disk, Process};
use super::{minutes, seconds};
use azbatch_core::model::Time;

/// Covers the hourly sweep of an empty pool, and a SuspendTimeout that runs out.
const TIME_TO_SETTLE: Duration = minutes(180);
/// Long enough for Batch to refill a target that was left too high.
const STAYS_SETTLED: Duration = seconds(70);
/// The real loop polls this often, so it never runs two rounds closer together.
const SHORTEST_REST: Duration = Duration::from_millis(20);

/// An invariant that was broken, or a wait that did not end.
pub type Verdict = Result<(), String>;

pub struct Run {
    outside: RefCell<Outside>,
    pub disk: Disk,
    process: Option<Process>,
    /// A reconciler is to be started, by systemd or by a hook.
    wanted: bool,
    last_round: Time,
    pub rounds: u64,
}

impl Run {
    pub fn new(setup: Setup) -> Run {
        let outside = Outside::new(setup);
        let last_round = outside.now;
        Run {
            outside: RefCell::new(outside),
            disk: Disk::default(),
            process: None,
            wanted: true,
            last_round,
            rounds: 0,
        }
    }

    pub fn outside(&self) -> Ref<'_, Outside> {
        self.outside.borrow()
    }

    pub fn outside_mut(&mut self) -> &mut Outside {
        self.outside.get_mut()
    }

    pub fn now(&self) -> Time {
        self.outside().now
    }

    pub fn happen(&mut self, happening: Happening) {
        self.outside_mut().bring_about(happening);
    }

    pub fn pass(&mut self, time: Duration) -> Verdict {
        self.pass_until(time, |_| false).map(drop)
    }

    /// Says whether the condition came to hold within `limit`.
    pub fn pass_until(
        &mut self,
        limit: Duration,
        condition: impl Fn(&Outside) -> bool,
    ) -> Result<bool, String> {
        let end = self.now() + limit;
        loop {
            if let Some(violation) = self.outside_mut().witness.violation.clone() {
                return Err(violation);
            }
            let holds = condition(&self.outside());
            if holds || self.now() >= end {
                return Ok(holds);
            }
            self.step(end);
        }
    }

    /// Waits until Batch agrees with Slurm and every job has had its turn, and until that has lasted.
    pub fn settle(&mut self) -> Verdict {
        let end = self.now() + TIME_TO_SETTLE;
        while self.pass_until(end.since(self.now()), |outside| outside.unsettled().is_none())? {
            if !self.pass_until(STAYS_SETTLED, |outside| outside.unsettled().is_some())? {
                return self.outside().check_drains_are_kept();
            }
        }
        Err(format!("it never settled: {}", self.outside().unsettled().unwrap_or_default()))
    }

    fn step(&mut self, end: Time) {
        let turn = self.reconcilers_turn();
        let outside = self.outside.get_mut();
        let next = [turn, outside.next_event()].into_iter().flatten().fold(end, Time::min);
        outside.advance_to(next);
        if turn.is_none_or(|turn| turn > next) {
            return;
        }
        outside.controller.killed = false;
        let process = self.process.get_or_insert_with(|| Process::start(&self.outside, &mut self.disk));
        process.round(&self.outside, &mut self.disk);
        let outside = self.outside.get_mut();
        (self.last_round, self.rounds) = (outside.now, self.rounds + 1);
        outside.check_step();
        self.wanted = outside.controller.killed;
        // Whoever starts a reconciler by hand after a kill tries until it has reached Slurm.
        if self.wanted
            || (outside.setup.detached && process.has_read_slurm && process.idle && !process.is_waiting())
        {
            outside.note("us", format_args!("gone"));
            self.process = None;
        }
    }

    /// The reconciler keeps its own pace while it has something to find or to do, and naps otherwise.
    fn reconcilers_turn(&self) -> Option<Time> {
        let outside = self.outside();
        let called = !outside.slurm.calls.is_empty();
        let Some(process) = &self.process else {
            return (self.wanted || called).then_some(outside.controller.restart_at);
        };
        let errand = process.next_errand(outside.now).unwrap_or(process.due);
        let nap = self.last_round + outside.setup.nap;
        let turn = match () {
            () if called && outside.now >= outside.controller.hooks_lost_until => outside.now,
            () if !outside.slurm_answers() => process.due.max(nap),
            () if !process.quiet || process.slurm_seen != outside.slurm.version => process.due,
            () if outside.has_unlisted_changes() || process.idle => errand,
            () => process.due.max(nap),
        };
        Some(turn.max(self.last_round + SHORTEST_REST))
    }
}

//! One run: the outside and the reconciler, taking turns on one clock.

use std::cell::{Ref, RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use azbatch_controller::reconcile::ports::Store;
use azbatch_controller::reconcile::{Ending, Next, Reconciler, Until};
use azbatch_core::model::Time;

use crate::happening::Happening;
use crate::host::{Disk, SimulatedHost};
use crate::invariants::Verdict;
use crate::outside::{Outside, Setup};
use crate::slurm::JobSpec;
use crate::units::{minutes, seconds, time_of};
use crate::witness::has_admins_drain;

/// Covers the hourly sweep of an empty pool, and a SuspendTimeout that runs out.
const TIME_TO_SETTLE: Duration = minutes(180);
/// Long enough for Batch to refill a target that was left too high.
const STAYS_SETTLED: Duration = seconds(70);

pub struct Run {
    outside: Rc<RefCell<Outside>>,
    /// While a process runs, it has the disk.
    disk: Disk,
    process: Option<Process>,
    /// A reconciler is to be started, by systemd or by hand.
    wanted: bool,
    pub rounds: u64,
}

struct Process {
    reconciler: Reconciler<SimulatedHost>,
    /// When it asked to go on.
    due: Time,
    /// It knew of a hook's call when it asked.
    saw_call: bool,
    last_round: Time,
}

impl Run {
    pub fn new(setup: Setup) -> Run {
        let outside = Rc::new(RefCell::new(Outside::new(setup)));
        Run { outside, disk: Disk::default(), process: None, wanted: true, rounds: 0 }
    }

    pub fn outside(&self) -> Ref<'_, Outside> {
        self.outside.borrow()
    }

    pub fn outside_mut(&self) -> RefMut<'_, Outside> {
        self.outside.borrow_mut()
    }

    pub fn disk(&self) -> &Disk {
        self.process.as_ref().map_or(&self.disk, |process| &process.reconciler.host.disk)
    }

    pub fn disk_mut(&mut self) -> &mut Disk {
        self.process.as_mut().map_or(&mut self.disk, |process| &mut process.reconciler.host.disk)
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
            if let Some(violation) = self.outside().witness.violation.clone() {
                return Err(violation);
            }
            let holds = condition(&self.outside());
            if holds || self.now() >= end {
                return Ok(holds);
            }
            let turn = self.reconcilers_turn();
            let next = [turn, self.outside().next_event()].into_iter().flatten().fold(end, Time::min);
            self.outside_mut().advance_to(next);
            if turn.is_some_and(|turn| turn <= next) {
                self.let_reconciler_run();
            }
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

    /// Starts a job on all nodes of each table that no administrator has drained and no budget holds back.
    pub fn every_node_runs_a_job_after_a_reconfigure(&mut self) -> Verdict {
        self.happen(Happening::Reconfigure);
        let tables = self.outside().config.node_sets.clone();
        let mut jobs = Vec::new();
        for table in tables.iter().filter(|table| table.budget.per_hour.is_none()) {
            let slurm = &mut self.outside_mut().slurm;
            let usable = table
                .node_names()
                .filter_map(|name| slurm.node(&name))
                .filter(|node| !has_admins_drain(&node.view()));
            let (nodes, constraint) = (usable.count(), Some(table.name.clone()));
            let spec = JobSpec { nodes, cpus: 1, runtime: seconds(1), requeueable: true, constraint };
            jobs.extend((nodes > 0).then(|| slurm.submit(spec)));
        }
        let all_ran = |outside: &Outside| jobs.iter().all(|&job| outside.slurm.job(job).succeeded());
        match self.pass_until(TIME_TO_SETTLE, all_ran)? {
            true => Ok(()),
            false => {
                Err(format!("7: after a reconfigure, {}", self.outside().unsettled().unwrap_or_default()))
            }
        }
    }

    fn let_reconciler_run(&mut self) {
        if std::mem::take(&mut self.outside_mut().controller.ledger_to_restore) {
            self.process.take().into_iter().for_each(|process| self.disk = process.reconciler.host.disk);
            self.disk.ledger = self.disk.backup.clone();
            self.outside_mut().note_lost_ledger();
        }
        self.outside_mut().controller.started_by_hand = false;
        let mut process = self.process.take().unwrap_or_else(|| self.start_process());
        // Whoever starts a reconciler by hand after a kill tries until it has reached Slurm.
        let may_exit = self.outside().setup.detached && self.outside().controller.has_reached_slurm;
        let next = process.reconciler.step(if may_exit { Until::Idle } else { Until::Replaced });
        let mut outside = self.outside.borrow_mut();
        outside.check_step();
        let rounds = std::mem::take(&mut process.reconciler.host.rounds);
        if rounds > 0 {
            (process.last_round, self.rounds) = (outside.now, self.rounds + rounds);
        }
        self.wanted = outside.controller.killed || matches!(next, Next::End(Ending::LockLost));
        match next {
            Next::RestUntil(due) if !self.wanted => {
                drop(outside);
                (process.due, process.saw_call) =
                    (time_of(due), process.reconciler.host.ledger_has_changed());
                self.process = Some(process);
            }
            _ => {
                outside.note("us", format_args!("gone"));
                self.disk = process.reconciler.host.disk;
            }
        }
    }

    fn start_process(&mut self) -> Process {
        let mut outside = self.outside.borrow_mut();
        outside.note("us", format_args!("started"));
        (outside.controller.killed, outside.controller.has_reached_slurm) = (false, false);
        outside.controller.lock_lost = false;
        let witness = &mut outside.witness;
        witness.clock_step_was_missed |=
            witness.clock_stepped.is_some_and(|at| at + seconds(15) > witness.last_whole_round);
        // A kill before the first save would be the same as starting later.
        let (config, kill) = (outside.config.clone(), outside.controller.kill_after.take());
        drop(outside);
        let host = SimulatedHost::new(self.outside.clone(), std::mem::take(&mut self.disk));
        let reconciler = Reconciler::new(config, host).expect("only a kill fails an update of the ledger");
        self.outside_mut().controller.kill_after = kill;
        Process { reconciler, due: self.now(), saw_call: false, last_round: self.now() }
    }

    /// The reconciler goes on when it asks to, as long as it has something to find or to do. Otherwise it is
    /// left asleep for a while, which a busy machine could also do to it.
    fn reconcilers_turn(&self) -> Option<Time> {
        let outside = self.outside();
        let Some(process) = &self.process else {
            return (self.wanted || outside.controller.started_by_hand || !outside.slurm.calls.is_empty())
                .then_some(outside.controller.restart_at);
        };
        let Process { reconciler, due, .. } = process;
        let listing = reconciler.next_look().map_or(*due, time_of);
        let nap = process.last_round + outside.setup.nap;
        let turn = match () {
            () if reconciler.host.ledger_has_changed() => {
                if process.saw_call {
                    *due
                } else {
                    outside.now
                }
            }
            () if !outside.slurm_answers() => nap.max(*due),
            () if outside.controller.has_work || outside.controller.slurm_seen != outside.slurm.version => {
                *due
            }
            () if outside.has_unlisted_changes() || reconciler.idle => listing.max(*due),
            () => nap.max(*due),
        };
        Some(reconciler.host.next_reply().map_or(turn, |reply| reply.min(turn)))
    }
}

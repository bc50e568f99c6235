//! Follows each of our names through Slurm's power states.

use std::collections::BTreeMap;

use super::action::Pace;
use super::reasons;
use super::round::{Name, Round, VmAt};
use crate::model::event::EventKind;
use crate::model::ledger::{Cause, NodeRecord, Stage};
use crate::model::{Activity, JobId, NodeUpdate, Power, VmState};

/// What the later steps need to know about the names.
#[derive(Default)]
pub(super) struct Names<'a> {
    /// Powering up, without a VM.
    pub requests: Vec<Request<'a>>,
    /// The set of each name that has a job and is about to be powered up.
    pub imminent: Vec<usize>,
    /// Off or powering down, and ours to hold back or let go.
    pub resting: Vec<Resting<'a>>,
    /// Up, with no job.
    pub idle: Vec<Name<'a>>,
    /// Up and open to new jobs, each with the set that pays for its VM.
    pub open: Vec<(Name<'a>, usize)>,
}

pub(super) struct Request<'a> {
    pub name: Name<'a>,
    pub set: usize,
    /// A VM that failed under this name still exists, and its slurmd could yet register.
    pub fenced: bool,
}

pub(super) struct Resting<'a> {
    pub name: Name<'a>,
    /// Its old VM still exists, so its POWERING_DOWN must go on.
    pub fenced: bool,
}

/// Names that fail together, by reason.
pub(super) type Failures<'a> = BTreeMap<String, Vec<Name<'a>>>;

impl<'a> Round<'a> {
    pub(super) fn follow_names(&mut self) -> Names<'a> {
        let mut serving = self.named_vms(Stage::serves_a_name);
        let (retired, failed) =
            (self.named_vms(Stage::is_retired), self.named_vms(|stage| stage == Stage::Failed));
        let (mut names, mut failures) = (Names::default(), Failures::new());
        for name in self.ours.clone() {
            let vm = serving.remove(name.name);
            match name.node.power {
                // The agent reports missing GPUs itself, as slurmd will not start without them.
                Power::PoweringUp
                    if vm.is_some() && reasons::is_misfit(name.node) && !reasons::ours(name.node) =>
                {
                    self.live_record(name);
                    self.release_misfit(name, vm.as_ref(), &mut failures);
                }
                Power::PoweringUp => {
                    let fenced = failed.contains_key(name.name);
                    self.follow_powering_up(name, vm, fenced, &mut names, &mut failures);
                }
                Power::On => self.follow_up(name, vm, &mut names, &mut failures),
                Power::PoweringDown | Power::Off => {
                    self.follow_down(name, vm, retired.contains_key(name.name), &mut names);
                }
            }
        }
        self.fail_names(failures);

        // Slurm does not list these at all: they are deleted, or off and hidden.
        for (name, vm) in serving {
            if !self.runs_a_job(&name) {
                self.release(&vm, "Slurm no longer lists its node");
            }
        }
        let (slurm, jobs_on) = (self.slurm, &self.jobs_on);
        self.ledger
            .nodes
            .retain(|name, _| slurm.nodes.contains_key(name) || jobs_on.contains_key(name.as_str()));
        names
    }

    /// The record of a name that is up or coming up, with what we may need after Slurm has wiped it.
    fn live_record(&mut self, name: Name) -> &mut NodeRecord {
        let jobs: Vec<JobId> = self.jobs_on.get(name.name).into_iter().flatten().map(|job| job.id).collect();
        let record = self.ledger.nodes.entry(name.name.to_owned()).or_default();
        if record.released || record.asked == Default::default() {
            let (failure, foreign_drain) = (record.failure.take(), record.foreign_drain.take());
            *record = NodeRecord { asked: self.now, failure, foreign_drain, ..NodeRecord::default() };
        }
        let node = name.node;
        let out_of_use = node.drained || node.activity == Activity::Down;
        if !out_of_use || !jobs.is_empty() {
            record.jobs = jobs;
        }
        // POWER_DOWN_ASAP drains too, but only until the node is off.
        if (!node.power_down_pending || node.activity == Activity::Down)
            && !node.reason_is_ours()
            && (!reasons::is_misfit(node) || reasons::foreign(node).is_some())
        {
            record.foreign_drain = reasons::foreign(node).filter(|_| out_of_use).map(str::to_owned);
        }
        record
    }

    fn follow_powering_up(
        &mut self,
        name: Name<'a>,
        mut vm: Option<VmAt>,
        fenced: bool,
        names: &mut Names<'a>,
        failures: &mut Failures<'a>,
    ) {
        if vm.is_some() && self.runs_a_job(name.name) {
            return;
        }
        if let Some(old) = vm.take_if(|at| self.vm(at).is_some_and(|vm| vm.stage == Stage::Registered)) {
            self.release(&old, "Slurm has powered its node down and up again");
            self.ledger.nodes.entry(name.name.to_owned()).or_default().released = true;
        }
        self.live_record(name).failure = None;
        if name.node.activity == Activity::Down {
            return self.force_off(name, "it is down");
        }
        if name.node.drained && reasons::ours(name.node) {
            self.updates.node(name.name, NodeUpdate::Undrain, "it was asked for while held back");
        }
        if let Some(address) = vm.and_then(|at| self.vm(&at)?.address) {
            if name.node.address != Some(address) {
                self.updates.address(name.name, address);
            }
            self.plan.announce.push((name.name.to_owned(), address));
            return self.wait("VMs have their names, and slurmd has yet to register");
        }
        let Some(set) = name.set else {
            return failures.entry(reasons::LEFT_THE_CONFIG.to_owned()).or_default().push(name);
        };
        if name.node.address.is_some() {
            if self.awaits_first_look(set) {
                return;
            }
            self.updates.unaddress(name.name);
        }
        names.requests.push(Request { name, set, fenced });
    }

    fn follow_up(
        &mut self,
        name: Name<'a>,
        vm: Option<VmAt>,
        names: &mut Names<'a>,
        failures: &mut Failures<'a>,
    ) {
        let node = name.node;
        let record = self.live_record(name);
        record.waiting = None;
        let failure = record.failure.clone();
        let listed = vm.as_ref().and_then(|at| self.view(&at.pool)?.vms.get(&at.id));
        if node.address.is_none()
            && node.activity != Activity::Down
            && !node.power_down_pending
            && let Some(address) =
                listed.filter(|vm| vm.state != VmState::Preempted).and_then(|vm| vm.address)
        {
            self.updates.address(name.name, address);
        }
        let broken = listed.filter(|vm| matches!(vm.state, VmState::Unusable | VmState::StartTaskFailed));
        let foreign = reasons::foreign(node).is_some();
        // Slurm can show the node of a suspended job as idle.
        let has_job = node.has_job() || self.runs_a_job(name.name);

        if node.reboot.is_some_and(|reboot| reboot.issued) && !has_job {
            self.release_rebooting(name);
        } else if node.activity == Activity::Down && (foreign || reasons::ours(node)) {
            // We set no node down while its VM serves, so this reason is an old one, and the node has rebooted.
            if vm.is_some() && !foreign && !node.drained && !node.power_down_pending {
                self.note_lost_jobs(&[name], "Slurm lost the node (Node unexpectedly rebooted)");
            }
            self.force_off(name, "it is down");
        } else if let Some(reason) = failure {
            failures.entry(reason).or_default().push(name);
        } else if reasons::is_misfit(node) && !reasons::ours(node) {
            self.release_misfit(name, vm.as_ref(), failures);
        } else if node.activity == Activity::Down {
            // Slurm has thrown its jobs off already. It could put the node back by itself and start another
            // job there, so drain it first.
            let reason =
                format!("Slurm lost the node ({})", reasons::last_verdict(node).unwrap_or("no reason given"));
            self.note_lost_jobs(&[name], &reason);
            self.drain(name, &reason, "Slurm has lost it");
        } else if node.drained && !has_job && (reasons::ours(node) || broken.is_some()) {
            self.force_off(name, "it is drained and its jobs have ended");
        } else if let Some(broken) = broken.filter(|_| !node.drained) {
            self.drain(name, &reasons::broken_vm(broken), "its VM is broken, but may be running a job");
        } else if node.power_down_pending && !has_job {
            self.wait("Slurm is about to power nodes down");
        } else if !node.drained {
            let payer = vm.and_then(|at| {
                let priority = self.vm(&at)?.priority;
                self.set_at(&at.pool, priority)
            });
            names.open.extend(payer.map(|set| (name, set)));
            names.idle.extend(Some(name).filter(|_| !has_job));
        }
    }

    /// A new VM meets the request. The drain comes first, since Slurm may put the node back by itself.
    fn release_rebooting(&mut self, name: Name) {
        let why = "Slurm has told it to reboot";
        match reasons::foreign(name.node) {
            Some(_) if name.node.drained => self.force_off(name, why),
            Some(theirs) => self.updates.node(name.name, NodeUpdate::Drain(theirs.to_owned()), why),
            None if name.node.drained && reasons::ours(name.node) => self.force_off(name, why),
            None => self.drain(name, reasons::REBOOTED, why),
        }
    }

    /// Every VM of that size will be the same, so the set stops buying at once.
    fn release_misfit(&mut self, name: Name<'a>, vm: Option<&VmAt>, failures: &mut Failures<'a>) {
        // Slurm has drained it, so a job that does run there is its last.
        if self.runs_a_job(name.name) {
            return;
        }
        let Some(set) = name.set else { return self.force_off(name, "its VM is too small") };
        let reason = reasons::misfit(name.node, &self.config.node_sets[set]);
        let source = vm.and_then(|at| Some((at, self.vm(at)?.priority)));
        let source = source.and_then(|(at, priority)| self.set_at(&at.pool, priority));
        self.cool_down(source.unwrap_or(set), Cause::Boot, &reason);
        failures.entry(reason).or_default().push(name);
    }

    fn follow_down(&mut self, name: Name<'a>, vm: Option<VmAt>, has_retired_vm: bool, names: &mut Names<'a>) {
        let node = name.node;
        // The second witness: whatever the node's state says, the queue must agree.
        if vm.is_some() && self.runs_a_job(name.name) {
            return;
        }
        let timed_out = node.activity == Activity::Down && reasons::timed_out(node);
        if timed_out && self.ledger.nodes.get(name.name).is_some_and(|record| !record.released) {
            self.note_lost_jobs(&[name], "the node did not come up within Slurm's ResumeTimeout");
        }
        match &vm {
            Some(at) if timed_out => {
                self.fail_boot(at, "slurmd did not register within Slurm's ResumeTimeout")
            }
            Some(at) => self.release(at, "Slurm has powered its node down"),
            None => {}
        }
        // Without a ledger, the address is all that ties a name to its VM.
        let unknown = node.address.is_some() && name.set.is_some_and(|set| self.awaits_first_look(set));
        let fenced = vm.is_some() || has_retired_vm || unknown;
        if node.address.is_some() && !unknown && !node.has_job() {
            self.updates.node(name.name, NodeUpdate::ResetAddress, "its VM is released");
        }

        let foreign = reasons::foreign(node).filter(|_| node.drained || node.activity == Activity::Down);
        let mut saved = None;
        if let Some(record) = self.ledger.nodes.get_mut(name.name) {
            saved = record.foreign_drain.take().filter(|_| foreign.is_none());
            *record = NodeRecord {
                asked: record.asked,
                released: true,
                foreign_drain: saved.clone(),
                ..NodeRecord::default()
            };
            if saved.is_none()
                && !fenced
                && (node.power == Power::Off || foreign.is_some() || name.set.is_none())
            {
                self.ledger.nodes.remove(name.name);
            }
        }

        if foreign.is_some() {
            // RESUME would clear their drain, so SuspendTimeout is left to run out.
        } else if let Some(reason) = saved {
            self.updates.node(
                name.name,
                NodeUpdate::Drain(reason),
                "powering down cleared someone else's drain",
            );
        } else if node.power == Power::Off && node.has_job() {
            names.imminent.extend(name.set);
        } else if node.power_down_pending && node.power == Power::Off {
            self.wait("Slurm is about to power nodes down");
        } else if timed_out && fenced && node.power == Power::Off {
            self.force_off(name, "only POWERING_DOWN keeps its VM from registering");
        } else {
            names.resting.push(Resting { name, fenced });
        }
    }

    /// Whether a pool that may hold this set's VMs has not been read yet.
    fn awaits_first_look(&mut self, set: usize) -> bool {
        let keys = self.chain(set).map(|source| &self.config.node_sets[source].source.key);
        let unread: Vec<_> =
            keys.filter(|key| self.sight(key).is_none_or(|sight| sight.tried.is_none())).collect();
        for key in &unread {
            self.watch(key, Pace::Changing);
        }
        !unread.is_empty()
    }

    pub(super) fn drain(&mut self, name: Name, reason: &str, why: &'static str) {
        self.updates.node(name.name, NodeUpdate::Drain(reasons::for_slurm(reason)), why);
        self.wait("nodes are being drained");
    }

    fn force_off(&mut self, name: Name, why: &'static str) {
        if !name.node.power_down_pending || name.node.power == Power::PoweringUp {
            self.updates.node(name.name, NodeUpdate::PowerDownForce, why);
        }
        self.wait("Slurm is about to power nodes down");
    }

    /// Tells Slurm that these names will not serve, so that it requeues their jobs at once.
    pub(super) fn fail_names(&mut self, failures: Failures<'a>) {
        for (reason, names) in failures {
            self.note_lost_jobs(&names, &reason);
            let down = NodeUpdate::Down(reasons::for_slurm(&reason));
            for name in names {
                if name.node.address.is_none() {
                    self.updates.unaddress(name.name);
                }
                self.updates.node(name.name, down.clone(), "it has no VM that works");
                self.force_off(name, "it is down");
            }
        }
    }

    fn note_lost_jobs(&mut self, names: &[Name], reason: &str) {
        let records = names.iter().filter_map(|name| self.ledger.nodes.get(name.name));
        let mut jobs: Vec<JobId> = records.flat_map(|record| record.jobs.iter().copied()).collect();
        jobs.sort_unstable();
        jobs.dedup();
        for &job in &jobs {
            self.note_lost_job(job, reason);
        }
        let nodes = names.iter().map(|name| name.name.to_owned()).collect();
        self.plan.events.push(EventKind::NodesFailed { nodes, jobs, reason: reason.to_owned() });
    }
}

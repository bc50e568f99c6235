//! A model of slurmctld: its nodes' power states, and jobs as far as they move those.

mod commands;
mod power;
mod scheduler;
mod tests;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use batch_sim::VmKey;

use azbatch_core::model::ledger::HookCall;
use azbatch_core::model::{Activity, Job, JobId, JobState, Node, Power, Time};

const SECOND: Duration = Duration::from_secs(1);
/// How long a node may be silent before Slurm itself sets it DOWN.
const SLURMD_TIMEOUT: Duration = Duration::from_secs(300);
/// How long Slurm lists a job that has ended.
const MIN_JOB_AGE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub suspend_time: Duration,
    pub resume_timeout: Duration,
    pub suspend_timeout: Duration,
    /// From a batch job's nodes being up to its start. Without our prolog, Slurm takes up to 30 s.
    pub configuring: Duration,
    /// Whether a Reason stays when its node is back in service, and Slurm's verdicts are added to it. So
    /// it is in 24.11, and not in 22.05.
    pub keeps_reasons: bool,
    /// Slurm never powers a drained node down by itself, as with `SuspendExcStates=DRAIN` or `keep_up`.
    pub exempts_drained: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ModelNode {
    pub name: String,
    /// What Slurm shows, except for `activity`, which follows from `down` and `cpus_in_use`.
    pub shown: Node,
    pub weight: u32,
    pub down: bool,
    pub cpus_in_use: u32,
    /// When its power state last changed, or it last had a job.
    pub since: Time,
    pub power_up_asked: bool,
    /// The VM whose slurmd registered last.
    pub vm: Option<VmKey>,
    /// Since when that slurmd has not answered.
    pub silent_since: Option<Time>,
    /// A reconfigure found it not responding, so Slurm does not schedule it.
    pub unavailable: bool,
    /// Its power-up was asked for by hand, and not for a job.
    pub up_by_hand: bool,
    /// It is the site's own: always on, and none of our business.
    pub on_premises: bool,
}

impl ModelNode {
    pub fn view(&self) -> Node {
        let busy = if self.cpus_in_use > 0 { Activity::Busy } else { Activity::Idle };
        Node { activity: if self.down { Activity::Down } else { busy }, ..self.shown.clone() }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.shown.power, Power::On | Power::PoweringUp)
    }

    /// A job or an administrator waits for it to come up.
    pub fn awaits_a_vm(&self) -> bool {
        self.vm.is_none() && (self.cpus_in_use > 0 || (self.up_by_hand && self.is_live()))
    }

    pub fn takes_jobs(&self) -> bool {
        let node = &self.shown;
        !(self.down
            || self.unavailable
            || node.drained
            || node.power_down_pending
            || node.power == Power::PoweringDown)
    }

    fn answers(&self) -> bool {
        self.shown.power == Power::On
            && self.silent_since.is_none()
            && (self.vm.is_some() || self.on_premises)
    }
}

/// What a user asks for.
#[derive(Clone, Debug)]
pub struct JobSpec {
    pub nodes: usize,
    /// On each node.
    pub cpus: u32,
    pub runtime: Duration,
    /// False for srun and salloc.
    pub requeueable: bool,
    /// Only nodes of this pool will do.
    pub constraint: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ModelJob {
    pub spec: JobSpec,
    pub shown: Job,
    /// Indices of its nodes.
    nodes: Vec<usize>,
    /// When it starts, ends or stops completing, if that is known.
    due: Option<Time>,
    /// It lost a node during this run.
    pub failed: bool,
    pub held: bool,
}

impl ModelJob {
    pub fn succeeded(&self) -> bool {
        self.shown.state == JobState::Ended && !self.failed
    }
}

/// What a job has had of one VM.
pub struct ModelRun {
    pub job: JobId,
    pub vm: VmKey,
    pub cpus: u32,
    pub from: Time,
    pub to: Time,
}

pub struct Slurmctld {
    pub settings: Settings,
    pub now: Time,
    pub nodes: Vec<ModelNode>,
    /// Job n is at index n - 1.
    pub jobs: Vec<ModelJob>,
    /// The indices of those that it has not forgotten.
    listed: Vec<usize>,
    pub runs: Vec<ModelRun>,
    /// Hook calls that have not been handed on yet.
    pub calls: Vec<HookCall>,
    /// Names that have hit ResumeTimeout, with the time of their request.
    pub timed_out: Vec<(String, Time)>,
    /// Counts changes, so that a watcher can tell whether it has missed one.
    pub version: u64,
    next_pass: Option<Time>,
}

impl Slurmctld {
    pub fn new(settings: Settings, nodes: Vec<ModelNode>, now: Time) -> Slurmctld {
        let (jobs, listed, runs, calls, timed_out) = Default::default();
        Slurmctld { settings, now, nodes, jobs, listed, runs, calls, timed_out, version: 0, next_pass: None }
    }

    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.nodes.iter().position(|node| node.name == name)
    }

    pub fn node(&self, name: &str) -> Option<&ModelNode> {
        self.nodes.iter().find(|node| node.name == name)
    }

    pub fn job(&self, id: JobId) -> &ModelJob {
        &self.jobs[id as usize - 1]
    }

    pub fn listed(&self) -> impl Iterator<Item = &ModelJob> {
        self.listed.iter().map(|&index| &self.jobs[index])
    }

    pub fn nodes_of<'a>(&'a self, job: &'a ModelJob) -> impl Iterator<Item = &'a ModelNode> {
        job.nodes.iter().map(|&index| &self.nodes[index])
    }

    /// What `scontrol reconfigure` and a restart do to the nodes.
    pub fn reconfigure(&mut self) {
        for node in &mut self.nodes {
            node.unavailable =
                node.shown.power == Power::Off && node.shown.not_responding && node.cpus_in_use == 0;
        }
        self.changed();
    }

    pub fn node_views(&self) -> BTreeMap<String, Node> {
        self.nodes.iter().map(|node| (node.name.clone(), node.view())).collect()
    }

    /// The name that is powering up with this address: what an agent looks for.
    pub fn name_waiting_at(&self, address: IpAddr) -> Option<&str> {
        let waits =
            |node: &&ModelNode| node.shown.power == Power::PoweringUp && node.shown.address == Some(address);
        self.nodes.iter().find(waits).map(|node| node.name.as_str())
    }

    /// When slurmctld next looks at its nodes and jobs.
    pub fn next_event(&self) -> Option<Time> {
        self.next_pass
    }

    /// One pass of the scheduler and of the power-saving loop.
    pub fn pass(&mut self) {
        let before = self.version;
        self.next_pass = None;
        self.listed
            .retain(|&index| self.jobs[index].shown.ended.is_none_or(|at| self.now < at + MIN_JOB_AGE));
        self.save_power();
        self.move_jobs_on();
        if self.version == before {
            let nodes = self.nodes.iter().filter_map(|node| self.deadline(node));
            let jobs = self.listed().filter_map(|job| job.due.or(job.shown.eligible));
            self.next_pass = nodes.chain(jobs).filter(|due| *due > self.now).min();
        }
    }

    /// Slurm acts on a change within a second.
    fn changed(&mut self) {
        self.version += 1;
        let soon = self.now + SECOND;
        self.next_pass = Some(self.next_pass.map_or(soon, |due| due.min(soon)));
    }
}

//! How a job or a node stands, and what happens next.
//!
//! What is waited for, until when and what follows are the planner's answers, read from the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::present::Present;
use crate::display::Stamp;
use crate::jobs::{is_restrained, note_explains_wait, note_on};
use crate::out_of_service::{self, OutOfService};
use azbatch_core::config::values::Limit;
use azbatch_core::config::{NodeSet, NodeSetId, Source};
use azbatch_core::hostlist::{self, compress_sorted};
use azbatch_core::model::event::{Event, EventKind};
use azbatch_core::model::ledger::{Cause, PoolRecord};
use azbatch_core::model::reasons::{Cap, Wait};
use azbatch_core::model::{Activity, Job, JobState, Node, Power, Time, span};
use azbatch_core::plan;

const UNKNOWN: &str = "is in an unknown state, since Slurm does not show it";

pub(super) const WHEN_THERE_IS_MONEY: &str =
    "it goes on by itself once the budget has room again, or has been raised";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Step {
    /// When, if it is on a timer.
    pub at: Option<Stamp>,
    pub text: String,
}

pub(super) fn soon(text: impl Into<String>) -> Step {
    Step { at: None, text: text.into() }
}

fn at(time: Time, text: impl Into<String>) -> Step {
    Step { at: Some(Stamp(time)), text: text.into() }
}

/// The state, as the rest of a sentence about the subject, and the steps to come.
type Outlook = (String, Vec<Step>);

impl Present<'_> {
    /// How the job stands and what it waits for, in one line.
    pub fn in_brief(&self, job: &Job) -> String {
        let (state, next) = self.outlook_of_job(Some(job));
        let steps = next.iter().filter(|step| step.at.is_none());
        steps.fold(format!("job {} {state}", job.id), |line, step| format!("{line}; {}", step.text))
    }

    pub(super) fn outlook_of_job(&self, job: Option<&Job>) -> Outlook {
        let Some(job) = job else {
            return (if self.jobs.is_some() { "has ended" } else { UNKNOWN }.into(), Vec::new());
        };
        match job.state {
            JobState::Pending => self.pending(job),
            JobState::Configuring => self.configuring(job),
            JobState::Running => (format!("runs on {}", compress_sorted(&job.nodes)), Vec::new()),
            JobState::Completing => {
                let since = job.nodes.iter().filter_map(|name| self.stuck_since(name)).min();
                (
                    "is leaving its nodes".into(),
                    Vec::from_iter(since.map(|since| self.end_of_completing(since))),
                )
            }
            JobState::Ended => (with_old_note("has ended".into(), job), Vec::new()),
        }
    }

    fn pending(&self, job: &Job) -> Outlook {
        if let Some(note) = note_on(job).filter(|_| is_restrained(job)) {
            let next = self.stalled().into_iter().chain([soon(WHEN_THERE_IS_MONEY)]);
            return (format!("is pending ({}): {note}", job.reason), next.collect());
        }
        let misfit = self.misfit(job);
        let mut next = Vec::from_iter(misfit.iter().cloned().chain(own_obstacle(job)).map(soon));
        next.extend(job.eligible.filter(|&time| time > self.now).map(|time| at(time, "Slurm lets it start")));
        let state = format!("is pending ({})", job.reason);
        if misfit.is_some() {
            return (with_old_note(state, job), next);
        }
        let asked_for = |name: &str| job.partition.split(',').any(|partition| partition == name);
        let partitions = || self.config.partitions.iter().filter(|partition| asked_for(&partition.name));
        let mut held_back = Vec::new();
        for pool in &self.config.node_sets {
            if partitions().any(|partition| partition.node_sets.contains(&pool.id)) {
                let obstacles = self.obstacles_of_all(pool);
                held_back.extend(if obstacles.is_empty() {
                    self.drained_nodes(pool.id, job)
                } else {
                    obstacles
                });
            }
        }
        next.extend(self.stalled().filter(|_| !held_back.is_empty()));
        next.extend(held_back);
        if let Some(nodes) = unavailable_nodes(job).filter(|_| next.is_empty()) {
            next.push(soon(format!(
                "Slurm finds {} unavailable; `sinfo -R` says why",
                compress_sorted(nodes)
            )));
        }
        if next.is_empty() {
            let step = soon("no pool is held back, so it is up to Slurm's scheduler");
            return (with_old_note(state, job), vec![step]);
        }
        match note_on(job).filter(|_| note_explains_wait(job, self.ledger)) {
            Some(note) => (format!("{state}: {note}"), next),
            None => (with_old_note(state, job), next),
        }
    }

    /// Why the job does not fit the cluster as it now is, whatever state the pools are in.
    fn misfit(&self, job: &Job) -> Option<String> {
        let update = format!("scontrol update JobId={}", job.id);
        if job.partition.split(',').all(|name| self.left.partitions.contains(name)) {
            return Some(format!(
                "its partition {} has left the config, so it can start only on nodes that stay; to move it: \
                 {update} Partition=NAME",
                job.partition
            ));
        }
        if !self.left.dropped_nodes.is_empty() {
            let nodes = compress_sorted(&self.left.dropped_nodes);
            return Some(format!(
                "it asks for {nodes}, which the config no longer has; to move it: {update} ReqNodeList="
            ));
        }
        let cause = match job.reason.as_str() {
            "BadConstraints" => {
                "Slurm found no nodes with the features or resources that it asks for; `scontrol release` makes it look again"
            }
            "PartitionNodeLimit" => {
                "its partition does not have or allow the number of nodes that it asks for"
            }
            "PartitionConfig" => "it asks for more than its partition has or allows",
            _ => return None,
        };
        Some(format!("it cannot start until it or the config is changed: {cause}"))
    }

    /// A pool that can still buy some VMs may yet have too few nodes in service for a large job.
    fn drained_nodes(&self, pool: NodeSetId, job: &Job) -> Vec<Step> {
        let named = unavailable_nodes(job);
        let is_its = |(name, _): &(&String, _)| {
            self.config.node_set_of(name).is_some_and(|it| it.id == pool)
                && named.as_ref().is_none_or(|named| named.contains(*name))
        };
        let step = |OutOfService { nodes, reason, .. }| {
            soon(format!("no job goes to {nodes} until this has cleared: {reason}"))
        };
        out_of_service::group(self.nodes.iter().flatten().filter(is_its)).into_iter().map(step).collect()
    }

    fn configuring(&self, job: &Job) -> Outlook {
        let mut waits = BTreeMap::<_, Vec<_>>::new();
        let mut next = Vec::<Step>::new();
        let is_awaited = |name: &&String| match self.node(name) {
            Some(node) => node.power != Power::On,
            None => self.ledger.nodes.get(*name).is_some_and(|record| record.waiting.is_some()),
        };
        for name in job.nodes.iter().filter(is_awaited) {
            let (wait, steps) = self.powering_up(name);
            waits.entry(wait).or_default().push(name);
            for step in steps {
                if !next.iter().any(|known| known.text == step.text) {
                    next.push(step);
                }
            }
        }
        if waits.is_empty() {
            return (
                "has all of its nodes".into(),
                vec![soon("Slurm starts it, which can take 30 s without our prolog")],
            );
        }
        let waits: Vec<_> =
            waits.iter().map(|(wait, names)| format!("{wait} ({})", compress_sorted(names))).collect();
        (format!("is waiting for {}", waits.join(", and for ")), next)
    }

    pub(super) fn outlook_of_node(&self, name: &str, events: &[Event]) -> Outlook {
        let Some(node) = self.node(name) else {
            return (if self.nodes.is_some() { "is unknown to Slurm" } else { UNKNOWN }.into(), Vec::new());
        };
        let pool = self.config.node_set_of(name);
        let has_its_vm = |pool: &&PoolRecord| pool.vms.values().any(|vm| vm.name.as_deref() == Some(name));
        let vm = self.ledger.pools.values().find(has_its_vm);
        let its_vms =
            vm.iter().flat_map(|pool| pool.vms.values()).filter(|vm| vm.name.as_deref() == Some(name));
        let kept_until = its_vms.filter_map(|vm| vm.kept_until).max();
        let (state, next) = match node.power {
            _ if kept_until.is_some() => {
                let text = "its VM goes, unless `node release` or `node keep` changes that";
                (
                    "has a VM that is kept for debugging".into(),
                    Vec::from_iter(kept_until.map(|it| at(it, text))),
                )
            }
            Power::PoweringUp => {
                let (wait, next) = self.powering_up(name);
                (format!("is waiting for {wait}"), next)
            }
            Power::On => self.up(name, node, pool, events),
            Power::PoweringDown | Power::Off if vm.is_some() => {
                let mut next = vec![soon("Batch removes its VM, and then the name is free again")];
                next.extend(vm.and_then(|pool| pool_error(&pool.pool_id, pool)));
                next.extend(self.stalled());
                ("is powering down".into(), next)
            }
            Power::PoweringDown if plan::is_drained_by_admin(node) => {
                ("has no VM".into(), vec![soon("it takes no job until someone resumes it")])
            }
            Power::PoweringDown => (
                "is powering down".into(),
                self.stalled().into_iter().chain([soon("the name is freed")]).collect(),
            ),
            Power::Off => {
                let mut next = pool.map(|pool| self.obstacles_of_all(pool)).unwrap_or_default();
                if plan::is_drained_by_admin(node) {
                    next.push(soon("it takes no job until someone undrains it"));
                } else if next.is_empty() {
                    next.push(soon("Slurm powers it up when a job needs it"));
                }
                ("is off".into(), next)
            }
        };
        match node.reason.as_ref().filter(|_| node.drained || node.activity == Activity::Down) {
            Some(reason) => (format!("{state}, and out of service: {reason}"), next),
            None => (state, next),
        }
    }

    fn up(&self, name: &str, node: &Node, pool: Option<&NodeSet>, events: &[Event]) -> Outlook {
        let on_it = |job: &&Job| job.state != JobState::Ended && job.nodes.iter().any(|other| other == name);
        let jobs: Vec<_> = self.jobs().iter().filter(on_it).map(|job| job.id.to_string()).collect();
        if let Some(since) = self.stuck_since(name) {
            let state = format!("has been stuck COMPLETING for {}", span(self.now.since(since)));
            return (state, vec![self.end_of_completing(since)]);
        }
        if node.has_job() {
            return (format!("is busy with job {}", jobs.join(", ")), Vec::new());
        }
        if node.activity == Activity::Down {
            return ("is down".into(), vec![soon("its VM is removed")]);
        }
        let was_in_use = |event: &&Event| {
            matches!(
                event.kind,
                EventKind::JobRan(_) | EventKind::JobNeverRan(_) | EventKind::Registered { .. }
            )
        };
        let idle_since = events.iter().rfind(was_in_use).map(|event| event.at);
        let kept = if pool.is_some_and(|pool| pool.keep_up > 0) { " or keep_up holds it" } else { "" };
        let text = format!("it is powered down, unless a job comes{kept}");
        let limit =
            plan::idle_limit(self.config, self.nodes.as_ref().unwrap_or(&BTreeMap::new()), pool, node);
        let step = match (limit, idle_since) {
            (Limit::Never, _) => soon("it stays up, since suspend_time is infinite"),
            (Limit::After(idle), Some(since)) if since + idle > self.now => at(since + idle, text),
            (Limit::After(_), _) => soon(text),
        };
        ("is up and idle".into(), vec![step])
    }

    fn stuck_since(&self, node: &str) -> Option<Time> {
        self.ledger.nodes.get(node)?.stuck_since(self.config.slurm.completing_timeout, self.now)
    }

    fn end_of_completing(&self, since: Time) -> Step {
        let deadline = since + self.config.slurm.completing_timeout;
        let text =
            "the stuck node is drained, and its VM goes once no other job runs there (completing_timeout)";
        if deadline > self.now { at(deadline, text) } else { soon(text) }
    }

    /// What the node waits for, and the timers that end the wait.
    fn powering_up(&self, name: &str) -> Outlook {
        let mut next = Vec::from_iter(self.stalled());
        let Some(wait) = self.ledger.nodes.get(name).and_then(|record| record.waiting.as_ref()) else {
            return ("the reconciler to take it up".into(), next);
        };
        match wait {
            Wait::Allocation { source, until, then } => {
                let waited_on = self.config.sources().filter(|it| it.name == *source);
                next.extend(waited_on.flat_map(|source| self.obstacles(source)));
                let then = then.as_ref().map_or(
                    "the job is moved if other nodes can take it, or else waits on".into(),
                    |other| format!("{other} is tried"),
                );
                next.push(at(*until, format!("if {source} has given no VM, {then}")));
            }
            Wait::SlowAllocation { source, until } => {
                next.push(at(*until, format!("if {source} has still given no VM, the node fails")))
            }
            Wait::Boot { source, until } => {
                next.push(at(*until, format!("a VM of {source} that is not ready is replaced")))
            }
            Wait::Registration { until } => {
                next.push(at(*until, "a VM whose slurmd has not registered is given up"))
            }
            Wait::Obstacle { until, .. } => next.push(at(*until, "if that is still so, the node fails")),
            Wait::OtherVmsOfJob | Wait::RemovalOfFailedVm | Wait::Recorded(_) => {}
        }
        (wait.to_string(), next)
    }

    fn obstacles_of_all(&self, pool: &NodeSet) -> Vec<Step> {
        let paused = self.ledger.node_sets.get(&pool.name).and_then(|record| record.paused);
        let paused = paused
            .map(|_| soon(format!("{} is paused until someone runs `slurm-azbatch unpause`", pool.name)));
        paused.into_iter().chain(pool.sources.iter().flat_map(|source| self.obstacles(source))).collect()
    }

    /// What keeps a source from giving VMs, and when that ends.
    fn obstacles(&self, source: &Source) -> Vec<Step> {
        let (name, record) = (&source.name, self.ledger.sources.get(&source.name));
        let error = self.ledger.pools.get(&source.key).and_then(|pool| pool_error(name, pool));
        let cooldown = record.and_then(|record| record.cooldown.as_ref());
        let cooldown = cooldown.map(|it| match it.cause {
            Cause::Slow => soon(format!("{name} is used again once its Batch pool is free: {}", it.reason)),
            _ => at(it.until, format!("{name} is tried again; it failed with: {}", it.reason)),
        });
        let cap = record.and_then(|record| record.capped.as_ref()).map(|cap| match cap {
            Cap::Monthly { .. } => {
                let next_month =
                    (self.now.start_of_month() + Duration::from_secs(32 * 24 * 3600)).start_of_month();
                at(next_month, format!("{name} buys VMs again, or sooner if the cap is raised: {cap}"))
            }
            _ => soon(format!("{name} buys VMs again when the budget has room: {cap}")),
        });
        error.or(cooldown).into_iter().chain(cap).collect()
    }

    fn stalled(&self) -> Option<Step> {
        (!self.liveness.running)
            .then(|| soon("nothing moves until a reconciler runs; start slurm-azbatch.service"))
    }
}

fn pool_error(name: &str, pool: &PoolRecord) -> Option<Step> {
    pool.error.as_ref().map(|error| soon(format!("{name} is used again once this has cleared: {error}")))
}

/// The nodes that Slurm says the job waits for, if it names any.
fn unavailable_nodes(job: &Job) -> Option<BTreeSet<String>> {
    let names = hostlist::expand(job.reason.split_once("UnavailableNodes:")?.1.trim()).ok()?;
    (!names.is_empty()).then(|| names.into_iter().collect())
}

/// What keeps a job pending however many nodes there are.
pub(super) fn own_obstacle(job: &Job) -> Option<String> {
    let change = |what| format!("it cannot start until {what}");
    Some(match job.reason.as_str() {
        _ if job.is_held() => format!("it waits for `scontrol release {}`", job.id),
        "Dependency" => "it waits for the jobs that it depends on".into(),
        "DependencyNeverSatisfied" => change("its Dependency is changed"),
        "PartitionTimeLimit" => change("its TimeLimit is lowered or its partition's MaxTime is raised"),
        "PartitionDown" | "PartitionInactive" => change("its partition is up"),
        "InvalidAccount" | "AccountNotAllowed" => change("it has an account that it may use"),
        "InvalidQOS" | "QOSNotAllowed" => change("it has a QOS that it may use"),
        limit if ["Assoc", "QOS", "Max"].iter().any(|kind| limit.starts_with(kind)) => {
            change("it fits within that limit of its account, user or QOS")
        }
        _ => return None,
    })
}

/// A note stays on its job after its cause has gone, so it must not read as the present cause.
fn with_old_note(state: String, job: &Job) -> String {
    note_on(job).map(|note| format!("{state}; it was last told: {note}")).unwrap_or(state)
}

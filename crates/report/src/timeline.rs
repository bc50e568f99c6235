//! Picks from the history the events that concern one job or some nodes.
//!
//! A VM has no name until it is ready, so the events of a pool count for as long as a node waits on
//! that pool, and a VM's early events count once it turns out to be that node's.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use azbatch_core::hostlist;
use azbatch_core::model::event::{Event, EventKind, VmRef};
use azbatch_core::model::ledger::Hook;
use azbatch_core::model::{JobId, Time};
use azbatch_state::history::Line;

#[derive(Default)]
pub struct Timeline {
    job: Option<JobId>,
    /// Requests for these nodes concern us from `since` on, whichever job they were made for.
    nodes: BTreeSet<String>,
    since: Time,
    /// Text that a line must hold to concern us while nothing is being followed.
    needles: Vec<String>,
    /// Nodes without a VM, and the pool that each waits on.
    waiting: BTreeMap<String, String>,
    /// Pools that were waited on, and until when. A round's events share one time and come in any order.
    pools: BTreeMap<String, Option<Time>>,
    /// What has happened to the nameless VMs of those pools.
    candidates: HashMap<VmKey, Vec<Event>>,
    followed: HashSet<VmKey>,
    events: Vec<Event>,
}

type VmKey = (String, Option<Time>);

fn key(vm: &VmRef) -> VmKey {
    (vm.id.clone(), vm.allocated)
}

impl Timeline {
    pub fn of_nodes(nodes: &[String]) -> Timeline {
        // In a hostlist only the part before the number is sure to be there.
        let needles = if let [node] = nodes { vec![node.clone(), "[".to_owned()] } else { Vec::new() };
        Timeline { nodes: nodes.iter().cloned().collect(), needles, ..Timeline::default() }
    }

    pub fn of_job(job: JobId) -> Timeline {
        Timeline { job: Some(job), needles: vec![job.to_string()], ..Timeline::default() }
    }

    /// Also follows the job's present nodes, which Slurm may have asked for on behalf of another job.
    pub fn with_nodes(self, nodes: &[String], since: Time) -> Timeline {
        Timeline { nodes: nodes.iter().cloned().collect(), since, ..self }
    }

    /// Treats `node` as already waiting on `pool`.
    pub fn wait_on(&mut self, node: &str, pool: &str) {
        self.waiting.insert(node.to_owned(), pool.to_owned());
        self.pools.insert(pool.to_owned(), None);
    }

    pub fn read(&mut self, line: Line) {
        if self.may_concern(line)
            && let Some(event) = line.event()
        {
            self.add(event);
        }
    }

    /// The events found since the last call, oldest first.
    pub fn take(&mut self) -> Vec<Event> {
        let mut events = std::mem::take(&mut self.events);
        events.sort_by_key(|event| event.at);
        events
    }

    /// Spares a long history most of its parsing.
    fn may_concern(&mut self, line: Line) -> bool {
        self.pools.retain(|_, until| until.is_none_or(|until| line.at <= until));
        if self.pools.is_empty() {
            self.candidates.clear();
        }
        let holds = |needle: &String| line.text.contains(needle.as_str());
        match (self.job, self.needles.as_slice()) {
            (_, []) => true,
            (None, [node, range]) if matches!(line.kind, "job_ran" | "job_never_ran") => {
                holds(node) || holds(range)
            }
            (Some(_), [job]) if line.kind == "job_ran" => holds(job),
            (_, [needle, ..]) => {
                holds(needle)
                    || !self.pools.is_empty()
                    || self.followed.len() > 8
                    || self.followed.iter().any(|(id, _)| holds(id))
                    || (self.job.is_some()
                        && line.at >= self.since
                        && (self.nodes.len() > 8 || self.nodes.iter().any(holds)))
            }
        }
    }

    fn add(&mut self, event: Event) {
        let at = event.at;
        let concerns = match &event.kind {
            EventKind::Called { nodes, job, .. } => !self.ours(nodes, *job, at).is_empty(),
            EventKind::Requested { pool, nodes, job } => {
                let ours = self.ours(nodes, *job, at);
                // A name that is asked for anew no longer waits on behalf of whoever asked before.
                self.stop_waiting(nodes, at);
                ours.iter().for_each(|node| self.wait_on(node, pool));
                !ours.is_empty()
            }
            EventKind::Borrowing { pool, nodes, .. } => {
                let ours = self.stop_waiting(nodes, at);
                ours.iter().for_each(|node| self.wait_on(node, pool));
                !ours.is_empty()
            }
            EventKind::Resizing { pools, .. } | EventKind::AzureError { pools, .. } => {
                pools.iter().any(|pool| self.pools.contains_key(pool))
            }
            EventKind::CoolingDown { pool, .. } | EventKind::CooledDown { pool } => {
                self.pools.contains_key(pool)
            }
            EventKind::Removing { .. } => false,
            EventKind::VmAppeared { vm, .. } | EventKind::VmReady { vm } => {
                if self.pools.contains_key(&vm.pool) {
                    self.candidates.entry(key(vm)).or_default().push(event);
                }
                return;
            }
            EventKind::Bound { vm, node, .. } => {
                let node = std::slice::from_ref(node);
                let ours = !self.stop_waiting(node, at).is_empty() || !self.ours(node, None, at).is_empty();
                ours && self.follow(vm)
            }
            EventKind::VmFailed { vm, node, .. } => {
                let ours = self.followed.contains(&key(vm));
                if let Some(node) = node.as_ref().filter(|_| ours) {
                    self.wait_on(node, &vm.pool);
                }
                ours || (node.is_none() && self.pools.contains_key(&vm.pool) && self.follow(vm))
            }
            EventKind::StartTaskOutput { vm, .. } => self.followed.contains(&key(vm)),
            EventKind::Registered { vm, node } => self.is_followed(vm, Some(node), at),
            EventKind::VmEvicted { vm, node } | EventKind::VmReleased { vm, node, .. } => {
                self.is_followed(vm, node.as_ref(), at)
            }
            EventKind::VmGone { vm, node } => {
                let ours = self.is_followed(vm, node.as_ref(), at);
                self.followed.remove(&key(vm));
                ours
            }
            EventKind::NodesFailed { nodes, jobs, .. } => {
                !self.stop_waiting(nodes, at).is_empty()
                    || self.job.is_some_and(|job| jobs.contains(&job))
                    || !self.ours(nodes, None, at).is_empty()
            }
            EventKind::JobHeld { job, .. } => self.job == Some(*job),
            EventKind::JobRan(run) | EventKind::JobNeverRan(run) => match self.job {
                Some(job) => run.job == job,
                None => !self.ours(&hostlist::expand(&run.nodes).unwrap_or_default(), None, at).is_empty(),
            },
        };
        if let EventKind::Called { hook: Hook::Suspend, nodes, .. } = &event.kind {
            self.stop_waiting(nodes, at);
        }
        if concerns {
            self.events.push(event);
        }
    }

    fn ours(&self, nodes: &[String], job: Option<JobId>, at: Time) -> Vec<String> {
        let whole = job.is_some() && job == self.job;
        let ours = |node: &&String| whole || (at >= self.since && self.nodes.contains(*node));
        nodes.iter().filter(ours).cloned().collect()
    }

    /// Gives those of `nodes` that were waiting.
    fn stop_waiting(&mut self, nodes: &[String], at: Time) -> Vec<String> {
        let stopped: Vec<_> = nodes.iter().filter_map(|node| self.waiting.remove_entry(node)).collect();
        for (_, pool) in &stopped {
            if !self.waiting.values().any(|other| other == pool) {
                self.pools.insert(pool.clone(), Some(at));
            }
        }
        stopped.into_iter().map(|(node, _)| node).collect()
    }

    fn follow(&mut self, vm: &VmRef) -> bool {
        self.events.extend(self.candidates.remove(&key(vm)).unwrap_or_default());
        self.followed.insert(key(vm));
        true
    }

    fn is_followed(&self, vm: &VmRef, node: Option<&String>, at: Time) -> bool {
        self.followed.contains(&key(vm))
            || node.is_some_and(|node| at >= self.since && self.nodes.contains(node))
    }
}

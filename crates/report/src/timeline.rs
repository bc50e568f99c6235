//! Picks from the history the events that concern one job or some nodes.
//!
//! A VM is not bound to a node until it is ready. So while a node waits on a pool, that pool's events count,
//! and the early events of its VMs are set aside. They count once a VM turns out to be that node's.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use azbatch_core::hostlist;
use azbatch_core::model::event::{Event, EventKind, VmRef};
use azbatch_core::model::ledger::Hook;
use azbatch_core::model::{JobId, Time};
use azbatch_state::history::{Line, Part};

#[derive(Default)]
pub struct Timeline {
    job: Option<JobId>,
    /// Requests for these nodes concern us from `since` on, whichever job they were made for.
    nodes: BTreeSet<String>,
    since: Time,
    /// Text to look for before parsing a line: the job's number, or the node's name and `[`. If this is
    /// empty, every line is parsed.
    search_terms: Vec<String>,
    /// Nodes without a VM, and the pool that each waits on.
    waiting: BTreeMap<String, String>,
    /// Pools that a node waits on (`None`), or waited on until some time. A pool's events still count at
    /// that very time, because the events of one round share a time and come in any order.
    pools: BTreeMap<String, Option<Time>>,
    /// The events of those pools' VMs that are not yet bound to a node.
    unbound_vm_events: HashMap<VmKey, Vec<Event>>,
    followed_vms: HashSet<VmKey>,
    events: Vec<Event>,
}

/// With more VMs or nodes than this, a line is parsed instead of searched for each of them.
const MOST_SEARCHES: usize = 8;

type VmKey = (String, Option<Time>);

fn key(vm: &VmRef) -> VmKey {
    (vm.id.clone(), vm.allocated)
}

impl Timeline {
    pub fn of_nodes(nodes: &[String]) -> Timeline {
        // A hostlist such as `a-[0-9]` can include the node without spelling its name, so look for `[` too.
        let search_terms = if let [node] = nodes { vec![node.clone(), "[".to_owned()] } else { Vec::new() };
        Timeline { nodes: nodes.iter().cloned().collect(), search_terms, ..Timeline::default() }
    }

    pub fn of_job(job: JobId) -> Timeline {
        Timeline { job: Some(job), search_terms: vec![job.to_string()], ..Timeline::default() }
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

    /// Whether any line of a part may concern it, as things stand at the part's start.
    pub fn wants(&self, part: Part) -> bool {
        self.job.is_none_or(|job| part.may_name_job(job))
            || !self.pools.is_empty()
            || self.followed_vms.len() > MOST_SEARCHES
            || self.followed_vms.iter().any(|(id, _)| part.may_hold(id))
            || (!self.nodes.is_empty() && part.may_overlap(self.since, Time(i64::MAX)))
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

    /// Rules out most lines by searching their text, which is much quicker than building their events.
    fn may_concern(&mut self, line: Line) -> bool {
        self.pools.retain(|_, until| until.is_none_or(|until| line.at <= until));
        if self.pools.is_empty() {
            self.unbound_vm_events.clear();
        }
        let holds = |term: &String| line.text.contains(term.as_str());
        match (self.job, self.search_terms.as_slice()) {
            (_, []) => true,
            (None, [node, range]) if matches!(line.kind, "job_ran" | "job_never_ran") => {
                holds(node) || holds(range)
            }
            (Some(_), [job]) if line.kind == "job_ran" => holds(job),
            (_, [term, ..]) => {
                holds(term)
                    || !self.pools.is_empty()
                    || self.followed_vms.len() > MOST_SEARCHES
                    || self.followed_vms.iter().any(|(id, _)| holds(id))
                    || (self.job.is_some()
                        && line.at >= self.since
                        && (self.nodes.len() > MOST_SEARCHES || self.nodes.iter().any(holds)))
            }
        }
    }

    fn add(&mut self, event: Event) {
        let at = event.at;
        let concerns = match &event.kind {
            EventKind::Called { nodes, job, .. } => !self.our_nodes(nodes, *job, at).is_empty(),
            EventKind::Requested { pool, nodes, job, .. } => {
                let ours = self.our_nodes(nodes, *job, at);
                // A new request for a node replaces the earlier one, which may have been another job's.
                self.stop_waiting(nodes, at);
                ours.iter().for_each(|node| self.wait_on(node, pool));
                !ours.is_empty()
            }
            EventKind::Borrowing { pool, nodes, .. } | EventKind::SourceChosen { pool, nodes, .. } => {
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
                    self.unbound_vm_events.entry(key(vm)).or_default().push(event);
                }
                return;
            }
            EventKind::Bound { vm, node, .. } => {
                let node = std::slice::from_ref(node);
                let ours =
                    !self.stop_waiting(node, at).is_empty() || !self.our_nodes(node, None, at).is_empty();
                if ours {
                    self.follow(vm);
                }
                ours
            }
            EventKind::VmFailed { vm, node, .. } => {
                let ours = self.followed_vms.contains(&key(vm));
                if let Some(node) = node.as_ref().filter(|_| ours) {
                    self.wait_on(node, &vm.pool);
                }
                // A VM that failed before it was bound might have become ours, so it explains the wait.
                let awaited = node.is_none() && self.pools.contains_key(&vm.pool);
                if awaited && !ours {
                    self.follow(vm);
                }
                ours || awaited
            }
            EventKind::StartTaskOutput { vm, .. } => self.followed_vms.contains(&key(vm)),
            EventKind::Registered { vm, node } => self.is_followed(vm, Some(node), at),
            EventKind::VmEvicted { vm, node, .. } | EventKind::VmReleased { vm, node, .. } => {
                self.is_followed(vm, node.as_ref(), at)
            }
            EventKind::VmGone { vm, node } => {
                let ours = self.is_followed(vm, node.as_ref(), at);
                self.followed_vms.remove(&key(vm));
                ours
            }
            EventKind::NodesFailed { nodes, jobs, .. } => {
                !self.stop_waiting(nodes, at).is_empty()
                    || self.job.is_some_and(|job| jobs.contains(&job))
                    || !self.our_nodes(nodes, None, at).is_empty()
            }
            EventKind::FellSick { node, .. } | EventKind::Recovered { node } => {
                !self.our_nodes(std::slice::from_ref(node), None, at).is_empty()
            }
            EventKind::ReplacingHalted { nodes, .. } => !self.our_nodes(nodes, None, at).is_empty(),
            EventKind::JobHeld { job, .. } => self.job == Some(*job),
            EventKind::JobRan(run) | EventKind::JobNeverRan(run) => match self.job {
                Some(job) => run.job == job,
                None => {
                    !self.our_nodes(&hostlist::expand(&run.nodes).unwrap_or_default(), None, at).is_empty()
                }
            },
        };
        if let EventKind::Called { hook: Hook::Suspend, nodes, .. } = &event.kind {
            self.stop_waiting(nodes, at);
        }
        if concerns {
            self.events.push(event);
        }
    }

    /// Those of `nodes` that concern us. All do if they were requested for our job.
    fn our_nodes(&self, nodes: &[String], job: Option<JobId>, at: Time) -> Vec<String> {
        let for_our_job = job.is_some() && job == self.job;
        let ours = |node: &&String| for_our_job || (at >= self.since && self.nodes.contains(*node));
        nodes.iter().filter(ours).cloned().collect()
    }

    /// Ends the wait of `nodes`, and returns those that were waiting.
    fn stop_waiting(&mut self, nodes: &[String], at: Time) -> Vec<String> {
        let stopped: Vec<_> = nodes.iter().filter_map(|node| self.waiting.remove_entry(node)).collect();
        for (_, pool) in &stopped {
            if !self.waiting.values().any(|other| other == pool) {
                self.pools.insert(pool.clone(), Some(at));
            }
        }
        stopped.into_iter().map(|(node, _)| node).collect()
    }

    /// Makes the VM's events count, including those that were set aside.
    fn follow(&mut self, vm: &VmRef) {
        self.events.extend(self.unbound_vm_events.remove(&key(vm)).unwrap_or_default());
        self.followed_vms.insert(key(vm));
    }

    fn is_followed(&self, vm: &VmRef, node: Option<&String>, at: Time) -> bool {
        self.followed_vms.contains(&key(vm))
            || node.is_some_and(|node| at >= self.since && self.nodes.contains(node))
    }
}

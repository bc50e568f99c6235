//! The state that the steps of one round share.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::action::{Pace, Plan, SlurmUpdates};
use super::deadline::Deadline;
use super::observed::{Observed, PoolSight, PoolView, SlurmView};
use super::ownership;
use crate::config::Config;
use crate::model::event::{EventKind, VmRef};
use crate::model::ledger::{Ledger, SetRecord, Stage, VmRecord};
use crate::model::{Job, JobState, Node, PoolKey, Priority, Time};

/// How much older than the read of Slurm a listing may be and still be acted on.
const FRESH: Duration = Duration::from_secs(3);

pub(super) struct Round<'a> {
    pub config: &'a Config,
    pub observed: &'a Observed,
    pub slurm: &'a SlurmView,
    pub ledger: &'a mut Ledger,
    pub now: Time,
    /// The nodes that we power.
    pub ours: Vec<Name<'a>>,
    /// The jobs on each node, oldest first.
    pub jobs_on: HashMap<&'a str, Vec<&'a Job>>,
    pub deadline: Deadline,
    pub updates: SlurmUpdates,
    pub plan: Plan,
}

#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    /// Absent once its table has left the config: it can then be released, but not served.
    pub set: Option<usize>,
}

/// Where a VM's record is.
#[derive(Clone, PartialEq)]
pub(super) struct VmAt {
    pub pool: PoolKey,
    pub id: String,
}

impl<'a> Round<'a> {
    pub fn new(
        config: &'a Config,
        ledger: &'a mut Ledger,
        observed: &'a Observed,
        slurm: &'a SlurmView,
        now: Time,
    ) -> Round<'a> {
        let mut jobs: Vec<&Job> = slurm
            .jobs
            .iter()
            .filter(|job| matches!(job.state, JobState::Configuring | JobState::Running))
            .collect();
        jobs.sort_by_key(|job| (job.submitted, job.id));
        let mut jobs_on: HashMap<&str, Vec<&Job>> = HashMap::new();
        for job in jobs {
            for name in &job.nodes {
                jobs_on.entry(name).or_default().push(job);
            }
        }
        let (updates, plan) = Default::default();
        let deadline = Deadline::of(config);
        let mut round = Round {
            config,
            observed,
            slurm,
            ledger,
            now,
            ours: Vec::new(),
            jobs_on,
            deadline,
            updates,
            plan,
        };
        for (name, node) in &slurm.nodes {
            let set = config
                .node_set_of(name)
                .map(|set| set.id.0)
                .or_else(|| round.set_of_dynamic_node(name, node));
            if set.is_some() || round.ledger.nodes.contains_key(name) {
                round.ours.push(Name { name, node, set });
            }
        }
        round
    }

    /// A hook's record is only a hint, so it is dropped once Slurm has been read after it.
    pub fn note_calls(&mut self) {
        let unseen = self.slurm.at..=self.now;
        for call in self.ledger.calls.extract_if(.., |call| !unseen.contains(&call.at)) {
            self.plan.events.push(EventKind::Called { hook: call.hook, nodes: call.nodes, job: call.job });
        }
        if !self.ledger.calls.is_empty() {
            self.wait("a hook has been called since Slurm was read");
        }
    }

    pub fn finish(mut self) -> Plan {
        let config = self.config;
        self.ledger.sets.retain(|name, set| {
            *set != SetRecord::default() && config.node_sets.iter().any(|pool| pool.name == *name)
        });
        self.plan.slurm = self.updates.into_actions();
        // No hook is ever called for a drained name, so only a reconciler that stays can let it go.
        let holds_names = self.ours.iter().any(|name| name.node.drained && name.node.reason_is_ours());
        let at_rest = self.plan.slurm.is_empty() && self.plan.waits.is_empty();
        self.plan.idle = holds_nothing(self.ledger) && !holds_names && at_rest;
        self.plan
    }

    pub fn wait(&mut self, reason: impl Into<String>) {
        let reason = reason.into();
        if !self.plan.waits.contains(&reason) {
            self.plan.waits.push(reason);
        }
    }

    pub fn watch(&mut self, pool: &PoolKey, pace: Pace) {
        let current = self.plan.paces.entry(pool.clone()).or_insert(pace);
        *current = pace.min(*current);
    }

    pub fn pool_keys(&self) -> Vec<PoolKey> {
        self.ledger.pools.keys().cloned().collect()
    }

    pub fn sight(&self, pool: &PoolKey) -> Option<&'a PoolSight> {
        self.observed.pools.get(pool)
    }

    pub fn view(&self, pool: &PoolKey) -> Option<&'a PoolView> {
        self.sight(pool)?.view.as_ref()
    }

    pub fn fresh_view(&self, pool: &PoolKey) -> Option<&'a PoolView> {
        self.view(pool).filter(|view| view.at + FRESH >= self.slurm.at)
    }

    /// Why the pool, as last seen, must be left untouched.
    pub fn refusal(&self, pool: &PoolKey) -> Option<String> {
        let view = self.view(pool)?;
        let id = &self.ledger.pools.get(pool)?.pool_id;
        Some(match &view.state {
            None => format!("Batch has no pool {id} (PoolNotFound); check pool_id and the endpoint"),
            Some(state) => {
                let has_vms = !view.vms.is_empty();
                let cause = ownership::refusal(state, has_vms, &self.config.owner_mark())?;
                format!("Batch pool {id} {cause}")
            }
        })
    }

    /// The set whose VMs these are.
    pub fn set_at(&self, pool: &PoolKey, priority: Priority) -> Option<usize> {
        self.config
            .node_sets
            .iter()
            .position(|set| set.source.priority == priority && set.source.key == *pool)
    }

    pub fn set_names(&self, pool: &PoolKey) -> Vec<String> {
        self.config
            .node_sets
            .iter()
            .filter(|set| set.source.key == *pool)
            .map(|set| set.name.clone())
            .collect()
    }

    pub fn set_record(&mut self, set: usize) -> &mut SetRecord {
        self.ledger.sets.entry(self.config.node_sets[set].name.clone()).or_default()
    }

    /// The sets that may supply a name of this one, in order.
    pub fn chain(&self, set: usize) -> impl Iterator<Item = usize> + use<'a> {
        let pool = &self.config.node_sets[set];
        // A borrowed VM could not reach the others over the pool's own fabric.
        let alone =
            self.ledger.pools.get(&pool.source.key).is_some_and(|record| record.inter_node_communication);
        std::iter::once(set).chain(pool.fallback.iter().map(|id| id.0).filter(move |_| !alone))
    }

    pub fn vm(&mut self, at: &VmAt) -> Option<&mut VmRecord> {
        self.ledger.pools.get_mut(&at.pool)?.vms.get_mut(&at.id)
    }

    pub fn vm_ref(&self, at: &VmAt) -> VmRef {
        let pool = self.ledger.pools.get(&at.pool);
        let vm = pool.and_then(|pool| pool.vms.get(&at.id));
        let set = vm.and_then(|vm| self.set_at(&at.pool, vm.priority));
        let payer = set.map(|set| &self.config.node_sets[set].name).or(pool.map(|pool| &pool.pool_id));
        VmRef {
            pool: payer.cloned().unwrap_or_default(),
            id: at.id.clone(),
            allocated: vm.and_then(|vm| vm.allocated),
        }
    }

    /// Moves a VM on, and gives what an event about it needs: the VM and its name.
    pub fn advance(&mut self, at: &VmAt, stage: Stage) -> (VmRef, Option<String>) {
        let now = self.now;
        let name = self.vm(at).and_then(|vm| {
            (vm.stage, vm.since) = (stage, now);
            vm.name.clone()
        });
        (self.vm_ref(at), name)
    }

    pub fn release(&mut self, at: &VmAt, reason: &str) {
        let (vm, node) = self.advance(at, Stage::Leaving);
        self.plan.events.push(EventKind::VmReleased { vm, node, reason: reason.to_owned() });
    }

    pub fn all_vms(&self) -> impl Iterator<Item = (&PoolKey, &String, &VmRecord)> {
        self.ledger.pools.iter().flat_map(|(key, pool)| pool.vms.iter().map(move |(id, vm)| (key, id, vm)))
    }

    /// By name, the VMs that have one and whose stage passes `wanted`.
    pub fn named_vms(&self, wanted: impl Fn(Stage) -> bool) -> BTreeMap<String, VmAt> {
        let vms = self.all_vms().filter(|(_, _, vm)| wanted(vm.stage));
        vms.filter_map(|(pool, id, vm)| Some((vm.name.clone()?, VmAt { pool: pool.clone(), id: id.clone() })))
            .collect()
    }

    pub fn runs_a_job(&self, name: &str) -> bool {
        self.jobs_on.get(name).is_some_and(|jobs| jobs.iter().any(|job| job.state == JobState::Running))
    }
}

/// No VM, request or cool-down exists.
pub(super) fn holds_nothing(ledger: &Ledger) -> bool {
    ledger.calls.is_empty()
        && ledger.nodes.is_empty()
        && ledger.jobs.values().all(|job| !job.hurry)
        && ledger.sets.values().all(|set| set.cooldown.is_none() && set.capped.is_none())
        && ledger
            .pools
            .values()
            .all(|pool| pool.vms.is_empty() && !pool.unsettled && pool.operation.is_none())
}

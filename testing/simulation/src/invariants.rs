//! What must hold after every step, judged from what is true outside and never from the ledger.
//!
//! 1. A VM that runs a job is never removed, and Batch is never left to choose which VM goes.
//! 2. A name has one VM at a time, and a VM one name in its life. No two live names share an address.
//! 3. Once things settle, the VMs are those of live names and the warm ones: see `settled`.
//! 4. Every request ends: its node registers, or Slurm is told why not before its own time-out.
//! 5. Our reasons are marked, other people's drains are kept, and other nodes are never touched.
//! 6. Doubt removes nothing: a node that works keeps its VM and its jobs, whatever could not be read.
//! 7. Slurm can use every node after a reconfigure, and is never left to look up the name of one.
//! 8. A job is requeued, or told of a loss, only for something that really happened to it.
//! 9. No VM is bought that nothing wants, and none is given up that something waits for.
//! 10. A job on tightly coupled nodes has their VMs in one Batch pool.

use std::collections::{BTreeMap, BTreeSet};

use crate::witness::{Listing, has_admins_drain};

use batch_sim::{Departure, PoolKey, Vm, VmKey, VmState};

use super::happening::ADMINS_REASON;
use super::outside::{LIST_PRICE, ON_PREMISES, Outside};
use super::settled::most_vms;
use super::slurm::ModelNode;
use crate::units::seconds;
use crate::units::time_of;
use azbatch_core::genconf::needed_resume_timeout;
use azbatch_core::model::event::EventKind;
use azbatch_core::model::reasons::Failure;
use azbatch_core::model::{Activity, JobState, Node, NodeUpdate, Power, REASON_PREFIX};

/// An invariant that was broken, or a wait that did not end.
pub type Verdict = Result<(), String>;

impl Outside {
    pub fn note_listing(&mut self, pool: PoolKey, whole: bool) {
        self.witness
            .listed
            .insert(pool, Listing { at: self.now, whole, fingerprint: self.fingerprint(pool) });
    }

    pub fn has_unlisted_changes(&self) -> bool {
        self.witness
            .listed
            .iter()
            .any(|(&pool, listing)| !listing.whole || listing.fingerprint != self.fingerprint(pool))
    }

    pub fn note_event(&mut self, event: &EventKind) {
        if !matches!(
            event,
            EventKind::Called { .. } | EventKind::VmAppeared { .. } | EventKind::VmReady { .. }
        ) {
            self.note("us", format_args!("{event:?}"));
        }
        if let EventKind::VmFailed { vm, reason: Failure::NotReady { seconds: limit }, .. } = event {
            let age = self.now.since(vm.allocated.unwrap_or_default());
            let is_early = age < seconds(*limit) && !self.witness.clock_step_was_missed;
            self.violated(is_early.then(|| format!("9: a VM is given up after only {age:?}")));
        }
    }

    pub fn note_nodes_read(&mut self, nodes: &BTreeMap<String, Node>) {
        // With a power-down pending, a drain cannot be told from the passing one of POWER_DOWN_ASAP.
        let lasting = |node: &Node| !node.power_down_pending || node.activity == Activity::Down;
        let shows =
            |name: &&String| nodes.get(*name).is_some_and(|node| has_admins_drain(node) && lasting(node));
        self.witness.drains_read = self.witness.drained.iter().filter(shows).cloned().collect();
    }

    pub fn note_round(&mut self, saved_the_ledger: bool) {
        let witness = &mut self.witness;
        let whole = std::mem::take(&mut witness.read_is_whole) && saved_the_ledger;
        if !whole || self.now.since(witness.last_whole_round) > self.setup.nap + seconds(15) {
            witness.impaired = self.now;
        }
        if !whole {
            return;
        }
        if witness.impaired > witness.last_whole_round {
            // While we were away, Slurm may have powered a drained node down and up again.
            let is_back = |name: &str| {
                self.slurm
                    .node(name)
                    .is_some_and(|node| node.takes_jobs() && (node.is_live() || node.cpus_in_use > 0))
            };
            witness.drains_seen.retain(|name| !is_back(name));
        }
        witness.last_whole_round = self.now;
        witness
            .drains_seen
            .extend(witness.drains_read.drain(..).filter(|name| witness.drained.contains(name)));
    }

    pub fn note_lost_ledger(&mut self) {
        self.witness.drains_seen.clear();
        self.witness.history_has_gaps = true;
        // Nothing else knows which VMs have had a name. Their agents do, and refuse another.
        self.witness.named.clear();
        self.witness.ledger_lost = self.now;
        self.witness.impaired = self.now;
    }

    pub fn note_admins_update(&mut self, name: &str, update: &NodeUpdate) {
        match update {
            NodeUpdate::Drain(_) | NodeUpdate::Down(_) => drop(self.witness.drained.insert(name.to_owned())),
            // Whoever changes its power state by hand takes the drain into their own hands.
            _ => drop((self.witness.drained.remove(name), self.witness.drains_seen.remove(name))),
        }
    }

    fn violated(&mut self, what: Option<String>) {
        if let Some(what) = what.filter(|_| self.witness.violation.is_none()) {
            self.trace_changes();
            self.note("BROKEN", format_args!("{what}"));
            self.witness.violation = Some(what);
        }
    }

    pub fn check_step(&mut self) {
        self.trace_changes();
        let found =
            self.job_on_a_leaving_vm().or_else(|| self.shared_address()).or_else(|| self.abandoned_request());
        let found = found.or_else(|| self.needless_requeue()).or_else(|| self.coupled_job_in_two_pools());
        self.violated(found);
        let keeps_warm = self.config.node_sets.iter().any(|set| set.warm > 0);
        if keeps_warm || self.slurm.nodes.iter().any(ModelNode::awaits_a_vm) {
            self.witness.last_wanted = self.now;
        }
    }

    /// Each fault and each purchase, which may fall short, can cost a job one requeue. So can each pool that is slow to answer.
    fn needless_requeue(&self) -> Option<String> {
        let slow_pools = if self.setup.slowest_reply > seconds(10) { self.sets.len() as u32 } else { 0 };
        let causes = self.witness.faults + self.witness.purchases + slow_pools;
        let has_budget = self
            .config
            .node_sets
            .iter()
            .map(|set| set.budget)
            .chain([self.config.budget])
            .any(|it| it != Default::default());
        self.slurm.listed().map(|job| &job.shown).filter(|_| !has_budget).find_map(|job| {
            let is_a_task = job.display_id.as_ref().is_some_and(|id| id.contains('_'));
            let untouched = is_a_task && job.state == JobState::Running && job.restarts == 0;
            let is_well =
                || self.slurm.nodes_of(self.slurm.job(job.id)).all(|node| self.working_vm(node).is_some());
            match () {
                () if job.restarts > causes => {
                    Some(format!("8: job {} is requeued {} times", job.id, job.restarts))
                }
                () if untouched && job.admin_comment.contains("evicted") && is_well() => {
                    Some(format!("8: job {} is told of another's loss", job.id))
                }
                () => None,
            }
        })
    }

    /// slurmctld answers nobody while it looks up the names of live nodes that have no address.
    pub fn check_reconfigure(&mut self) {
        let was_seen = |node: &ModelNode| {
            self.witness.impaired < node.since
                && node.since + self.setup.nap + seconds(15) < self.witness.last_whole_round
        };
        let lacks_address =
            |node: &ModelNode| node.shown.address.is_none() && !node.shown.has_placeholder_address;
        let node = self
            .slurm
            .nodes
            .iter()
            .filter(|node| self.config.node_set_of(&node.name).is_some())
            .find(|node| node.shown.power == Power::PoweringUp && lacks_address(node) && was_seen(node));
        self.violated(node.map(|node| format!("7: slurmctld stalls on the name {}", node.name)));
    }

    pub fn check_stop(&mut self, pool: PoolKey) {
        let is_waiting = |job: &&crate::slurm::ModelJob| {
            job.shown.state == JobState::Configuring
                && job.shown.started.is_some_and(|at| at + seconds(60) < self.now)
        };
        let nodes = self.slurm.listed().filter(is_waiting).flat_map(|job| self.slurm.nodes_of(job));
        let waiting = BTreeSet::from_iter(nodes.map(|node| &node.name)).len();
        let stranded = self.sets.len() == 1
            && waiting > self.azure.pool(pool).vm_count()
            && self.config.budget == Default::default()
            && self.azure.pool(pool).spec.start_task.iter().all(|task| task.wait_for_success);
        self.violated(
            stranded.then(|| "9: a resize is stopped although its job has nowhere else to go".to_owned()),
        );
    }

    /// The VM behind a node whose slurmd answers.
    fn working_vm(&self, node: &ModelNode) -> Option<&Vm> {
        node.vm.filter(|_| node.silent_since.is_none() && !node.down).map(|vm| self.azure.vm(vm))
    }

    fn job_on_a_leaving_vm(&self) -> Option<String> {
        let running = self.slurm.listed().filter(|job| job.shown.state == JobState::Running);
        let leaves = |node: &&ModelNode| {
            self.working_vm(node).is_some_and(|vm| {
                vm.departure == Some(Departure::Named) || self.witness.removed_together.contains(&vm.key)
            })
        };
        let node = running.flat_map(|job| self.slurm.nodes_of(job)).find(leaves)?;
        Some(format!("1: {} runs a job on a VM that is being removed", node.name))
    }

    fn coupled_job_in_two_pools(&self) -> Option<String> {
        let is_coupled = |node: &&ModelNode| {
            self.config.node_set_of(&node.name).is_some_and(|it| it.inter_node == Some(true))
        };
        let running =
            self.slurm.listed().filter(|job| job.shown.state == JobState::Running && job.spec.nodes > 1);
        running.into_iter().find_map(|job| {
            let coupled = self.slurm.nodes_of(job).filter(is_coupled);
            let pools = BTreeSet::from_iter(
                coupled.filter_map(|it| Some((&it.shown.features, self.working_vm(it)?.pool))),
            );
            let tables = BTreeSet::from_iter(pools.iter().map(|(table, _)| table));
            (pools.len() > tables.len()).then(|| format!("10: job {} runs in two Batch pools", job.shown.id))
        })
    }

    fn shared_address(&self) -> Option<String> {
        let live = self.slurm.nodes.iter().filter(|node| node.is_live());
        let mut addresses: Vec<_> = live.filter_map(|node| node.shown.address).collect();
        addresses.sort_unstable();
        let pair = addresses.windows(2).find(|pair| pair[0] == pair[1])?;
        Some(format!("2: two live names have the address {}", pair[0]))
    }

    fn abandoned_request(&self) -> Option<String> {
        let away = self.now.since(self.witness.last_whole_round) > self.setup.nap + seconds(15);
        let (name, _) = self.slurm.timed_out.iter().find(|(name, asked)| {
            !away && self.witness.impaired < *asked + seconds(2) && self.config.node_set_of(name).is_some()
        })?;
        let long_enough =
            self.slurm.settings.resume_timeout >= needed_resume_timeout(&self.config, &self.config.node_sets);
        long_enough.then(|| format!("4: {name} was left to hit ResumeTimeout"))
    }

    pub fn check_registration(&mut self, node: usize, vm: VmKey) {
        let node = &self.slurm.nodes[node];
        let rival = self.working_vm(node).filter(|rival| rival.key != vm);
        self.violated(
            rival.map(|rival| format!("2: vm {} takes {} from vm {}", vm.0, node.name, rival.key.0)),
        );
    }

    pub fn check_node_update(&mut self, names: &[String], update: &NodeUpdate) {
        for (nth, name) in names.iter().enumerate() {
            let found = match update {
                _ if name == ON_PREMISES => Some(format!("5: {name} is not ours to touch")),
                NodeUpdate::Drain(reason) | NodeUpdate::Down(reason)
                    if !reason.starts_with(REASON_PREFIX) && !reason.starts_with(ADMINS_REASON) =>
                {
                    Some(format!("5: the reason `{reason}` is not marked as ours"))
                }
                NodeUpdate::Down(_) | NodeUpdate::PowerDownForce => self.healthy_job_on(name),
                NodeUpdate::SetAddresses(addresses) => self.second_name(name, addresses[nth]),
                _ => None,
            };
            self.violated(found);
        }
    }

    fn healthy_job_on(&self, name: &str) -> Option<String> {
        let job = self.slurm.listed().find(|job| {
            job.shown.state == JobState::Running
                && self.slurm.nodes_of(job).any(|node| node.name == name)
                && self.slurm.nodes_of(job).all(|node| self.working_vm(node).is_some())
        })?;
        Some(format!("6: job {} was running well, and is thrown off {name}", job.shown.id))
    }

    fn second_name(&mut self, name: &str, address: std::net::IpAddr) -> Option<String> {
        let vm = self
            .azure
            .all_vms()
            .iter()
            .find(|vm| vm.address == address && vm.powered && vm.ready.is_some())?;
        let first = self.witness.named.entry(vm.key).or_insert_with(|| name.to_owned());
        (first != name).then(|| format!("2: vm {} was {first}, and is now named {name}", vm.key.0))
    }

    /// `before` holds the pool's VMs as they were just before the request.
    pub fn check_removal(&mut self, before: &[Vm], waits_for_tasks: bool) {
        let found = before.iter().filter(|vm| self.azure.vm(vm.key).departure.is_some()).find_map(|vm| {
            let was_listed = time_of(vm.state_since) + self.setup.slowest_reply * 2 + seconds(5)
                < self.witness.listed[&vm.pool].at;
            if vm.state == VmState::Unusable && was_listed && waits_for_tasks {
                return Some(format!("3: Batch may never remove the unusable vm {}", vm.key.0));
            }
            // A task that began after the listing is left to finish by Batch itself.
            if vm.state == VmState::Running && time_of(vm.state_since) < self.witness.listed[&vm.pool].at {
                return Some(format!("1: vm {} is removed while it runs a Batch task", vm.key.0));
            }
            let serves = |node: &&ModelNode| self.working_vm(node).is_some_and(|its| its.key == vm.key);
            let node = self.slurm.nodes.iter().find(serves).filter(|node| node.takes_jobs())?;
            Some(format!("6: vm {} is removed while {} is in service", vm.key.0, node.name))
        });
        self.violated(found);
    }

    pub fn check_resize(&mut self, pool: PoolKey) {
        let state = self.azure.pool(pool);
        if (state.target.dedicated + state.target.spot) as usize > state.vm_count() {
            self.witness.purchases += 1;
            let keeps_warm = self.config.node_sets.iter().any(|set| set.warm > 0);
            let unwanted = !keeps_warm
                && self.now.since(self.witness.last_wanted.max(self.witness.impaired))
                    > self.setup.slowest_reply + seconds(15);
            // Only the ledger tells a node whose job was cancelled from one that was powered up by hand.
            let is_wanted = |node: &ModelNode| {
                node.awaits_a_vm()
                    || (node.shown.power == Power::PoweringUp && node.since <= self.witness.ledger_lost)
            };
            self.violated(
                (unwanted && !self.slurm.nodes.iter().any(is_wanted))
                    .then(|| "9: VMs are bought that nothing wants".to_owned()),
            );
        }
        let chosen = self.azure.chosen_by_batch().find(|vm| !self.witness.removed_together.contains(&vm.key));
        let chosen = chosen.map(|vm| format!("1: Batch chose to remove vm {}", vm.key.0));
        self.violated(
            chosen.or_else(|| self.over_a_limit(pool)).or_else(|| self.past_the_months_budget(pool)),
        );
    }

    /// Lent, warm and extra VMs all count toward `max_nodes` and the budget. Those of dropped nodes do not, nor
    /// kept ones that have no name, as after a failed boot or a lost ledger.
    fn over_a_limit(&self, pool: PoolKey) -> Option<String> {
        self.config.sources().find_map(|source| {
            let set = Some(self.set(&source.name)).filter(|set| set.pool == pool)?;
            let target = self.azure.pool(pool).target[set.priority];
            let buys = target as usize > self.vms_of(set).count() && self.witness.late_vms == 0;
            let dropped = self.slurm.nodes.iter().filter(|node| {
                node.shown.cloud && node.view().is_live() && self.config.node_set_of(&node.name).is_none()
            });
            let beyond = (dropped.count() + self.witness.vms_kept_aside) as u32;
            (buys && target > most_vms(&self.config[source.owner]).min(source.max_vms) + beyond)
                .then(|| format!("3: pool {} is grown to {target}, past its limit", source.name))
        })
    }

    /// Judged by the simulator's own record of VM time. A round acts on what was so a few seconds earlier.
    fn past_the_months_budget(&self, pool: PoolKey) -> Option<String> {
        let limit = self.config.budget.per_month.filter(|_| !self.witness.history_has_gaps)?;
        let (pool, vms) = (self.azure.pool(pool), self.azure.all_vms());
        let buys = (pool.target.dedicated + pool.target.spot) as usize > pool.vm_count();
        let known_for_sure = |vm: &Vm| {
            vm.billed(self.azure.now())
                .saturating_sub(self.setup.nap + self.setup.slowest_reply * 3 + seconds(15))
        };
        let spent =
            vms.iter().map(known_for_sure).sum::<std::time::Duration>().as_secs_f64() / 3600.0 * LIST_PRICE;
        (buys && spent > limit)
            .then(|| format!("3: VMs are bought with {spent} of the month's {limit} spent"))
    }

    pub fn check_drains_are_kept(&self) -> Verdict {
        let kept = |name: &&String| self.slurm.node(name).is_none_or(|node| has_admins_drain(&node.view()));
        match self.witness.drains_seen.iter().find(|name| !kept(name)) {
            Some(name) => Err(format!("5: the administrator's drain of {name} is lost")),
            None => Ok(()),
        }
    }
}

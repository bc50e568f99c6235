//! What every step of one round may read: the config and the observations, joined and indexed.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::action::Warning;
use super::deadline::RequestDeadline;
use super::drift;
use super::lenders::{Lenders, PoolTraits};
use super::node::dynamic;
use super::observed::{Listing, Observed, PoolObservation, SlurmView};
use super::outdated;
use super::ownership::{self, Identity};
use super::spent_accounts::SpentAccounts;
use crate::config::{Config, NodeSet, NodeSetId, Source};
use crate::model::event::VmRef;
use crate::model::ledger::{Ledger, PoolRecord, PoolRecords, VmRecord};
use crate::model::reasons::{Failure, Refusal};
use crate::model::{Job, JobId, JobState, Node, PoolKey, PoolState, Power, Priority, Time};

/// How much older than the read of Slurm a listing may be and still be acted on.
const FRESH: Duration = Duration::from_secs(3);

/// The same while the next call is under way. A slow Azure can tell us nothing newer, and a job that needs VMs of
/// two Batch pools would never see both fresh at once.
const FRESH_WHILE_BUSY: Duration = Duration::from_secs(90);

/// After so many, a job gets dedicated VMs if there are any.
const EVICTIONS_ALLOWED: u32 = 2;

pub struct Snapshot<'a> {
    pub config: &'a Config,
    pub observed: &'a Observed,
    pub slurm: &'a SlurmView,
    pub now: Time,
    pub identity: Identity,
    /// The nodes that we power, in the order of their names.
    pub nodes: Vec<OurNode<'a>>,
    /// Those of them that have left the config, each with the node set that serves a job which waits for it.
    pub dropped: HashMap<&'a str, Option<NodeSetId>>,
    /// One for each of the ledger's Batch pools, in the same order.
    pub pools: Vec<Pool<'a>>,
    pub lenders: Lenders<'a>,
    pub deadline: RequestDeadline,
    pub spent: SpentAccounts,
    /// The jobs that are to get dedicated VMs.
    pub often_evicted: HashSet<JobId>,
    pub warnings: Vec<Warning>,
    /// For each node set, when it was paused.
    paused: Vec<Option<Time>>,
    /// For each source, the position of its Batch pool in `pools`.
    pool_positions: Vec<usize>,
    jobs_by_node: HashMap<&'a str, Vec<&'a Job>>,
    completing_by_node: HashMap<&'a str, Vec<&'a Job>>,
}

#[derive(Clone, Copy)]
pub struct OurNode<'a> {
    pub name: &'a str,
    pub shown: &'a Node,
    /// Absent once its table has left the config. It can then be released, but not served.
    pub set: Option<&'a NodeSet>,
}

/// A Batch pool as this round sees it.
pub struct Pool<'a> {
    pub key: PoolKey,
    pub id: String,
    /// At most one for each priority, and none once the pool has left the config.
    pub sources: Vec<&'a Source>,
    pub observation: Option<&'a PoolObservation>,
    /// The last listing, however old.
    pub listing: Option<&'a Listing>,
    /// That listing, if it is recent enough to act on.
    pub fresh_listing: Option<&'a Listing>,
    /// Why nothing may be bought in the pool, as last listed.
    pub refusal: Option<Failure>,
    /// The pool as last listed, if we may release its VMs.
    pub state: Option<&'a PoolState>,
    /// Its mark, unless it is refused. That may be one which another tool has dropped.
    pub mark: Option<String>,
    /// It is ours, but its mark has been dropped or is out of date.
    pub needs_new_mark: bool,
    /// This round is the first in which the ledger learns of its VMs.
    pub is_new_to_ledger: bool,
    /// The image that `apply` waits to give it.
    next_image: Option<String>,
    traits: PoolTraits,
}

impl<'a> Snapshot<'a> {
    /// The ledger must have a record of each Batch pool of the config.
    pub fn new(
        config: &'a Config,
        ledger: &Ledger,
        observed: &'a Observed,
        slurm: &'a SlurmView,
        now: Time,
    ) -> Self {
        let mut pool_positions = vec![0; config.sources().count()];
        let (mut pools, identity) = (Vec::new(), Identity::of_machine(config, &observed.place));
        for (key, record) in &ledger.pools {
            let pool = Pool::new(config, &identity, key, record, observed.pools.get(key), slurm);
            pool.sources.iter().for_each(|source| pool_positions[source.id.0] = pools.len());
            pools.push(pool);
        }
        let lenders =
            Lenders::new(config, slurm, pool_positions.iter().map(|&at| pools[at].traits.clone()).collect());
        // Without a ledger, only its address shows that a node outside the config is on one of our VMs.
        let new_listings = pools.iter().filter(|pool| pool.is_new_to_ledger).filter_map(|pool| pool.listing);
        let new_addresses: HashSet<_> =
            new_listings.flat_map(|listing| listing.vms.values()).filter_map(|vm| vm.address).collect();
        let (nodes, dropped, warnings) = Default::default();
        let mut seen = Snapshot {
            config,
            observed,
            slurm,
            now,
            identity,
            nodes,
            dropped,
            pools,
            lenders,
            deadline: RequestDeadline::of(config),
            spent: SpentAccounts::of(config, &observed.spending, &slurm.jobs),
            often_evicted: ledger
                .jobs
                .iter()
                .filter(|(_, job)| job.evictions >= EVICTIONS_ALLOWED)
                .map(|(&id, _)| id)
                .collect(),
            warnings,
            paused: config.node_sets.iter().map(|set| ledger.node_sets.get(&set.name)?.paused).collect(),
            pool_positions,
            completing_by_node: jobs_by_node(&slurm.jobs, &[JobState::Completing]),
            jobs_by_node: jobs_by_node(&slurm.jobs, &[JobState::Configuring, JobState::Running]),
        };
        for (name, shown) in &slurm.nodes {
            let set = config.node_set_of(name).or_else(|| {
                let (set, warning) = dynamic::node_set_of(config, name, shown, |source| {
                    seen.lenders.size_of(source).map(str::to_owned)
                })?;
                seen.warnings.extend(warning);
                Some(set)
            });
            let is_dropped = set.is_none() && drift::is_dropped(config, name, shown);
            let set = set.or_else(|| drift::set_for_last_job(config, name, shown).filter(|_| is_dropped));
            seen.dropped.extend(is_dropped.then(|| (name.as_str(), set.map(|set| set.id))));
            let is_on_our_vm =
                shown.power != Power::Off && shown.address.is_some_and(|it| new_addresses.contains(&it));
            if set.is_some() || is_dropped || ledger.nodes.contains_key(name) || is_on_our_vm {
                seen.nodes.push(OurNode { name, shown, set });
            }
        }
        seen
    }

    /// A machine that is no controller may be a copy of one, and the Slurm that answers it the original's. It acts
    /// only once a pool is marked for it, or all are seen to be free.
    pub fn may_act(&self) -> bool {
        self.identity.speaks_for_controllers()
            || self.pools.iter().any(|pool| pool.mark.is_some())
            || self.pools.iter().all(|pool| pool.state.is_some())
    }

    pub fn pool_of(&self, source: &Source) -> &Pool<'a> {
        &self.pools[self.pool_positions[source.id.0]]
    }

    /// How many dropped nodes count on the node set for a job that waits for them.
    pub fn last_jobs_of(&self, set: NodeSetId) -> u32 {
        self.dropped.values().flatten().map(|other| u32::from(*other == set)).sum()
    }

    /// Set while the source's Batch pool awaits a change that Batch makes only in an empty pool. It is then left
    /// to run empty.
    pub fn awaited_change(&self, source: &Source) -> Option<Failure> {
        let image = self.pool_of(source).next_image.clone();
        self.other_size(source)
            .or(image.map(|wants| Failure::OtherImage { source: source.name.clone(), wants }))
    }

    /// A size that gives no shape is a mistake that `apply` refuses, and so changes nothing.
    fn other_size(&self, source: &Source) -> Option<Failure> {
        let pool = self.pool_of(source);
        let has = pool.traits.vm_size.as_ref()?;
        let wants = pool.sources.iter().find_map(|it| {
            it.vm_size.as_ref().filter(|size| !size.eq_ignore_ascii_case(has) && self.lenders.has_a_shape(it))
        })?;
        Some(Failure::OtherSize { source: source.name.clone(), has: has.clone(), wants: wants.clone() })
    }

    /// Each Batch pool with its record.
    pub fn each_pool<'r>(
        &self,
        records: &'r mut PoolRecords,
    ) -> impl Iterator<Item = (&Pool<'a>, &'r mut PoolRecord)> {
        self.pools.iter().zip(records.values_mut())
    }

    /// The jobs that run on the node or wait for it, oldest first.
    pub fn jobs_on(&self, node: &str) -> &[&'a Job] {
        self.jobs_by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn jobs_leaving(&self, node: &str) -> &[&'a Job] {
        self.completing_by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn paused_since(&self, set: NodeSetId) -> Option<Time> {
        self.paused[set.0]
    }

    pub fn pause(&self, set: NodeSetId) -> Option<Failure> {
        self.paused[set.0].map(|_| Failure::Paused { node_set: self.config[set].name.clone() })
    }

    pub fn pauses(&self) -> Vec<(NodeSetId, Failure)> {
        self.config.node_sets.iter().filter_map(|set| Some((set.id, self.pause(set.id)?))).collect()
    }

    pub fn runs_a_job(&self, node: &str) -> bool {
        self.jobs_on(node).iter().any(|job| job.state == JobState::Running)
    }
}

fn jobs_by_node<'a>(jobs: &'a [Job], states: &[JobState]) -> HashMap<&'a str, Vec<&'a Job>> {
    let mut placed = Vec::from_iter(jobs.iter().filter(|job| states.contains(&job.state)));
    placed.sort_by_key(|job| (job.submitted, job.id));
    let mut by_node: HashMap<&str, Vec<&Job>> = HashMap::new();
    for job in placed {
        job.nodes.iter().for_each(|node| by_node.entry(node).or_default().push(job));
    }
    by_node
}

impl<'a> Pool<'a> {
    fn new(
        config: &'a Config,
        us: &Identity,
        key: &PoolKey,
        record: &PoolRecord,
        observation: Option<&'a PoolObservation>,
        slurm: &SlurmView,
    ) -> Self {
        let listing = observation.and_then(|observation| observation.listing.as_ref());
        let shown_mark = listing.and_then(|listing| ownership::owner(listing.state.as_ref()?));
        let dropped_mark = || ownership::dropped_mark(config, us, (key, record), listing?, slurm);
        let mark = shown_mark.map(str::to_owned).or_else(dropped_mark);
        let refusal = listing.and_then(|listing| match &listing.state {
            Some(state) => ownership::refusal(state, !listing.vms.is_empty(), mark.as_deref(), us),
            None => Some(Refusal::Missing),
        });
        // A start task that someone has changed is no reason to let our VMs bill on.
        let is_ours = matches!(refusal, None | Some(Refusal::IgnoresStartTask));
        let state = listing.and_then(|listing| listing.state.as_ref()).filter(|_| is_ours);
        let is_waiting = observation.is_some_and(|it| it.busy && it.read_error.is_none());
        let fresh_for = if is_waiting { FRESH_WHILE_BUSY } else { FRESH };
        let mark = mark.filter(|_| is_ours);
        Pool {
            needs_new_mark: mark.is_some() && !shown_mark.is_some_and(|mark| us.is_up_to_date(mark)),
            mark,
            key: key.clone(),
            id: record.pool_id.clone(),
            sources: config.sources().filter(|source| source.key == *key).collect(),
            observation,
            listing,
            fresh_listing: listing.filter(|listing| listing.at + fresh_for >= slurm.at),
            refusal: refusal.map(|refusal| Failure::Refused { pool_id: record.pool_id.clone(), refusal }),
            state,
            is_new_to_ledger: state.is_some() && record.vm_size.is_none(),
            next_image: state.map_or_else(|| record.next_image.clone(), outdated::next_image),
            traits: PoolTraits {
                vm_size: state.map(|state| &state.vm_size).or(record.vm_size.as_ref()).cloned(),
                network: state.and_then(|state| state.network.clone()),
                inter_node_communication: state
                    .map_or(record.inter_node_communication, |state| state.inter_node_communication),
            },
        }
    }

    pub fn source(&self, priority: Priority) -> Option<&'a Source> {
        self.sources.iter().copied().find(|source| source.priority == priority)
    }

    pub fn source_names(&self) -> Vec<String> {
        self.sources.iter().map(|source| source.name.clone()).collect()
    }

    /// How the history names one of its VMs.
    pub fn vm_ref(&self, id: &str, vm: &VmRecord) -> VmRef {
        let pool = self.source(vm.priority).map_or(&self.id, |source| &source.name).clone();
        VmRef { pool, id: id.to_owned(), allocated: vm.allocated }
    }
}

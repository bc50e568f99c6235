//! Says what each node's state leads to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::completing;
use super::state::{self, Grace, NodeFacts, NodeState, NodeUse, Rest};
use crate::config::values::Limit;
use crate::config::{NodeSet, NodeSetId, Source};
use crate::model::event::EventKind;
use crate::model::ledger::{Cause, NodeRecord, NodeRecords, PoolRecords, SourceRecords, VmRecord, VmStage};
use crate::model::reasons::{Failure, Wait};
use crate::model::{JobId, JobState, Node, NodeUpdate, Power, Priority, Time, Vm, VmState};
use crate::plan::action::{Because, Pace, UnderWay};
use crate::plan::draft::{Draft, for_slurm};
use crate::plan::losses::{Losses, force_off, power_down_when_idle};
use crate::plan::observed::Listing;
use crate::plan::snapshot::{OurNode, Snapshot};
use crate::plan::{cooldown, idle, live_check};

/// How long a drained node stays up and idle where `suspend_time` is infinite. It can do no work meanwhile.
const LONGEST_DRAINED: Duration = Duration::from_secs(15 * 60);

/// What the later steps need to know about the nodes.
#[derive(Default)]
pub struct NodeReport<'a> {
    pub requests: Vec<Request<'a>>,
    /// The node set of each node that Slurm is about to ask for.
    pub allocated: Vec<&'a NodeSet>,
    pub resting: Vec<(OurNode<'a>, Rest)>,
    pub in_service: Vec<InService<'a>>,
    pub sick: Vec<Patient<'a>>,
    /// The node set of each sick node that has just been put back in service.
    pub recovered: Vec<NodeSetId>,
    /// For each job that waits for nodes, the sources of the VMs that it has, and whether those are borrowed.
    pub sources_of_jobs: HashMap<JobId, Vec<(&'a Source, bool)>>,
}

/// A node that waits for a VM.
pub struct Request<'a> {
    pub node: OurNode<'a>,
    pub set: &'a NodeSet,
    /// A VM that failed under its name still exists, and that VM's slurmd could yet register.
    pub fenced: bool,
    /// It counts on its node set's own sources. A dynamic node does not, nor one that has turned to a lender.
    pub claims_own_source: bool,
    /// Set if the job for which it was asked for has gone.
    pub abandoned: Option<Grace>,
}

pub struct InService<'a> {
    pub node: OurNode<'a>,
    /// The source that pays for its VM.
    pub source: Option<&'a Source>,
    pub idle: bool,
}

/// A sick node that is up.
pub struct Patient<'a> {
    pub node: OurNode<'a>,
    pub registered: Option<Time>,
    pub idle: bool,
    /// It has been idle for as long as a healthy node may be.
    pub is_overdue: bool,
}

/// The VMs that have one node's name.
#[derive(Clone, Copy, Default)]
struct NamedVms<'a, 'r> {
    serving: Option<&'r VmRecord>,
    listed: Option<&'a Vm>,
    source: Option<&'a Source>,
    has_old_start_task: bool,
    has_failed_vm: bool,
    has_retired_vm: bool,
    kept_until: Option<Time>,
}

/// It changes `sources` only to cool down one whose only VM is too small.
pub fn all<'a>(
    seen: &Snapshot<'a>,
    called_for_jobs: &HashSet<String>,
    pools: &PoolRecords,
    nodes: &mut NodeRecords,
    sources: &mut SourceRecords,
    losses: &mut Losses,
    draft: &mut Draft,
) -> NodeReport<'a> {
    let (mut report, named) = (NodeReport::default(), vms_by_node(seen, pools));
    let mut early_sets = BTreeMap::new();
    for &node in &seen.nodes {
        let (name, vms) = (node.name, named.get(node.name).copied().unwrap_or_default());
        let (name_key, mut record) = match nodes.remove_entry(name) {
            Some((key, record)) => (Some(key), record),
            None => (None, NodeRecord { released: true, ..NodeRecord::default() }),
        };
        let mut shown = std::borrow::Cow::Borrowed(node.shown);
        if node.shown.is_live() {
            shown = state::without_old_reason(node.shown, &mut record.old_reason);
            remember_live(seen, name, &shown, &mut record);
            record.was_for_a_job |= !record.jobs.is_empty() || called_for_jobs.contains(name);
        }
        let vm_is_unknown = awaits_first_listing(seen, node, vms, draft);
        let is_stuck = completing::follow(seen, node, &mut record);
        let mut owners = node.set.map(|set| set.id).into_iter().chain(vms.source.map(|source| source.owner));
        let paused = owners.find(|&set| seen.paused_since(set).is_some());
        let state = state::classify(&NodeFacts {
            shown: &shown,
            record: &record,
            vm: vms.serving.and_then(|vm| vm.address),
            listed: vms.listed,
            runs_a_job: seen.runs_a_job(name),
            is_in_config: node.set.is_some(),
            vm_is_outdated: (vms.source.and_then(|source| seen.awaited_change(source)))
                .or(vms.has_old_start_task.then_some(Failure::OldStartTask))
                .or(paused.filter(|_| node.shown.is_live()).and_then(|set| seen.pause(set))),
            is_paused: paused.is_some(),
            kept_until: vms.kept_until,
            is_to_be_replaced: vms.serving.is_some_and(|vm| vm.to_be_replaced),
            is_stuck,
            vm_is_unknown,
            old_vm_exists: vms.has_retired_vm,
            idle_for: record.idle_since.map_or(Duration::ZERO, |since| seen.now.since(since)),
            suspend_time: &|| match idle::suspend_time(seen.config, node.shown) {
                Limit::After(time) => time,
                Limit::Never => LONGEST_DRAINED,
            },
        });
        let is_early = |set: &NodeSet| {
            *early_sets.entry(set.id).or_insert_with(|| idle::goes_early(seen.config, &seen.slurm.nodes, set))
        };
        let goes_early = state == NodeState::InService { idle: true }
            && record.was_for_a_job
            && node.set.is_some_and(is_early);
        record.idle_since = (state.has_grace() || goes_early).then(|| record.idle_since.unwrap_or(seen.now));
        report.note_source(seen, node, vms.source);
        if let Some(source) = vms.source.filter(|it| it.priority == Priority::Spot)
            && state::may_be_evicted(node.shown, seen.now)
        {
            draft.watch(&source.key, Pace::Changing);
        }
        if let Some((theirs, _)) = state::split_comment(node.shown) {
            draft.update_node(name, NodeUpdate::Comment(theirs.to_owned()), Because::ComplaintWasRead);
        }
        correct_address(node, &state, vms, vm_is_unknown, draft);

        let mut worth_keeping = node.shown.is_live() || state.has_grace();
        if !node.shown.is_live() && name_key.is_some() {
            let fenced = vms.has_retired_vm || vm_is_unknown;
            worth_keeping |= remember_off(node, &state, fenced, &mut record, losses);
        }
        if state::is_requested_while_held_back(node.shown) && !matches!(state, NodeState::Down { .. }) {
            draft.update_node(name, NodeUpdate::Undrain, Because::RequestedWhileHeldBack);
        }
        match state {
            NodeState::Requested
            | NodeState::Abandoned(_)
            | NodeState::Registering(_)
            | NodeState::InService { .. }
                if record.for_live_check && seen.jobs_on(name).is_empty() =>
            {
                live_check::power_down(node, draft)
            }
            NodeState::Requested | NodeState::Abandoned(_) => {
                let abandoned = if let NodeState::Abandoned(grace) = state { Some(grace) } else { None };
                report.requests.extend(node.set.map(|set| Request {
                    node,
                    set,
                    fenced: vms.has_failed_vm,
                    claims_own_source: !node.shown.dynamic_cloud && record.sets_tried == 0,
                    abandoned,
                }));
            }
            NodeState::Registering(address) => {
                let until = vms.serving.zip(vms.source).map(|(vm, source)| vm.since + source.boot_timeout);
                record.waiting = until.map(|until| Wait::Registration { until });
                draft.announce(name, address);
            }
            NodeState::Dropped => losses.fail(node, &record.jobs, &Failure::LeftTheConfig, draft),
            NodeState::InService { .. }
                if goes_early
                    && record
                        .idle_since
                        .is_some_and(|it| seen.now.since(it) >= idle::WHERE_SMALLER_WILL_DO) =>
            {
                draft.update_node(name, NodeUpdate::PowerDownWhenIdle, Because::SmallerWillDo)
            }
            NodeState::InService { idle } => {
                if let Some(Failure::Drained { .. }) = record.sickness.take() {
                    report.recovered.extend(node.set.map(|set| set.id));
                    draft.record(EventKind::Recovered { node: name.to_owned() });
                }
                record.has_its_turn = false;
                report.in_service.push(InService { node, source: vms.source, idle });
            }
            NodeState::Outdated(failure) => {
                draft.drain(name, record.outdated.insert(failure), Because::Outdated)
            }
            NodeState::UpToDateAgain => draft.update_node(name, NodeUpdate::Undrain, Because::UpToDateAgain),
            NodeState::Sick { fault, idle } => {
                if record.sickness.replace(Failure::Drained { fault: fault.clone() }).is_none() {
                    draft.record(EventKind::FellSick { node: name.to_owned(), fault });
                }
                if let Some(pause) = paused.and_then(|set| seen.pause(set)).filter(|_| idle.is_none()) {
                    hold_out(node, &shown, &pause, draft);
                } else if node.shown.power == Power::On && node.set.is_some() {
                    let (registered, is_overdue) =
                        (vms.serving.map(|vm| vm.since), idle == Some(Grace::Over));
                    report.sick.push(Patient { node, registered, idle: idle.is_some(), is_overdue });
                } else if idle.is_some() {
                    force_off(node, Because::Sick, draft);
                }
            }
            NodeState::Kept(until) => hold_out(node, &shown, &Failure::Kept { until }, draft),
            NodeState::ToBeReplaced { idle } => {
                hold_out(node, &shown, &Failure::ToBeReplaced, draft);
                (idle && node.shown.drained).then(|| power_down_when_idle(node, Because::Ordered, draft));
            }
            NodeState::Stuck { .. } if !node.shown.drained => {
                draft.drain(name, &Failure::StuckCompleting, Because::StuckCompleting)
            }
            // Only DOWN takes such a job off the node.
            NodeState::Stuck { may_go: true } => losses.fail(node, &[], &Failure::StuckCompleting, draft),
            NodeState::IdleUnderAdminsDrain(Grace::Over) => {
                power_down_when_idle(node, Because::IdleUnderAdminsDrain, draft)
            }
            NodeState::Drained => force_off(node, Because::DrainedAndEmpty, draft),
            NodeState::OnBrokenVm(failure) => draft.drain(name, &failure, Because::VmIsBroken),
            NodeState::VmLost(failure) => losses.fail(node, &record.jobs, &failure, draft),
            // Slurm could put the node back by itself and start another job there, so a drain comes first.
            NodeState::LostBySlurm(failure) => {
                losses.note(node, &record.jobs, &failure);
                draft.drain(name, &failure, Because::LostBySlurm);
            }
            NodeState::TooSmall { verdict, found } => {
                // Each try costs a job its place, so with no other VM to judge by, the source stops buying at once.
                let alone = vms.source.filter(|source| !has_a_vm_that_may_fit(seen, source, &named));
                let node_set = alone.and(node.set).map(|set| set.name.clone());
                let failure = Failure::TooSmall { verdict, found, node_set };
                alone.inspect(|source| cooldown::start(seen, source, Cause::Boot, &failure, sources, draft));
                losses.fail(node, &record.jobs, &failure, draft);
                record.sickness = Some(failure);
            }
            // A new VM meets the request for a reboot.
            NodeState::Rebooting { admins_reason: None } => {
                draft.drain(name, &Failure::RebootRequested, Because::RebootIssued)
            }
            NodeState::Rebooting { admins_reason: Some(reason) } => {
                draft.update_node(name, NodeUpdate::Drain(reason), Because::RebootIssued);
            }
            NodeState::Down { loss } => {
                loss.inspect(|failure| losses.note(node, &record.jobs, failure));
                force_off(node, Because::Down, draft);
            }
            NodeState::PowerDownPending => draft.under_way(UnderWay::PowerDown),
            NodeState::Resting(rest) => report.resting.push((node, rest)),
            NodeState::Allocated => report.allocated.extend(node.set),
            NodeState::TimedOut => force_off(node, Because::OldVmCouldRegister, draft),
            NodeState::AdminsDrainCleared(reason) => {
                draft.update_node(name, NodeUpdate::Drain(reason), Because::AdminsDrainWasCleared);
            }
            // RESUME would clear an administrator's drain, so there SuspendTimeout is left to run out.
            NodeState::DrainedByAdmin
            | NodeState::AwaitingListing
            | NodeState::IdleUnderAdminsDrain(Grace::Running)
            | NodeState::Stuck { may_go: false }
            | NodeState::Draining
            | NodeState::Disputed => {}
        }
        if worth_keeping {
            nodes.insert(name_key.unwrap_or_else(|| name.to_owned()), record);
        }
    }
    nodes.retain(|name, _| seen.slurm.nodes.contains_key(name) || !seen.jobs_on(name).is_empty());
    report
}

/// Drains the node on an order. That replaces a health check's reason, or the check could undo the drain.
fn hold_out(node: OurNode, shown: &Node, reason: &Failure, draft: &mut Draft) {
    if !state::is_drained_by_admin(shown) && (!shown.drained || shown.reason != Some(for_slurm(reason))) {
        draft.drain(node.name, reason, Because::Ordered);
    }
}

impl<'a> NodeReport<'a> {
    fn note_source(&mut self, seen: &Snapshot, node: OurNode, source: Option<&'a Source>) {
        let Some(source) = source else { return };
        let is_borrowed = node.set.is_some_and(|set| set.id != source.owner);
        for job in seen.jobs_on(node.name).iter().filter(|job| job.state == JobState::Configuring) {
            let known = self.sources_of_jobs.entry(job.id).or_default();
            if !known.iter().any(|(other, borrowed)| (other.id, *borrowed) == (source.id, is_borrowed)) {
                known.push((source, is_borrowed));
            }
        }
    }
}

/// Whether the source has given any node a VM that has not been found too small.
fn has_a_vm_that_may_fit(seen: &Snapshot, source: &Source, named: &HashMap<&str, NamedVms>) -> bool {
    let its_own = named.iter().filter(|(_, vms)| vms.source.is_some_and(|other| other.id == source.id));
    let mut uses = its_own.map(|(name, _)| NodeUse::of(seen.slurm.nodes.get(*name)));
    uses.any(|node| matches!(node, NodeUse::Requested | NodeUse::Registered { fits: true }))
}

fn vms_by_node<'a, 'r>(seen: &Snapshot<'a>, pools: &'r PoolRecords) -> HashMap<&'r str, NamedVms<'a, 'r>> {
    let mut by_node: HashMap<&str, NamedVms> = HashMap::new();
    for (pool, record) in seen.pools.iter().zip(pools.values()) {
        for (id, vm) in &record.vms {
            let Some(name) = &vm.name else { continue };
            let vms = by_node.entry(name).or_default();
            vms.has_failed_vm |= vm.stage == VmStage::Failed;
            vms.kept_until = vms.kept_until.max(vm.kept_until);
            vms.has_retired_vm |= vm.stage.is_retired();
            if vm.stage.serves_a_node() {
                (vms.serving, vms.source) = (Some(vm), pool.source(vm.priority));
                vms.has_old_start_task = record.has_old_start_task(vm);
                vms.listed = pool.listing.and_then(|listing| listing.vms.get(id));
            }
        }
    }
    by_node
}

/// Notes what we may need after Slurm has wiped it: the node's jobs, and an administrator's drain.
fn remember_live(seen: &Snapshot, name: &str, shown: &Node, record: &mut NodeRecord) {
    let admins_drain = state::admins_drain_to_keep(shown, record.admins_drain.take());
    let outlived = shown.power == Power::PoweringUp && seen.now.since(record.asked) > seen.deadline.slurms;
    if record.released || record.asked == Default::default() || outlived {
        let NodeRecord { failure, failed_slurmd, old_reason, .. } = std::mem::take(record);
        *record = NodeRecord { asked: seen.now, failure, failed_slurmd, old_reason, ..NodeRecord::default() };
    }
    record.admins_drain = admins_drain;
    let jobs = seen.jobs_on(name);
    live_check::note_jobs(shown.power, jobs, record);
    if !state::is_out_of_use(shown) || !jobs.is_empty() {
        record.jobs = jobs.iter().map(|job| job.id).collect();
    }
    match shown.power {
        Power::On => record.waiting = None,
        _ => record.failure = None,
    }
}

/// Closes the record of a node that is no longer live, and says whether it is still needed.
fn remember_off(
    node: OurNode,
    state: &NodeState,
    fenced: bool,
    record: &mut NodeRecord,
    losses: &mut Losses,
) -> bool {
    if *state == NodeState::Disputed {
        return true;
    }
    if NodeUse::of(Some(node.shown)) == NodeUse::TimedOut && !record.released {
        losses.note(node, &record.jobs, &Failure::ResumeTimeout);
    }
    let admins_drain = record.admins_drain.take().filter(|_| *state != NodeState::DrainedByAdmin);
    *record = NodeRecord {
        asked: record.asked,
        released: true,
        admins_drain,
        idle_since: record.idle_since,
        ..NodeRecord::default()
    };
    let ours_to_resume =
        node.shown.power == Power::PoweringDown && node.set.is_some() && *state != NodeState::DrainedByAdmin;
    fenced || ours_to_resume || record.admins_drain.is_some()
}

/// Without a ledger, a node's address is all that ties it to its VM. So the address is left alone until each
/// Batch pool that may hold that VM has been read whole.
fn awaits_first_listing<'a>(
    seen: &Snapshot<'a>,
    node: OurNode<'a>,
    vms: NamedVms,
    draft: &mut Draft,
) -> bool {
    let Some(set) = node.set.filter(|_| node.shown.address.is_some() && vms.serving.is_none()) else {
        return false;
    };
    let pools = seen.lenders.sources_of(set).map(|source| seen.pool_of(source));
    let unread = pools.filter(|pool| {
        pool.observation.is_none_or(|observation| observation.tried.is_none())
            || (node.shown.is_live()
                && !vms.has_retired_vm
                && pool.fresh_listing.is_some_and(Listing::is_short))
    });
    unread.inspect(|pool| draft.watch(&pool.key, Pace::Changing)).count() > 0
}

/// Makes the address that Slurm shows agree with the node's VM, or with its having none.
fn correct_address(node: OurNode, state: &NodeState, vms: NamedVms, vm_is_unknown: bool, draft: &mut Draft) {
    let shown = node.shown;
    match (state, shown.power, shown.address) {
        (NodeState::Disputed, ..) => {}
        // slurmctld answers nobody while it tries to look up a live node that has only its name for an address.
        (NodeState::Requested | NodeState::Abandoned(_), ..) if !shown.has_placeholder_address => {
            draft.set_address(node.name, None)
        }
        (&NodeState::Registering(address), ..) if shown.address != Some(address) => {
            draft.set_address(node.name, Some(address))
        }
        // We took the address away just as its slurmd registered.
        (_, Power::On, None) if !state::is_going_down(shown) => {
            let address = vms.listed.filter(|vm| vm.state != VmState::Preempted).and_then(|vm| vm.address);
            address.inspect(|&address| draft.set_address(node.name, Some(address)));
        }
        (_, Power::PoweringDown | Power::Off, Some(_)) if !vm_is_unknown && !shown.has_job() => {
            draft.update_node(node.name, NodeUpdate::ResetAddress, Because::VmIsReleased);
        }
        _ => {}
    }
}

//! Says what each node's state leads to.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::completing;
use super::memory::{remember_health, remember_live, remember_off};
use super::named_vms::{awaits_first_listing, correct_address, has_a_vm_that_may_fit, vms_by_node};
use super::report::{InService, NodeReport, Patient, Request};
use super::state::{self, Grace, NodeFacts, NodeState};
use crate::config::NodeSet;
use crate::config::values::Limit;
use crate::model::ledger::{Cause, NodeRecord, NodeRecords, PoolRecords, SourceRecords};
use crate::model::reasons::{Failure, Wait};
use crate::model::{Node, NodeUpdate, Power, Priority};
use crate::plan::action::{Because, Pace, UnderWay};
use crate::plan::draft::{Draft, for_slurm};
use crate::plan::losses::{Losses, force_off, power_down_when_idle};
use crate::plan::snapshot::{OurNode, Snapshot};
use crate::plan::{cooldown, idle, live_check};

/// How long a drained node stays up and idle where `suspend_time` is infinite. It can do no work meanwhile.
const LONGEST_DRAINED: Duration = Duration::from_secs(15 * 60);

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
        let finding = vms.serving.and_then(|vm| state::agents_finding(node.shown, vm.address?));
        let state = state::classify(&NodeFacts {
            finding,
            shown: &shown,
            record: &record,
            vm: vms.serving.and_then(|vm| vm.address),
            listed: vms.listed,
            runs_a_job: seen.runs_a_job(name),
            is_in_config: node.set.is_some(),
            vm_is_outdated: (vms.source.and_then(|source| seen.awaited_change(source)))
                .or(vms.has_old_start_task.then_some(Failure::OldStartTask))
                .or(vms.source_has_left.then_some(Failure::SourceHasLeft))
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
        if let Some((theirs, _)) = state::split_comment(node.shown).filter(|_| finding.is_none()) {
            draft.update_node(name, NodeUpdate::Comment(theirs.to_owned()), Because::ComplaintWasRead);
        }
        if remember_health(name, &state, finding, &mut record, draft) {
            report.recovered.extend(node.set.map(|set| set.id));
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
                report.in_service.push(InService { node, source: vms.source, idle });
            }
            NodeState::Outdated(failure) => {
                draft.drain(name, record.outdated.insert(failure), Because::Outdated)
            }
            NodeState::UpToDateAgain => draft.update_node(name, NodeUpdate::Undrain, Because::UpToDateAgain),
            NodeState::SickAndUndrained(finding) => {
                draft.update_node(name, NodeUpdate::Drain(finding), Because::FoundSick)
            }
            NodeState::Sick { idle, .. } => {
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

//! The job of `check --live` gets one try, on VMs of its own source, and its nodes go off as soon as it has ended.
//!
//! The planner sees to that, because it would buy a replacement before the command could object, and because the
//! command can be killed.

use std::collections::HashSet;

use super::action::{Because, UnderWay};
use super::draft::Draft;
use super::losses::force_off;
use super::node::state::is_out_of_use;
use super::snapshot::{OurNode, Snapshot};
use crate::config::{NodeSet, Source};
use crate::model::event::{EventKind, VmRef};
use crate::model::ledger::{NodeRecord, NodeRecords, PoolRecords};
use crate::model::reasons::{Failure, ReleaseReason};
use crate::model::{Job, NodeUpdate, Power};

/// A node is the check's if it is powered up for that job alone, and stays so until another job gets it.
pub fn note_jobs(power: Power, jobs: &[&Job], record: &mut NodeRecord) {
    if !jobs.is_empty() {
        let is_its_own = record.for_live_check || power == Power::PoweringUp;
        record.for_live_check = is_its_own && jobs.iter().all(|job| job.is_live_check());
    }
}

/// The source that the check's job names, or else the node set's first.
pub fn source_for<'a>(job: Option<&Job>, set: &'a NodeSet) -> &'a Source {
    let named = job.and_then(|job| job.name.split_once(':')).map(|(_, name)| name);
    set.sources.iter().find(|source| Some(source.name.as_str()) == named).unwrap_or(set.first_source())
}

/// The VMs that could still serve as a round begins, if a check is under way.
pub fn vms_at_stake(seen: &Snapshot, pools: &PoolRecords, nodes: &NodeRecords) -> HashSet<VmRef> {
    let is_under_way = nodes.values().any(|node| node.for_live_check);
    let pools = seen.pools.iter().zip(pools.values()).filter(|_| is_under_way);
    let vms = pools.flat_map(|(pool, record)| {
        record.vms.iter().filter(|(_, vm)| !vm.stage.is_retired()).map(|(id, vm)| pool.vm_ref(id, vm))
    });
    vms.collect()
}

/// Ends the try of each node that has lost a VM in this round. A VM without a name may have been meant for it.
pub fn note_lost_vms(seen: &Snapshot, at_stake: &HashSet<VmRef>, nodes: &mut NodeRecords, draft: &Draft) {
    for (name, record) in nodes.iter_mut().filter(|(_, record)| record.for_live_check) {
        let source = seen
            .config
            .node_set_of(name)
            .map(|set| &source_for(seen.jobs_on(name).first().copied(), set).name);
        for (vm, node, failure) in draft.events().iter().filter_map(|event| loss_in(event, at_stake)) {
            if node.as_ref().map_or(source == Some(&vm.pool), |node| node == name) {
                record.lost_vm = Some(failure);
            }
        }
    }
}

fn loss_in<'e>(
    event: &'e EventKind,
    at_stake: &HashSet<VmRef>,
) -> Option<(&'e VmRef, &'e Option<String>, Failure)> {
    Some(match event {
        EventKind::VmFailed { vm, node, reason } => (vm, node, reason.clone()),
        EventKind::VmEvicted { vm, node, .. } => (vm, node, Failure::Evicted),
        EventKind::VmGone { vm, node } if at_stake.contains(vm) => (vm, node, Failure::Vanished),
        EventKind::VmReleased { vm, node, reason: ReleaseReason::RemovedByOthers } => {
            (vm, node, Failure::RemovedByOthers)
        }
        EventKind::VmReleased { vm, node, reason: ReleaseReason::OldStartTask } => {
            (vm, node, Failure::OldStartTask)
        }
        _ => return None,
    })
}

/// The gentle request goes first, so that a job that has just been placed on the node keeps it.
pub fn power_down(node: OurNode, draft: &mut Draft) {
    match (node.shown.has_job(), is_out_of_use(node.shown)) {
        (true, _) => {}
        (false, true) => force_off(node, Because::LiveCheckIsOver, draft),
        (false, false) => {
            draft.update_node(node.name, NodeUpdate::PowerDownWhenIdle, Because::LiveCheckIsOver)
        }
    }
    draft.under_way(UnderWay::PowerDown);
}

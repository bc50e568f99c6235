//! Keeps a node's record as Slurm powers it up and down, and as it falls sick and recovers.

use super::state::{self, NodeState, NodeUse};
use crate::model::event::EventKind;
use crate::model::ledger::NodeRecord;
use crate::model::reasons::Failure;
use crate::model::{HEALTH_PREFIX, Node, Power};
use crate::plan::draft::Draft;
use crate::plan::live_check;
use crate::plan::losses::Losses;
use crate::plan::snapshot::{OurNode, Snapshot};

/// Notes what we may need after Slurm has wiped it: the node's jobs, and an administrator's drain.
pub(super) fn remember_live(seen: &Snapshot, name: &str, shown: &Node, record: &mut NodeRecord) {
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
pub(super) fn remember_off(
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

/// Notes that the node has fallen sick or has recovered, and says whether it is the latter.
pub(super) fn remember_health(
    name: &str,
    state: &NodeState,
    finding: Option<&str>,
    record: &mut NodeRecord,
    draft: &mut Draft,
) -> bool {
    let fault = if let NodeState::Sick { fault, .. } = state { Some(fault.as_str()) } else { finding };
    if let Some(fault) = fault.map(str::to_owned) {
        if record.sickness.replace(Failure::Drained { fault: fault.clone() }).is_none() {
            draft.record(EventKind::FellSick { node: name.to_owned(), fault });
        }
        return false;
    }
    // Under another drain, only the agent's silence shows a recovery.
    let is_agents =
        matches!(&record.sickness, Some(Failure::Drained { fault }) if fault.starts_with(HEALTH_PREFIX));
    let is_well = match state {
        NodeState::InService { .. } => true,
        NodeState::Kept(_) | NodeState::Draining | NodeState::IdleUnderAdminsDrain(_) => is_agents,
        _ => false,
    };
    record.has_its_turn &= !is_well;
    let has_recovered = matches!(record.sickness.take_if(|_| is_well), Some(Failure::Drained { .. }));
    has_recovered.then(|| draft.record(EventKind::Recovered { node: name.to_owned() })).is_some()
}

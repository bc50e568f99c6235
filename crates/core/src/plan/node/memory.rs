//! Keeps a node's record as Slurm powers it up and down.

use super::state::{self, NodeState, NodeUse};
use crate::model::ledger::NodeRecord;
use crate::model::reasons::Failure;
use crate::model::{Node, Power};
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

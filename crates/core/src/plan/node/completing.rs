//! Times the jobs that are leaving a node. One that cannot be killed, or an Epilog that hangs, would keep its VM for ever.

use crate::model::ledger::NodeRecord;
use crate::model::{JobId, Power};
use crate::plan::snapshot::{OurNode, Snapshot};

const NOT_SHOWN: JobId = 0;

/// Set if one of them has outlasted `completing_timeout`, and true if every job on the node has.
pub fn follow(seen: &Snapshot, node: OurNode, record: &mut NodeRecord) -> Option<bool> {
    let before = std::mem::take(&mut record.completing);
    if !node.shown.completing || node.shown.power != Power::On {
        return None;
    }
    let mut jobs = Vec::from_iter(seen.jobs_leaving(node.name).iter().map(|job| job.id));
    jobs.extend(jobs.is_empty().then_some(NOT_SHOWN));
    let timed = |job| before.iter().copied().find(|&(known, _)| known == job).unwrap_or((job, seen.now));
    record.completing = jobs.into_iter().map(timed).collect();
    let is_overdue = |&(_, since): &_| seen.now.since(since) > seen.config.slurm.completing_timeout;
    let is_alone = seen.jobs_on(node.name).is_empty() && record.completing.iter().all(is_overdue);
    record.completing.iter().any(is_overdue).then_some(is_alone)
}

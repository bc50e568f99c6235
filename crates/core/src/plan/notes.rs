//! Tells each job, in its AdminComment, why it has lost a node and what it waits for now.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use super::draft::{Draft, plain};
use super::snapshot::Snapshot;
use crate::config::NodeSetId;
use crate::model::ledger::{JobRecords, NodeRecord, NodeRecords, PoolRecords};
use crate::model::reasons::{Failure, Wait};
use crate::model::{Job, JobComment, JobId, JobState, JobUpdate, Note, NoteKind, span};

/// A wait that is over sooner is not worth a request to slurmctld.
const BRIEF: Duration = Duration::from_secs(2);
/// What follows this in a note is only an estimate, and a new estimate is no reason to write the note again.
const ESTIMATE: &str = "; lately ";

pub fn of(kind: NoteKind, cause: &impl Display) -> Note {
    Note { kind, text: plain(cause) }
}

/// Updates at most as many jobs as slurmctld may be asked for now, those that are to be held or released first.
/// `held_back` says why node sets have nodes out of service, and `restrained` what money does to each job.
pub fn write(
    seen: &Snapshot,
    records: (&NodeRecords, &PoolRecords),
    losses: &JobRecords,
    held_back: &[(NodeSetId, Failure)],
    mut restrained: HashMap<JobId, (Option<Note>, Vec<JobUpdate>)>,
    draft: &mut Draft,
) {
    let mut due = Vec::new();
    for job in seen.slurm.jobs.iter().filter(|job| job.state != JobState::Ended) {
        let old = JobComment::read(&job.admin_comment);
        let mut new = old.clone();
        let loss = losses.get(&job.id);
        new.loss = loss.map(|record| plain(&record.reason)).or(new.loss);
        let (note, mut updates) = restrained.remove(&job.id).unwrap_or_default();
        new.note = note.or_else(|| match job.state {
            JobState::Configuring if loss.is_none() => wait_for_vms(seen, records, job, &old),
            JobState::Pending => wait_for_nodes(seen, held_back, job, &new),
            _ => None,
        });
        // A note that tells of the same want of money makes the loss needless, and that would outlast it.
        new.loss.take_if(|loss| new.note.as_ref().is_some_and(|note| note.text.starts_with(loss.as_str())));
        let fact = |comment: &JobComment| comment.to_string().split(ESTIMATE).next().map(str::to_owned);
        let is_urgent = !updates.is_empty();
        if new != old && fact(&new) != fact(&old) {
            updates.push(JobUpdate::AdminComment(new.to_string()));
        }
        // A job that cannot be requeued ends with its node, so its loss cannot wait for a later round.
        match loss {
            Some(_) => updates.into_iter().for_each(|update| draft.update_job(job, update)),
            None => due.extend((!updates.is_empty()).then_some((!is_urgent, job.id, job, updates))),
        }
    }
    due.sort_by_key(|(is_a_comment, id, ..)| (*is_a_comment, *id));
    for (_, _, job, updates) in due.into_iter().take(seen.observed.jobs_to_update) {
        updates.into_iter().for_each(|update| draft.update_job(job, update));
    }
}

/// What the job's least advanced node waits for.
fn wait_for_vms(
    seen: &Snapshot,
    (nodes, pools): (&NodeRecords, &PoolRecords),
    job: &Job,
    old: &JobComment,
) -> Option<Note> {
    let records = job.nodes.iter().filter_map(|name| nodes.get(name));
    let waits = records.filter_map(|NodeRecord { waiting, asked, .. }| Some((waiting.as_ref()?, *asked)));
    let (wait, asked) = waits.min_by_key(|(wait, _)| match wait {
        Wait::Obstacle { .. } => 0,
        Wait::Allocation { .. } | Wait::SlowAllocation { .. } => 1,
        Wait::Boot { .. } => 2,
        Wait::RemovalOfFailedVm | Wait::OtherVmsOfJob | Wait::Recorded(_) => 3,
        Wait::Registration { .. } => 4,
    })?;
    let pool = |name: &str| pools.get(&seen.config.source_named(name)?.key);
    let lately = match wait {
        _ if seen.now.since(asked) < BRIEF => return None,
        // This is the end of a boot, and takes seconds.
        Wait::Registration { .. } if old.kind() == Some(NoteKind::Waiting) => return old.note.clone(),
        Wait::Allocation { source, .. } | Wait::SlowAllocation { source, .. } => {
            pool(source).and_then(|pool| {
                let boot = pool.boot_seconds.map(|boot| format!(", and booting {} more", about(boot)));
                Some(about(pool.allocation_seconds?) + &boot.unwrap_or_default())
            })
        }
        Wait::Boot { source, .. } => pool(source).and_then(|pool| pool.boot_seconds).map(about),
        _ => None,
    };
    let lately = lately.map(|time| format!("{ESTIMATE}that has taken about {time}")).unwrap_or_default();
    Some(Note { kind: NoteKind::Waiting, text: plain(wait) + &lately })
}

/// The first thing that holds one of the job's partitions back. Telling of several would change the note often.
fn wait_for_nodes(
    seen: &Snapshot,
    held_back: &[(NodeSetId, Failure)],
    job: &Job,
    comment: &JobComment,
) -> Option<Note> {
    let partitions =
        || seen.config.partitions.iter().filter(|it| job.partition.split(',').any(|name| name == it.name));
    let (set, cause) = held_back.iter().find(|(set, _)| partitions().any(|it| it.node_sets.contains(set)))?;
    if !job.lacks_nodes() {
        // Slurm shows other reasons in passing, as just after a reconfigure.
        return comment.note.clone().filter(|note| note.kind == NoteKind::Waiting && !job.is_held());
    }
    let retry = match cause {
        Failure::Capped { .. } | Failure::Paused { .. } => String::new(),
        _ => {
            format!(
                "; it is tried again after about {}",
                about(seen.config[*set].first_source().cooldown.as_secs())
            )
        }
    };
    Some(Note { kind: NoteKind::Waiting, text: format!("nodes, as {}{retry}", plain(cause)) })
}

fn about(seconds: u64) -> String {
    let step = if seconds < 90 { 10 } else { 60 };
    span(Duration::from_secs((seconds.saturating_add(step / 2) / step).max(1) * step))
}

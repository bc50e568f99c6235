//! Gets jobs that have lost a node placed again.

use std::collections::HashMap;
use std::time::Duration;

use super::action::UnderWay;
use super::draft::Draft;
use super::losses::{Loss, Losses};
use super::snapshot::Snapshot;
use crate::model::event::EventKind;
use crate::model::ledger::{JobRecord, JobRecords, JobStage};
use crate::model::reasons::Failure;
use crate::model::{Job, JobId, JobState, JobUpdate, Time};

/// A job that has not been requeued by then never will be, because it asked to outlive its nodes.
const PATIENCE: Duration = Duration::from_secs(180);
/// Slurm tells times to the second.
const ROUNDING: Duration = Duration::from_secs(1);

/// Records this round's losses, and moves each job that has lost a node on to its next stage. Gives the
/// records of the jobs that are still to be told why.
pub fn follow(seen: &Snapshot, losses: &Losses, records: &mut JobRecords, draft: &mut Draft) -> JobRecords {
    let mut untold = JobRecords::new();
    if losses.groups.is_empty() && records.is_empty() {
        return untold;
    }
    let jobs = seen.slurm.jobs.iter().filter(|job| job.state != JobState::Ended);
    let jobs: HashMap<JobId, &Job> = jobs.map(|job| (job.id, job)).collect();
    for Loss { failure, nodes, jobs: ids } in &losses.groups {
        for &lost in ids.iter().filter_map(|id| jobs.get(id)) {
            // Slurm requeues a heterogeneous job whole, and makes each of its components wait.
            let others = lost.leader.iter().flat_map(|_| jobs.values()).copied();
            for job in others.filter(|job| job.leader == lost.leader && job.id != lost.id).chain([lost]) {
                let record = after_loss(records.remove(&job.id), job, failure, losses, seen.now);
                records.insert(job.id, record);
            }
        }
        let (nodes, jobs) = (nodes.clone(), ids.iter().copied().collect());
        draft.record(EventKind::NodesFailed { nodes, jobs, reason: failure.clone() });
    }
    records.retain(|id, record| {
        let Some(job) = jobs.get(id) else { return false };
        if record.stage.needs_attention() {
            untold.insert(*id, record.clone());
        }
        let (stage, update) = next_stage(record, job, seen.now);
        update.into_iter().for_each(|update| draft.update_job(job, update));
        if (record.stage, stage) == (JobStage::ToBeHeld, JobStage::Held) {
            record.over_quota.clear();
            draft.record(EventKind::JobHeld { job: job.id, reason: record.reason.clone() });
        }
        if stage.needs_attention() {
            draft.under_way(UnderWay::Requeue);
        }
        record.stage = stage;
        stage != JobStage::LeftToSlurm
            || record.evictions > 0
            || (!record.over_quota.is_empty() && job.state != JobState::Running)
    });
    untold
}

fn after_loss(
    before: Option<JobRecord>,
    job: &Job,
    failure: &Failure,
    losses: &Losses,
    now: Time,
) -> JobRecord {
    let noted_already = before.as_ref().is_some_and(|record| record.at == now);
    let stage = before.as_ref().map(|record| record.stage).filter(|stage| stage.needs_attention());
    // One eviction is noted in several rounds, and for each of the job's nodes.
    let is_new_eviction = stage.is_none() && *failure == Failure::Evicted;
    let evictions =
        before.as_ref().map_or(0, |record| record.evictions).saturating_add(is_new_eviction.into());
    let mut stage = stage.unwrap_or(JobStage::Requeueing);
    if losses.too_large.contains(&job.id) {
        stage = JobStage::TooLarge;
    }
    // Another source may have quota of its own, so a job is held only when it comes back to the same one.
    let mut over_quota = before.map(|record| record.over_quota).unwrap_or_default();
    for (_, source) in losses.over_quota.iter().filter(|(id, _)| *id == job.id && !noted_already) {
        match over_quota.contains(source) {
            true => stage = JobStage::ToBeHeld,
            false => over_quota.push(source.clone()),
        }
    }
    let reason = match stage {
        JobStage::ToBeHeld => Failure::HeldForQuota { job: job.id, cause: failure.clone().into() },
        _ => failure.clone(),
    };
    JobRecord { stage, at: now, reason, restarts: job.restarts, over_quota, evictions }
}

/// The job's next stage, and what Slurm is to do for it meanwhile.
fn next_stage(record: &JobRecord, job: &Job, now: Time) -> (JobStage, Option<JobUpdate>) {
    use JobStage::{Held, LeftToSlurm, Requeueing, ToBeHeld};
    match (record.stage, job.state) {
        (ToBeHeld | Held, _) if job.is_held() => (Held, None),
        (Held | LeftToSlurm, _) => (LeftToSlurm, None),
        _ if now.since(record.at) >= PATIENCE => (LeftToSlurm, None),
        (ToBeHeld, JobState::Pending) => (ToBeHeld, Some(JobUpdate::Hold)),
        // Slurm makes a requeued job wait two minutes, from the moment that it stops completing.
        (Requeueing, JobState::Pending) if job.eligible > Some(now + ROUNDING) => {
            (Requeueing, Some(JobUpdate::StartNow))
        }
        (_, JobState::Pending) if record.at != now => (LeftToSlurm, None),
        (_, JobState::Configuring | JobState::Running) if job.restarts > record.restarts => {
            (LeftToSlurm, None)
        }
        (stage, _) => (stage, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stage_leads_where_slurms_state_of_the_job_says() {
        use {JobStage::*, JobState::*};
        // The stage, Slurm's state, what else is so, and what follows.
        let table = [
            (Requeueing, Running, "", (Requeueing, None)),
            (Requeueing, Completing, "requeued", (Requeueing, None)),
            (Requeueing, Pending, "delayed", (Requeueing, Some(JobUpdate::StartNow))),
            (Requeueing, Pending, "requeued", (LeftToSlurm, None)),
            (Requeueing, Configuring, "requeued", (LeftToSlurm, None)),
            (Requeueing, Running, "long ago", (LeftToSlurm, None)),
            (TooLarge, Completing, "", (TooLarge, None)),
            (TooLarge, Pending, "delayed", (LeftToSlurm, None)),
            (ToBeHeld, Pending, "delayed", (ToBeHeld, Some(JobUpdate::Hold))),
            (ToBeHeld, Pending, "held", (Held, None)),
            (Held, Pending, "held", (Held, None)),
            (Held, Pending, "", (LeftToSlurm, None)),
            (LeftToSlurm, Pending, "delayed", (LeftToSlurm, None)),
        ];
        for (stage, state, also, expected) in table {
            let record = JobRecord {
                stage,
                at: Time(0),
                reason: Failure::Evicted,
                restarts: 0,
                over_quota: Vec::new(),
                evictions: 0,
            };
            let job = Job {
                state,
                reason: if also == "held" { "JobHeldUser" } else { "None" }.into(),
                restarts: u32::from(also == "requeued"),
                eligible: (also == "delayed").then_some(Time(121_000)),
                ..Job::default()
            };
            let now = if also == "long ago" { Time(0) + PATIENCE } else { Time(1000) };
            assert_eq!(next_stage(&record, &job, now), expected, "{stage:?}, {state:?}, {also}");
        }
    }
}

//! Jobs, with the pools that serve them and what they ask for.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;

use super::table::{self, Column};
use azbatch_core::config::Config;
use azbatch_core::hostlist;
use azbatch_core::model::ledger::{JobStage, Ledger};
use azbatch_core::model::{Job, JobComment, JobId, JobState, NoteKind};
use azbatch_core::tres::Tres;
use azbatch_slurm::{JobDetails, Resources};

/// Slurm makes a requeued job wait two minutes. A much longer wait is someone's own choice.
const LONGEST_REQUEUE_DELAY: Duration = Duration::from_secs(300);

#[derive(Debug, Serialize)]
pub struct JobRow {
    job_id: JobId,
    /// As squeue shows it.
    display_id: String,
    name: String,
    user: String,
    account: String,
    partition: String,
    state: String,
    /// Slurm's word for why it is pending.
    reason: Option<String>,
    /// What the reconciler last had to tell it.
    note: Option<String>,
    #[serde(skip)]
    note_explains_wait: bool,
    nodes: String,
    /// Where its nodes' VMs are from, which is not their own pool if they have borrowed.
    pools: BTreeSet<String>,
    #[serde(flatten)]
    resources: Resources,
}

/// The last thing that the reconciler has told the job.
pub(super) fn note_on(job: &Job) -> Option<String> {
    JobComment::read(&job.admin_comment).latest()
}

/// Whether we keep the job from starting, for want of money.
pub(super) fn is_restrained(job: &Job) -> bool {
    matches!(JobComment::read(&job.admin_comment).kind(), Some(NoteKind::Held | NoteKind::KeptOff))
}

/// Whether our note can be why it is pending: it lacks nodes, or we have held or requeued it.
pub(super) fn note_explains_wait(job: &Job, ledger: &Ledger) -> bool {
    match job.reason.as_str() {
        _ if is_restrained(job) => true,
        "None" | "PartitionNodeLimit" => true,
        // A requeued job shows `Cleaning` until its prolog has ended, and only then its delay.
        "BeginTime" | "Cleaning" => {
            job.restarts > 0 && job.eligible.is_none_or(|at| at.since(job.submitted) < LONGEST_REQUEUE_DELAY)
        }
        _ if job.is_held() => ledger
            .jobs
            .get(&job.id)
            .is_some_and(|record| matches!(record.stage, JobStage::ToBeHeld | JobStage::Held)),
        _ => job.lacks_nodes(),
    }
}

/// Whether it is written like tasks of an array, `7_2` or `7_[2-9]`, or a part of a heterogeneous job, `7+1`.
pub fn is_part_of_a_job(text: &str) -> bool {
    text.split_once(['_', '+']).is_some_and(|(job, part)| {
        job.parse::<JobId>().is_ok() && (part.starts_with('[') || part.parse::<u32>().is_ok())
    })
}

/// Whether the job that squeue shows as `display_id` is `part`, or holds it: an array's pending tasks are one
/// job, such as `7_[2,5-99:2%4]`.
pub fn includes(display_id: &str, part: &str) -> bool {
    let holds_task = || {
        let (array, ranges) = display_id.split_once("_[")?;
        let task = part.strip_prefix(array)?.strip_prefix('_')?;
        if task.starts_with('[') {
            return Some(true);
        }
        let task: u32 = task.parse().ok()?;
        let holds = |range: &str| {
            let (range, step) = range.split_once(':').unwrap_or((range, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
            Some(task <= last && task.checked_sub(first)?.checked_rem(step.parse().ok()?)? == 0)
        };
        Some(ranges.split(['%', ']']).next()?.split(',').any(|range| holds(range) == Some(true)))
    };
    display_id == part || holds_task() == Some(true)
}

pub fn rows(config: &Config, ledger: &Ledger, jobs: Vec<JobDetails>, ended_too: bool) -> Vec<JobRow> {
    let vms = ledger.pools.iter().flat_map(|(key, pool)| pool.vms.values().map(move |vm| (key, pool, vm)));
    let sources: HashMap<_, _> = vms
        .filter(|(.., vm)| vm.stage.serves_a_node())
        .filter_map(|(key, pool, vm)| {
            Some((
                vm.name.as_ref()?,
                config.source_at(key, vm.priority).map_or(&pool.pool_id, |source| &source.name),
            ))
        })
        .collect();
    let pool_of = |node: &String| {
        let own = || config.node_set_of(node).map(|pool| &pool.name);
        sources.get(node).copied().or_else(own).cloned()
    };
    let wanted = jobs.into_iter().filter(|details| ended_too || details.job.state != JobState::Ended);
    let row = |JobDetails { job, display_id, state, resources }| JobRow {
        job_id: job.id,
        display_id,
        note: note_on(&job),
        note_explains_wait: note_explains_wait(&job, ledger),
        name: job.name,
        user: job.user,
        account: job.account,
        partition: job.partition,
        state,
        reason: (job.state == JobState::Pending).then_some(job.reason),
        nodes: hostlist::compress(&job.nodes),
        pools: job.nodes.iter().filter_map(pool_of).collect(),
        resources,
    };
    wanted.map(row).collect()
}

pub fn write_table(out: &mut dyn Write, jobs: &[JobRow]) -> io::Result<()> {
    let columns = ["JOB", "NAME", "USER", "STATE", "POOL", "REQUESTED", "PER TASK", "NODES (REASON)"];
    let or_dash = |text: String| if text.is_empty() { "-".into() } else { text };
    let rows = jobs.iter().map(|job| {
        let pools = job.pools.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        let place = match (&job.reason, &job.note) {
            (Some(reason), Some(note)) if job.note_explains_wait => format!("({reason}) {note}"),
            (Some(reason), _) => format!("({reason})"),
            (None, _) => job.nodes.clone(),
        };
        let [requested, per_task] =
            [&job.resources.tres_requested, &job.resources.tres_per_task].map(briefly);
        let JobRow { display_id, name, user, state, .. } = job;
        [display_id.clone(), name.clone(), user.clone(), state.clone(), pools, requested, per_task, place]
            .map(or_dash)
    });
    table::write(out, &columns.map(Column::Text), rows)
}

fn briefly(tres: &Tres) -> String {
    let entry = |(name, amount): (&str, i64)| match name {
        "billing" => None,
        "mem" if amount % 1024 == 0 => Some(format!("mem={}G", amount / 1024)),
        "mem" => Some(format!("mem={amount}M")),
        _ => Some(format!("{name}={amount}")),
    };
    tres.iter().filter_map(entry).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pending_task_is_found_in_its_arrays_ranges() {
        let found = |part: &&str| is_part_of_a_job(part) && includes("7_[2,5-11:3%4]", part);
        let parts = ["7_1", "7_2", "7_4", "7_5", "7_6", "7_11", "7_14", "77_2", "7+2", "7_[2-", "7_x"];
        assert_eq!(parts.into_iter().filter(found).collect::<Vec<_>>(), ["7_2", "7_5", "7_11", "7_[2-"]);
        assert!(includes("7+1", "7+1") && !includes("7_1", "7_11"));
    }
}

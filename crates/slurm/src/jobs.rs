//! `squeue`, read so that nothing in a job's name or comment can pass for a field.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use ring::rand::{SystemRandom, generate};

use crate::client::Client;
use crate::programs::TIME_LIMIT;
use azbatch_core::hostlist;
use azbatch_core::model::{Job, JobId, JobState, Time};
use azbatch_core::tres::Tres;
use azbatch_sys::process;

impl Client {
    /// Gives `on_job` these `squeue --Format` fields of every job that slurmctld remembers.
    pub fn squeue<const N: usize>(
        &self,
        fields: [&str; N],
        mut on_job: impl FnMut([&str; N]) -> Result<()>,
    ) -> Result<()> {
        // Each field ends in a mark that no user can know: it is random, and not on the command line.
        let random =
            generate(&SystemRandom::new()).map_err(|_| anyhow!("the system has no random numbers"))?;
        let mark = format!("~{:x}~", u64::from_ne_bytes(random.expose()));
        let mut squeue = self.command("squeue")?;
        squeue.args(["--all", "--local", "--states=all"]);
        squeue.env("SQUEUE_FORMAT2", fields.map(|field| format!("{field}:{mark}")).join(","));

        let mut record = String::new();
        let mut marks = 0;
        // squeue prints a heading even with no jobs, so output without one was cut off.
        let mut heading_seen = false;
        let output = process::stream(&mut squeue, None, TIME_LIMIT, |line| {
            record.push_str(line);
            marks += line.matches(&mark).count();
            if marks == N && line.ends_with('\n') {
                if std::mem::replace(&mut heading_seen, true) {
                    let mut values = record.split(&mark);
                    on_job(std::array::from_fn(|_| values.next().unwrap_or_default()))?;
                }
                record.clear();
                marks = 0;
            }
            Ok(())
        })?;
        output.success()?;
        ensure!(heading_seen && record.is_empty(), "squeue's output was cut off");
        Ok(())
    }
}

const FIELDS: [&str; 28] = [
    "JobID",
    "JobArrayID",
    "HetJobID",
    "State",
    "Reason",
    "NodeList",
    "BatchFlag",
    "Requeue",
    "RestartCnt",
    "SubmitTime",
    "EligibleTime",
    "StartTime",
    "EndTime",
    "admin_comment",
    "Name",
    "UserName",
    "Account",
    "Partition",
    "tres-alloc",
    "Feature",
    "ReqNodes",
    "PriorityLong",
    "tres-per-job",
    "tres-per-node",
    "tres-per-task",
    "tres-per-socket",
    "NumTasks",
    "Sockets",
];

pub(super) fn list(client: &Client) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    client.squeue(FIELDS, |values| parse(values).map(|job| jobs.push(job)))?;
    Ok(jobs)
}

/// Slurm 22.05 has this field only in squeue's short format.
pub(super) fn that_exclude_nodes(client: &Client) -> Result<BTreeSet<JobId>> {
    let mut squeue = client.command("squeue")?;
    let listing =
        process::run(squeue.args(["--all", "--local", "--noheader", "--format=%A %x"]), TIME_LIMIT)?;
    let rows = listing.lines().filter_map(|line| line.trim().split_once(' '));
    Ok(rows.filter_map(|(id, _)| id.parse().ok()).collect())
}

fn parse(values: [&str; FIELDS.len()]) -> Result<Job> {
    let [id, display_id, leader, state, reason, nodes, batch, requeue, restarts, rest @ ..] = values;
    let [submitted, eligible, started, ended, admin_comment, name, user, account, partition, rest @ ..] =
        rest;
    let [tres, features, required_nodes, priority, requests @ ..] = rest;
    let exited = matches!(state, "COMPLETED" | "FAILED" | "OUT_OF_MEMORY");
    let state = parse_state(state);
    Ok(Job {
        id: id.parse().with_context(|| format!("squeue gave {id:?} as a job's number"))?,
        display_id: (display_id != id).then(|| display_id.to_owned()),
        leader: leader.parse().ok().filter(|&leader| leader != 0),
        state,
        reason: reason.to_owned(),
        nodes: hostlist::expand(unless_null(nodes))?,
        requeueable: batch != "0" && requeue != "0",
        constrained: [features, required_nodes].iter().any(|wish| !unless_null(wish).is_empty()),
        has_no_priority: priority == "0",
        restarts: restarts.parse().unwrap_or(0),
        submitted: time(submitted).unwrap_or_default(),
        eligible: time(eligible),
        // Before a job starts or ends, squeue shows a forecast of that time.
        started: time(started).filter(|_| state != JobState::Pending),
        ended: time(ended).filter(|_| state == JobState::Ended),
        exited,
        admin_comment: unless_null(admin_comment).to_owned(),
        name: name.to_owned(),
        user: user.to_owned(),
        account: unless_null(account).to_owned(),
        partition: partition.to_owned(),
        tres: with_gpus(unless_null(tres), requests),
    })
}

/// Slurm lists a job's GPUs among its TRES only if slurmdbd accounts for them, so else they come from its requests.
fn with_gpus(tres: &str, [job, node, task, socket, tasks, sockets]: [&str; 6]) -> String {
    let requests = [job, node, task, socket];
    if !requests.iter().any(|request| request.contains("gpu")) {
        return tres.to_owned();
    }
    let total = |text: &str, name| text.parse::<Tres>().map_or(0, |tres| tres.total(name));
    let [job, node, task, socket] = requests.map(|request| total(request, "gres/gpu"));
    let count = |text: &str| text.parse::<i64>().unwrap_or(1).max(1);
    let on_nodes = node.max(socket.saturating_mul(count(sockets))).saturating_mul(total(tres, "node").max(1));
    match job.max(on_nodes).max(task.saturating_mul(count(tasks))) {
        gpus if gpus > 0 && total(tres, "gres/gpu") == 0 && !tres.is_empty() => {
            format!("{tres},gres/gpu={gpus}")
        }
        _ => tres.to_owned(),
    }
}

pub(crate) fn parse_state(state: &str) -> JobState {
    match state {
        "PENDING" | "REQUEUED" | "REQUEUE_HOLD" | "REQUEUE_FED" | "RESV_DEL_HOLD" | "SPECIAL_EXIT"
        | "EXPEDITING" => JobState::Pending,
        "CONFIGURING" | "POWER_UP_NODE" => JobState::Configuring,
        "COMPLETING" | "STAGE_OUT" => JobState::Completing,
        "COMPLETED" | "CANCELLED" | "FAILED" | "TIMEOUT" | "NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL"
        | "DEADLINE" | "OUT_OF_MEMORY" | "REVOKED" => JobState::Ended,
        _ => JobState::Running,
    }
}

pub(crate) fn time(seconds: &str) -> Option<Time> {
    seconds.parse::<i64>().ok().map(|seconds| Time(seconds.saturating_mul(1000)))
}

pub(crate) fn unless_null(text: &str) -> &str {
    if text == "(null)" { "" } else { text }
}

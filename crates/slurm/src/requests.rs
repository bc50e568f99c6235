//! What jobs ask for, as maps that read the same on every release.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::programs::TIME_LIMIT;
use azbatch_core::model::{Job, JobId, JobState, Slurm};
use azbatch_core::tres::Tres;
use azbatch_sys::process;

pub struct JobDetails {
    pub job: Job,
    /// As squeue shows it, such as `7`, `7_2` or `7+1`.
    pub display_id: String,
    /// Slurm's own word, such as `CANCELLED`.
    pub state: String,
    pub resources: Resources,
}

#[derive(Debug, Default, Serialize)]
pub struct Resources {
    pub tres_per_task: Tres,
    pub tres_per_node: Tres,
    pub tres_per_job: Tres,
    pub tres_per_socket: Tres,
    pub tres_requested: Tres,
    pub tres_allocated: Tres,
}

const FIELDS: [&str; 8] = [
    "JobID",
    "JobArrayID",
    "State",
    "cpus-per-task",
    "tres-per-task",
    "tres-per-node",
    "tres-per-job",
    "tres-per-socket",
];

impl Client {
    /// Every job that slurmctld remembers, in order of number.
    pub fn job_details(&self) -> Result<Vec<JobDetails>> {
        let mut jobs: HashMap<_, _> = self.jobs()?.into_iter().map(|job| (job.id, job)).collect();
        let mut requested = HashMap::new();
        if jobs.values().any(is_allocated) {
            let unknown =
                |error: &_| log::warn!("tres_requested is unknown for jobs that have started: {error:#}");
            requested = self.requested_totals().inspect_err(unknown).unwrap_or_default();
        }
        let mut details = Vec::new();
        self.squeue(FIELDS, |[id, display_id, state, cpus_per_task, task, node, whole, socket]| {
            let Some(job) = id.parse().ok().and_then(|id| jobs.remove(&id)) else { return Ok(()) };
            let read = |text: &str| {
                text.parse::<Tres>().inspect_err(|error| log::warn!("job {id}: {error}")).unwrap_or_default()
            };
            let (asked, given) = match requested.get(&job.id) {
                asked if is_allocated(&job) => (asked.map_or("", String::as_str), job.tres.as_str()),
                _ => (job.tres.as_str(), ""),
            };
            let (mut tres_requested, tres_allocated) = (read(asked), read(given));
            // Slurm's own total lacks the GPUs unless slurmdbd accounts for them.
            let gpus = tres_allocated.total("gres/gpu");
            let has_asked = [task, node, whole, socket].iter().any(|text| text.contains("gpu"));
            if has_asked && gpus > 0 && !tres_requested.is_empty() && tres_requested.total("gres/gpu") == 0 {
                tres_requested.insert("gres/gpu", gpus);
            }
            let resources = Resources {
                tres_per_task: with_cpus(read(task), cpus_per_task.parse().unwrap_or(1)),
                tres_per_node: read(node),
                tres_per_job: read(whole),
                tres_per_socket: read(socket),
                tres_requested,
                tres_allocated,
            };
            details.push(JobDetails { job, display_id: display_id.into(), state: state.into(), resources });
            Ok(())
        })?;
        details.sort_by_key(|details| details.job.id);
        Ok(details)
    }

    /// Once a job has its nodes, only squeue's JSON still shows on every release what it asked for.
    fn requested_totals(&self) -> Result<HashMap<JobId, String>> {
        #[derive(Deserialize)]
        struct Listing {
            jobs: Vec<Listed>,
        }
        #[derive(Deserialize)]
        struct Listed {
            job_id: JobId,
            tres_req_str: Option<String>,
        }
        let json =
            process::run(self.command("squeue")?.args(["--all", "--states=all", "--json"]), TIME_LIMIT)?;
        let listing: Listing =
            serde_json::from_str(&json).context("cannot read the output of squeue --json")?;
        Ok(listing.jobs.into_iter().filter_map(|job| Some((job.job_id, job.tres_req_str?))).collect())
    }
}

fn is_allocated(job: &Job) -> bool {
    job.state != JobState::Pending && (job.state != JobState::Ended || !job.nodes.is_empty())
}

/// Before 23.11 Slurm keeps a task's CPUs in a field of their own, which shows 1 when none were asked for.
fn with_cpus(mut per_task: Tres, cpus: i64) -> Tres {
    if per_task.get("cpu").is_none() && (cpus > 1 || !per_task.is_empty()) {
        per_task.insert("cpu", cpus.max(1));
    }
    per_task
}

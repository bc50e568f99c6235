//! `why JOB` where there is no `state_dir` to read, as on a login node.

use std::path::Path;

use anyhow::Result;
use jiff::tz::TimeZone;

use super::{print_json, print_with, records};
use azbatch_core::model::{BadInput, Clock, Job, JobId, Slurm};
use azbatch_report::{jobs, why};
use azbatch_slurm::Client;
use azbatch_sys::clock::SystemClock;
use azbatch_sys::config_file;

/// The way to Slurm, if `subject` is a job and only Slurm can be asked about it here.
pub(super) fn slurm_alone(given: Option<&Path>, subject: &str) -> Option<Client> {
    if subject.parse::<JobId>().is_err() && !jobs::is_part_of_a_job(subject) {
        return None;
    }
    let Ok(config) = config_file::load(given) else {
        return (given.is_none() && config_file::is_missing()).then(Client::default);
    };
    records::ensure_jobs_may_be_read(&config).is_err().then(|| Client::new(&config))
}

pub(super) fn run(slurm: &Client, subject: &str, json: bool) -> Result<()> {
    let is_it = |job: &Job| {
        subject.parse() == Ok(job.id) || job.display_id.as_ref().is_some_and(|id| jobs::includes(id, subject))
    };
    let job = slurm.jobs()?.into_iter().find(is_it).ok_or_else(|| {
        BadInput(format!("Slurm shows you no job {subject}; for one that has ended, an administrator can ask on the controller"))
    })?;
    let story = why::from_slurm(&job, SystemClock.now());
    if json { print_json(&story) } else { print_with(|out| story.write_text(out, &TimeZone::system())) }
}

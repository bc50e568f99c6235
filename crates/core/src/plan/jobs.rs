//! Tells jobs why they lost a node, and gets them placed again.

use std::time::Duration;

use super::reasons;
use super::round::Round;
use crate::model::event::EventKind;
use crate::model::{Job, JobId, JobState, JobUpdate, REASON_PREFIX};

/// A job that has not been requeued by then never will be: it asked to outlive its nodes.
const PATIENCE: Duration = Duration::from_secs(180);
/// Slurm tells times to the second.
const ROUNDING: Duration = Duration::from_secs(1);
/// Each comment is a request to slurmctld, so a long queue is told over several rounds.
const COMMENTS_A_ROUND: usize = 200;

impl<'a> Round<'a> {
    fn job(&self, id: JobId) -> Option<&'a Job> {
        self.slurm.jobs.iter().find(|job| job.id == id && job.state != JobState::Ended)
    }

    /// Slurm requeues a heterogeneous job whole, and makes each of its components wait.
    pub(super) fn note_lost_job(&mut self, id: JobId, reason: &str) {
        let (Some(job), slurm) = (self.job(id), self.slurm) else { return };
        if job.leader.is_none() {
            return self.note_loss(job, reason);
        }
        for component in slurm.jobs.iter().filter(|other| other.leader == job.leader) {
            self.note_loss(component, reason);
        }
    }

    fn note_loss(&mut self, job: &Job, reason: &str) {
        let id = job.id;
        let record = self.ledger.jobs.entry(id).or_default();
        (record.at, record.restarts, record.hurry) = (self.now, job.restarts, true);
        record.reason = if record.hold {
            format!("held, as it does not fit the quota; raise that, then `scontrol release {id}`: {reason}")
        } else {
            reason.to_owned()
        };
    }

    /// Another set may have quota of its own, so a job is held only when it comes back to the same one.
    pub(super) fn note_over_quota(&mut self, id: JobId, set: &str) {
        let record = self.ledger.jobs.entry(id).or_default();
        if record.over_quota.iter().any(|earlier| earlier == set) {
            record.hold = true;
        } else {
            record.over_quota.push(set.to_owned());
        }
    }

    /// Comments on a pending job, unless it is being told why it lost a node.
    pub(super) fn explain(&mut self, job: &Job, reason: &str) {
        let told = self.ledger.jobs.get(&job.id).is_some_and(|job| job.hurry);
        if !told && self.updates.jobs_updated() < COMMENTS_A_ROUND {
            self.comment(job, reason);
        }
    }

    /// Keeps whatever someone else wrote.
    fn comment(&mut self, job: &Job, reason: &str) {
        let theirs = job.admin_comment.split(REASON_PREFIX).next().unwrap_or_default().trim_end();
        let comment = format!("{theirs} {}", reasons::for_slurm(reason)).trim_start().to_owned();
        if comment != job.admin_comment {
            self.updates.job(job.id, JobUpdate::AdminComment(comment));
        }
    }

    pub(super) fn follow_jobs(&mut self) {
        for (id, mut record) in std::mem::take(&mut self.ledger.jobs) {
            let Some(job) = self.job(id) else { continue };
            let noted_now = record.at == self.now;
            if record.hurry {
                self.comment(job, &record.reason);
            }
            match job.state {
                _ if !record.hurry => {}
                JobState::Pending if record.hold && job.reason.starts_with("JobHeld") => {
                    self.plan.events.push(EventKind::JobHeld { job: id, reason: record.reason });
                    continue;
                }
                JobState::Pending if record.hold => self.updates.job(id, JobUpdate::Hold),
                // Slurm makes a requeued job wait two minutes, from the moment that it stops completing.
                JobState::Pending if !record.too_costly && job.eligible > Some(self.now + ROUNDING) => {
                    self.updates.job(id, JobUpdate::StartNow)
                }
                JobState::Pending => record.hurry = noted_now,
                JobState::Configuring | JobState::Running if job.restarts > record.restarts => {
                    record.hurry = false
                }
                _ => {}
            }
            record.hurry &= self.now.since(record.at) < PATIENCE;
            record.too_costly &= record.hurry;
            if record.hurry {
                self.wait("jobs that lost a node are being requeued");
            }
            if record.hurry || (!record.over_quota.is_empty() && job.state != JobState::Running) {
                self.ledger.jobs.insert(id, record);
            }
        }
    }
}

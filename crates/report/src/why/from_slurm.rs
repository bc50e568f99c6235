//! What can be said of a job on a machine without `state_dir`, such as a login node.

use super::outlook::{WHEN_THERE_IS_MONEY, own_obstacle, soon};
use super::story::Story;
use crate::jobs::is_restrained;
use azbatch_core::hostlist::compress_sorted;
use azbatch_core::model::{Job, JobComment, JobState, Time};

pub fn from_slurm(job: &Job, now: Time) -> Story {
    let (comment, nodes) = (JobComment::read(&job.admin_comment), compress_sorted(&job.nodes));
    let mut state = match job.state {
        JobState::Pending => format!("is pending ({})", job.reason),
        JobState::Configuring => format!("has {nodes}, which Slurm is starting"),
        JobState::Running => format!("runs on {nodes}"),
        JobState::Completing => "is leaving its nodes".into(),
        JobState::Ended => "has ended".into(),
    };
    let waits = matches!(job.state, JobState::Pending | JobState::Configuring);
    state.extend(comment.note.filter(|_| waits).map(|note| format!(": {note}")));
    state.extend(comment.loss.map(|loss| format!("; it last lost a node because: {loss}")));
    let next = match job.state {
        JobState::Pending if is_restrained(job) => Some(WHEN_THERE_IS_MONEY.to_owned()),
        JobState::Pending => own_obstacle(job),
        _ => None,
    };
    Story::without_history(job, now, state, Vec::from_iter(next.map(soon)))
}

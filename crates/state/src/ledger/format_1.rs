//! What a ledger of format 1 held in another shape. Its other records differ only in some names.

use azbatch_core::model::Time;
use azbatch_core::model::ledger::{JobRecord, JobStage};
use azbatch_core::model::reasons::Failure;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Job {
    at: Time,
    reason: String,
    restarts: u32,
    over_quota: Vec<String>,
    hurry: bool,
    hold: bool,
    too_costly: bool,
}

impl From<Job> for JobRecord {
    fn from(Job { at, reason, restarts, over_quota, hurry, hold, too_costly }: Job) -> JobRecord {
        let stage = match (hurry, hold, too_costly) {
            (false, ..) => JobStage::LeftToSlurm,
            (true, true, _) => JobStage::ToBeHeld,
            (true, false, true) => JobStage::TooLarge,
            (true, false, false) => JobStage::Requeueing,
        };
        JobRecord { stage, at, reason: Failure::Recorded(reason), restarts, over_quota, evictions: 0 }
    }
}

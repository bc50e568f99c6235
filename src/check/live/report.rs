//! What a live check has found.
//!
//! Its JSON is meant to be passed on. So every sentence and name is left out of it, rather than searched for
//! secrets: what remains is numbers, Azure's codes and words of our own.

use std::time::Duration;

use serde::Serialize;

use super::unknowns::Note;
use crate::check::findings::Status;
use azbatch_core::model::Priority;
use azbatch_report::Stamp;

#[derive(Serialize)]
pub struct Report {
    pub version: &'static str,
    pub slurm: Option<String>,
    pub began: Stamp,
    pub vm_size: String,
    pub priority: Priority,
    pub nodes: usize,
    /// The VMs that came to the pool meanwhile, for whichever job.
    pub new_vms: usize,
    pub stages: Vec<Outcome>,
    pub azure: Vec<Note>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Queue,
    Allocation,
    Boot,
    Registration,
    Job,
    Names,
    Mounts,
    Users,
    Gpus,
    Release,
}

/// Why a stage is not simply well.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NoFreeNode,
    RefusedBySlurm,
    Quota,
    Capacity,
    Budget,
    StartTask,
    VmUnusable,
    VmLost,
    VmTooSmall,
    NotRegistered,
    TimedOut,
    JobFailed,
    WrongOnNode,
    Interrupted,
    Other,
}

#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub stage: Stage,
    pub status: Status,
    pub seconds: Option<f64>,
    pub cause: Option<Cause>,
    pub azure_code: Option<String>,
    #[serde(skip)]
    pub message: String,
    #[serde(skip)]
    pub fix: Option<String>,
}

impl Outcome {
    pub fn new(stage: Stage, status: Status, message: impl Into<String>) -> Outcome {
        let message = message.into();
        Outcome { stage, status, seconds: None, cause: None, azure_code: None, message, fix: None }
    }

    pub fn problem(
        stage: Stage,
        cause: Cause,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Outcome {
        Outcome { cause: Some(cause), ..Outcome::new(stage, Status::Problem, message).fix(fix) }
    }

    pub fn fix(self, fix: impl Into<String>) -> Outcome {
        Outcome { fix: Some(fix.into()), ..self }
    }

    pub fn after(self, time: Duration) -> Outcome {
        Outcome { seconds: Some(time.as_millis() as f64 / 1000.0), ..self }
    }
}

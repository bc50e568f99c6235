//! What a cost report is asked for.

use serde::Serialize;

use azbatch_core::model::Time;

pub struct Question {
    pub from: Time,
    /// The first instant that is left out.
    pub to: Time,
    pub by: By,
    /// Overhead is charged to jobs.
    pub spread: bool,
}

/// What each row of the report stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum By {
    Job,
    User,
    Account,
    Partition,
    Pool,
}

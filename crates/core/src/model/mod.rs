//! The vocabulary that every other part speaks.

pub mod announcement;
pub mod boot_output;
pub mod event;
pub mod ledger;
pub mod orders;
mod place;
pub mod reasons;
pub mod starts;

mod account;
mod bad_input;
mod cloud;
mod job_comment;
mod slurm;
mod spending;
mod time;
mod words;

pub use account::{Account, Auth, AzureCloud};
pub use bad_input::BadInput;
pub use cloud::{
    Census, Cloud, CloudError, Counts, OWNER_KEY, PoolKey, PoolState, Priority, ResizeError, Vm, VmState,
};
pub use job_comment::{JobComment, Note, NoteKind};
pub use place::Place;
pub use slurm::{
    Access, Activity, HEALTH_PREFIX, Job, JobId, JobState, JobUpdate, LIVE_CHECK, MIXED_PRIORITIES,
    NO_ADDRESS, NextState, Node, NodeUpdate, OLD_SHAPE, Power, REASON_PREFIX, Reboot, Slurm,
};
pub use spending::{AccountSpending, Spending};
pub use time::{Clock, DAY, Time};
pub use words::span;

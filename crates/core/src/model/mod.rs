//! The vocabulary that every other part speaks. Nothing here does I/O.

pub mod announcement;
pub mod event;
pub mod ledger;

mod account;
mod cloud;
mod slurm;
mod spending;
mod time;

pub use account::{Account, Auth, AzureCloud};
pub use cloud::{Cloud, CloudError, Counts, PoolKey, PoolState, Priority, ResizeError, Vm, VmState};
pub use slurm::{
    Activity, Job, JobId, JobState, JobUpdate, NO_ADDRESS, NextState, Node, NodeUpdate, Power, REASON_PREFIX,
    Reboot, Slurm,
};
pub use spending::Spending;
pub use time::{Clock, Time};

/// The pool metadata item that says which cluster drives a pool.
pub const OWNER_KEY: &str = "slurm-azbatch-cluster";

/// A mistake in what the user typed or wrote. Anywhere in an error's chain, it makes the exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

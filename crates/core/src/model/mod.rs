//! The vocabulary that every other part speaks.

pub mod announcement;
pub mod event;
pub mod ledger;
mod place;
pub mod reasons;

mod account;
mod bad_input;
mod cloud;
mod slurm;
mod spending;
mod time;
mod words;

pub use account::{Account, Auth, AzureCloud};
pub use bad_input::BadInput;
pub use cloud::{
    Cloud, CloudError, Counts, OWNER_KEY, PoolKey, PoolState, Priority, ResizeError, Vm, VmState,
};
pub use place::Place;
pub use slurm::{
    Activity, Job, JobId, JobState, JobUpdate, NO_ADDRESS, NextState, Node, NodeUpdate, OLD_SHAPE, Power,
    REASON_PREFIX, Reboot, Slurm,
};
pub use spending::{AccountSpending, Spending};
pub use time::{Clock, Time};
pub use words::span;

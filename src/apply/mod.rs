//! Makes the running cluster match the config, without killing a job.
//!
//! A [`Plan`] is made from the config, Slurm's folder, slurmctld and Batch as they are now, and carrying it out
//! takes one step. Nothing is remembered between steps, apart from the old files while new ones are on trial.
//! So a run may be cut short at any point, and the next one goes on from what it finds.

pub(crate) mod addresses;
pub(crate) mod daemon;
pub(crate) mod files;
pub(crate) mod machine;
mod plan;
mod pools;
mod slurm;
mod trial;

pub(crate) use plan::Plan;

//! Elastic Slurm on Azure Batch pools.

pub mod accounts;
mod check;
#[doc(hidden)]
pub mod cli;
mod import;
mod init;

pub use azbatch_core::tres;

//! Elastic Slurm on Azure Batch pools. This crate has the command lines, and the verbs that tie the crates
//! under `crates/` together. Other programs may rely on [`accounts`] and [`tres`].

pub mod accounts;
mod apply;
mod check;
#[doc(hidden)]
pub mod cli;
mod import;
mod init;

pub use azbatch_core::tres;

//! Deterministic simulation: the real planner and reconciler on a virtual clock, between a model of Slurm
//! and the Batch simulator's world.
//!
//! - `outside` is everything but the reconciler, and `happening` is what a script can do to it.
//! - `process` is the reconciler's loop without its threads and files; `ports` carries its calls.
//! - `invariants` judges from the outside alone, and never looks at the ledger.
//! - `random` makes a run from a seed; `scenarios` are runs written by hand.

#![cfg(test)]

mod agents;
mod happening;
mod invariants;
mod outside;
mod ports;
mod process;
mod random;
mod run;
mod scenarios;
mod settled;
mod slurm;
mod trace;

use std::time::Duration;

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

const fn minutes(count: u64) -> Duration {
    seconds(count * 60)
}

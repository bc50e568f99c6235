//! Deterministic simulation: the reconciler that ships, on a virtual clock, between a model of Slurm and the
//! Batch simulator's world.
//!
//! - `outside` is everything but the reconciler, and `happening` is what a script can do to it.
//! - `host` is the machine under the reconciler. `slurm_port` and `batch_port` carry its calls.
//! - `invariants` and `settled` judge from the outside alone, and never look at the ledger.
//! - `random` makes a run from a seed, and `scenarios` are runs written by hand. `replay` measures waits and bills.

#![cfg(test)]

mod agent_steps;
mod agents;
mod batch_port;
mod effects;
mod happening;
mod host;
mod invariants;
mod outside;
mod random;
mod replay;
mod run;
mod scenarios;
mod settled;
mod slurm;
mod slurm_port;
mod trace;
mod trace_changes;
mod units;
mod witness;

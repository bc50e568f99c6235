//! The reconciler: observe, plan, save, act.
//!
//! [`Reconciler`] is the loop. It knows the world only through the traits of [`ports`], so the simulation runs
//! the very code that ships. `machine` gives it the real clock, files and threads, and `start` has the ways in
//! which it is run.

mod accounts;
pub mod batch_call;
mod glance;
mod machine;
pub mod narrate;
pub mod ports;
mod reconciler;
mod schedule;
mod slurm_calls;
mod spending;
mod start;
mod sweep;
mod threads;

pub use reconciler::{Ending, Next, Reconciler, Until};
pub use start::{dry_run, follow, run_detached, settle};

//! Keeps Slurm's accounts in step with a file. `read` turns a file or a dump into a [`State`], `diff`
//! compares two states into a [`Plan`], `steps` cuts that into `sacctmgr` commands, and `apply` runs them.
//!
//! The part that other programs may rely on is listed in `slurm_azbatch::accounts`.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod apply;
#[doc(hidden)]
pub mod database;
mod diff;
mod model;
mod read;
mod steps;
#[cfg(test)]
mod tests;
mod write;

pub use diff::{Loss, Plan};
pub use model::{
    Account, Action, Association, Change, Cluster, Difference, Error, Field, Rules, Setting, Settings, Skip,
    State, Target, User, Value,
};
#[doc(hidden)]
pub use read::ending;
pub use steps::step::Step;

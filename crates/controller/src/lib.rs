//! What runs beside slurmctld: the hooks that Slurm calls, and the reconciler.

pub mod cluster_name;
mod comeback;
pub mod detach;
pub mod hooks;
pub mod privacy;
pub mod reconcile;

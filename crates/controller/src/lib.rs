//! What runs beside slurmctld: the hooks that Slurm calls, and the reconciler.

pub mod hooks;
pub mod reconcile;

//! What runs on a VM. [`agent`] turns a Batch VM into a Slurm node. [`host`] has the steps that set up a
//! Linux machine, which the cluster's servers use too.

pub mod agent;
pub mod host;

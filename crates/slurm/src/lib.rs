//! Slurm 22.05 to 26.05, through its own command-line clients.
//!
//! [`Client`] reads nodes and jobs and updates them. [`installation`] looks at this machine's files instead.

mod access;
mod claims;
mod client;
pub mod folder;
pub mod installation;
mod jobs;
mod nodes;
mod private_data;
mod programs;
mod requests;
mod sacct;
mod slurmdbd;
#[cfg(test)]
mod tests;
mod update;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use azbatch_core::model::{Access, Job, JobId, JobUpdate, Node, NodeUpdate, Slurm};
pub use claims::Reservation;
pub use client::Client;
pub use nodes::StateWords;
pub use programs::{check_syntax, find_program, installed_release};
pub use requests::{JobDetails, Resources};

impl Slurm for Client {
    fn cluster_name(&self) -> Result<String> {
        self.settings()?.remove("ClusterName").context("scontrol show config gave no ClusterName")
    }

    fn nodes(&self) -> Result<BTreeMap<String, Node>> {
        nodes::list(self).context("cannot list Slurm's nodes")
    }

    fn jobs(&self) -> Result<Vec<Job>> {
        jobs::list(self).context("cannot list Slurm's jobs")
    }

    fn jobs_that_exclude_nodes(&self) -> Result<BTreeSet<JobId>> {
        jobs::that_exclude_nodes(self).context("cannot list Slurm's jobs")
    }

    fn access(&self) -> Result<BTreeMap<String, Access>> {
        access::read(self).context("cannot list Slurm's partitions")
    }

    fn set_access(&self, partition: &str, access: &Access) -> Result<()> {
        access::set(self, partition, access)
            .with_context(|| format!("cannot update the partition {partition}"))
    }

    fn update_nodes(&self, names: &[String], update: &NodeUpdate) -> Result<()> {
        update::nodes(self, names, update)
    }

    fn update_jobs(&self, jobs: &[String], update: &JobUpdate) -> Result<()> {
        update::jobs(self, jobs, update)
    }
}

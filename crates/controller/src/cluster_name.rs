//! A config must never drive another cluster's Slurm.

use anyhow::{Result, ensure};
use azbatch_core::config::Config;
use azbatch_core::model::Slurm;

/// Fails unless the controller that answers is the config's.
pub fn check(config: &Config, slurm: &dyn Slurm) -> Result<()> {
    let name = slurm.cluster_name()?;
    let (path, cluster) = (config.path.display().to_string(), config.cluster.clone());
    ensure!(name.eq_ignore_ascii_case(&cluster), OtherCluster { path, cluster, name });
    Ok(())
}

#[derive(Debug, thiserror::Error)]
#[error("{path} is for the cluster {cluster}, but Slurm's ClusterName is {name}; nothing was changed")]
pub struct OtherCluster {
    path: String,
    cluster: String,
    name: String,
}

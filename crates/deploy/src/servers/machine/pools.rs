//! The pools' start task. Only a controller knows the agent's checksum and the release of Slurm.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Step, service};
use crate::servers::layout::{CONFIG_FILE, PROGRAM};
use azbatch_azure::Batch;
use azbatch_core::config::NodeSet;
use azbatch_core::model::{Cloud, CloudError};
use azbatch_node::host::tool::Tool;

/// Runs `pool attach` on those that exist: the controllers may be made before the pools.
pub fn attach(step: Step) -> Result<()> {
    step("updating the pools' start task");
    for pool in &azbatch_sys::config_file::load(Some(Path::new(CONFIG_FILE)))?.node_sets {
        let failure = || format!("cannot update the pool {}", pool.source.pool_id);
        if service::await_role("Batch", step, || exists(pool)).with_context(failure)? {
            let attach = ["--config", CONFIG_FILE, "pool", "attach", "--", &pool.name];
            Tool::new(PROGRAM).args(attach).run().with_context(failure)?;
        } else {
            step(&format!("the pool {} does not exist yet", pool.source.pool_id));
        }
    }
    Ok(())
}

fn exists(pool: &NodeSet) -> Result<bool> {
    match Batch::new(&pool.source.account)?.pool(&pool.source.pool_id) {
        Ok(state) => Ok(!state.deleting),
        Err(CloudError::NotFound(_)) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

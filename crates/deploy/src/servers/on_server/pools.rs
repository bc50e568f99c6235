//! The pools' start task. Only a controller knows the agent's checksum and the release of Slurm.

use std::path::Path;

use anyhow::{Context, Result};

use super::service;
use super::steps::Step;
use crate::resources::pools::find;
use crate::servers::layout::{CONFIG_FILE, PROGRAM};
use azbatch_azure::Batch;
use azbatch_node::host::tool::Tool;

/// Runs `pool attach` on those that exist: the controllers may be made before the pools.
pub fn attach(step: Step) -> Result<()> {
    step("updating the pools' start task");
    let config = azbatch_sys::config_file::load(Some(Path::new(CONFIG_FILE)))?;
    for source in config.sources() {
        let failure = || format!("cannot update the pool {}", source.pool_id);
        let exists = || Ok(find(&Batch::new(&source.account)?, source)?.is_some_and(|pool| !pool.deleting));
        if service::await_role("Batch", step, exists).with_context(failure)? {
            let attach = ["--config", CONFIG_FILE, "pool", "attach", "--", &source.name];
            Tool::new(PROGRAM).args(attach).run().with_context(failure)?;
        } else {
            step(&format!("the pool {} does not exist yet", source.pool_id));
        }
    }
    Ok(())
}

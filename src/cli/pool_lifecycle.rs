//! `slurm-azbatch pool create` and `pool delete`.

use anyhow::{Context, Result, bail};
use clap::Args;

use super::cluster::progress;
use super::pool::select;
use azbatch_core::config::Config;
use azbatch_core::config::deploy::Image;
use azbatch_core::model::BadInput;
use azbatch_deploy::resources::pools::{self, Deletion, Placement};
use azbatch_deploy::resources::{self, Blueprint, Part, Scope};
use azbatch_node::agent::{attach, start_task};
use azbatch_sys::confirm;

#[derive(Args)]
pub(super) struct Create {
    /// Names of [pools.*] tables [default: all]
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
    /// Without [deploy]: the resource id of the subnet from which VMs reach the controllers
    #[arg(long, value_name = "ID")]
    subnet: Option<String>,
    /// Without [deploy]: publisher:offer:sku, or a gallery image's id [default: Ubuntu 24.04]
    #[arg(long, requires = "subnet", value_parser = |text: &str| Image::try_from(text.to_owned()))]
    image: Option<Image>,
    /// Without [deploy]: Batch's agent for the image [default: ask Batch]
    #[arg(long, requires = "subnet", value_name = "SKU")]
    node_agent: Option<String>,
}

#[derive(Args)]
pub(super) struct Delete {
    /// Names of [pools.*] tables
    #[arg(value_name = "POOL", required = true)]
    pools: Vec<String>,
    /// Also delete a pool that has VMs, killing their jobs, or that is not marked as any cluster's
    #[arg(long)]
    force: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub(super) fn create(config: &Config, arguments: Create) -> Result<()> {
    let pools = select(config, &arguments.pools)?;
    pools::check_nodes(config)?;
    let subnet_id = match (arguments.subnet, &config.deploy) {
        (Some(subnet_id), None) => subnet_id,
        (Some(_), Some(_)) => bail!(BadInput("[deploy] says where pools go; leave out --subnet".into())),
        (None, None) => {
            bail!(BadInput("name the VMs' subnet with --subnet, or add [deploy] to the config".into()))
        }
        (None, Some(_)) => {
            resources::create_and_set_up(
                &Blueprint::new(config)?,
                &Scope { only: vec![Part::Pools], pools },
                &progress,
            )?;
            progress("the pools exist; `slurm-azbatch cluster create` tells Slurm of new ones");
            return Ok(());
        }
    };
    let placement =
        Placement { subnet_id, image: arguments.image.unwrap_or_default(), node_agent: arguments.node_agent };
    let config = attach::with_checksum(config)?;
    let task = start_task::build(&config, &attach::local_site(&config)?, &serde_json::Value::Null)?;
    pools.iter().try_for_each(|pool| pools::size_for_new(&config, pool).map(drop))?;
    if config.agent.munge_key_secret.is_some() {
        log::warn!(
            "munge_key_secret needs a pool with an identity, which only Resource Manager can give; \
             add one to each new pool while it is empty"
        );
    }
    for pool in pools {
        let id = &pool.source.pool_id;
        let made = pools::create(&config, pool, &placement, &task)
            .with_context(|| format!("cannot make pool {id}"))?;
        progress(&format!("{id}: {}", if made { "made" } else { "exists already" }));
    }
    Ok(())
}

pub(super) fn delete(config: &Config, arguments: &Delete) -> Result<()> {
    let mut deletions = Vec::new();
    for pool in select(config, &arguments.pools)? {
        match Deletion::plan(config, pool, arguments.force)? {
            Some(deletion) => deletions.push(deletion),
            None => progress(&format!("{}: gone already", pool.source.pool_id)),
        }
    }
    if !deletions.is_empty() {
        let names: Vec<_> = deletions.iter().map(|it| format!("{} ({} VMs)", it.pool_id, it.vms)).collect();
        confirm::ask(&format!("Delete Batch pool {}?", names.join(", ")), arguments.yes)?;
    }
    for deletion in deletions {
        deletion.carry_out()?;
        progress(&format!("{}: being deleted; remove its tables from the config", deletion.pool_id));
    }
    Ok(())
}

//! Making and deleting single pools through Batch itself, which needs no `[deploy]`.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::template::{image_reference, marks};
use azbatch_azure::{Batch, Image as MarketplaceImage};
use azbatch_core::config::deploy::Image;
use azbatch_core::config::{Config, NodeSet};
use azbatch_core::genconf::{self, Hardware};
use azbatch_core::model::{BadInput, Cloud, CloudError, OWNER_KEY, PoolState};
use azbatch_core::shapes::VmSize;

/// Where a pool goes, and what its VMs run, when no `[deploy]` says so.
pub struct Placement {
    pub subnet_id: String,
    pub image: Image,
    pub node_agent: Option<String>,
}

/// Tables that share a Batch pool need to name its size only once.
pub fn size_for_new<'a>(config: &'a Config, pool: &NodeSet) -> Result<&'a str, BadInput> {
    let size = config
        .node_sets
        .iter()
        .filter(|other| other.source.key == pool.source.key)
        .find_map(|other| other.source.vm_size.as_deref());
    size.ok_or_else(|| {
        config.reject(pool.mistake("vm_size", "a pool cannot be made without a size; add vm_size"))
    })
}

/// Unless a table says otherwise, an RDMA size gets inter-node communication, as gen-conf assumes.
pub(super) fn is_coupled(config: &Config, pool: &NodeSet, size: &str) -> bool {
    let stated = config
        .node_sets
        .iter()
        .filter(|other| other.source.key == pool.source.key)
        .find_map(|other| other.inter_node);
    stated.unwrap_or_else(|| VmSize::built_in(size).is_some_and(|size| size.rdma))
}

/// Refuses nodes that gen-conf would refuse only once the servers cost money.
pub fn check_nodes(config: &Config) -> Result<(), BadInput> {
    let of_pool = |pool| size_for_new(config, pool).map(|size| Hardware::of_size(size, &[]));
    let hardware: Vec<_> = config.node_sets.iter().map(|pool| of_pool(pool).unwrap_or_default()).collect();
    let mut known = config.clone();
    // Only gen-conf can judge a size that is not built in, since it may ask Azure.
    for (pool, _) in known.node_sets.iter_mut().zip(&hardware).filter(|(_, it)| it.listed.is_none()) {
        pool.max_nodes = 0;
    }
    genconf::shaped_sets(&known, &hardware, &mut Vec::new()).map(drop).map_err(|it| config.reject(it))
}

/// Makes an empty pool. Says whether it did: one that exists is left as it is.
pub fn create(config: &Config, pool: &NodeSet, placement: &Placement, start_task: &Value) -> Result<bool> {
    let (size, batch) = (size_for_new(config, pool)?, Batch::new(&pool.source.account)?);
    if read(&batch, pool)?.is_some() {
        return Ok(false);
    }
    let image = match &placement.image {
        Image::Gallery(id) => json!({ "virtualMachineImageId": id }),
        marketplace => image_reference(marketplace),
    };
    let node_agent = placement.node_agent.clone().map_or_else(|| node_agent(&batch, &image), Ok)?;
    batch.create_pool(&json!({
        "id": pool.source.pool_id,
        "vmSize": size,
        "virtualMachineConfiguration": { "imageReference": image, "nodeAgentSKUId": node_agent },
        "targetDedicatedNodes": 0,
        "targetLowPriorityNodes": 0,
        "enableInterNodeCommunication": is_coupled(config, pool, size),
        "networkConfiguration": { "subnetId": placement.subnet_id },
        "metadata": marks(config),
        "startTask": start_task,
    }))?;
    Ok(true)
}

fn node_agent(batch: &Batch, image: &Value) -> Result<String> {
    let image = serde_json::from_value::<MarketplaceImage>(image.clone()).ok();
    let listed = batch.supported_images()?.into_iter().find(|listed| Some(&listed.image) == image.as_ref());
    let unlisted = || BadInput("Batch does not list this image; name its agent with --node-agent".into());
    Ok(listed.ok_or_else(unlisted)?.node_agent)
}

fn read(batch: &Batch, pool: &NodeSet) -> Result<Option<PoolState>> {
    match batch.pool(&pool.source.pool_id) {
        Err(CloudError::NotFound(_)) => Ok(None),
        state => state.map(Some).with_context(|| format!("cannot read pool {}", pool.source.pool_id)),
    }
}

/// A pool that may be deleted, as it was when that was decided.
pub struct Deletion<'a> {
    batch: Batch,
    pub pool_id: &'a str,
    etag: String,
    pub vms: u32,
}

impl<'a> Deletion<'a> {
    /// `None` if the pool is gone or going already.
    pub fn plan(config: &Config, pool: &'a NodeSet, force: bool) -> Result<Option<Deletion<'a>>> {
        let (batch, pool_id) = (Batch::new(&pool.source.account)?, pool.source.pool_id.as_str());
        let Some(state) = read(&batch, pool)?.filter(|state| !state.deleting) else { return Ok(None) };
        match state.metadata.iter().find(|(name, _)| name == OWNER_KEY) {
            Some((_, owner)) if *owner == config.owner_mark() => {}
            Some((_, owner)) => {
                bail!("pool {pool_id} belongs to {}; delete it from there", owner.escape_debug())
            }
            None if force => {}
            None => bail!(
                "pool {pool_id} is not marked as this cluster's; give --force to delete it all the same"
            ),
        }
        let (current, target) = (state.current, state.target);
        let vms = current.dedicated.max(target.dedicated).saturating_add(current.spot.max(target.spot));
        if vms > 0 && !force {
            bail!(
                "pool {pool_id} has {vms} VMs, which may be running jobs; power its nodes down first, or give --force"
            );
        }
        Ok(Some(Deletion { batch, pool_id, etag: state.etag, vms }))
    }

    /// Fails if the pool was resized while the user was being asked.
    pub fn carry_out(&self) -> Result<()> {
        let context = || format!("cannot delete pool {}; it is safe to try again", self.pool_id);
        self.batch.delete_pool(self.pool_id, &self.etag).with_context(context)
    }
}

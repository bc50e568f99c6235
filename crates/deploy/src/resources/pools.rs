//! What a new Batch pool gets, and making or deleting one through Batch itself, which needs no `[deploy]`.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::blueprint::MADE_FOR;
use azbatch_azure::Batch;
use azbatch_azure::hardware::{Lookup, size_list};
use azbatch_core::config::deploy::Image;
use azbatch_core::config::{Config, Source};
use azbatch_core::genconf::{self, Hardware};
use azbatch_core::images::{self, PoolImage, Review};
use azbatch_core::model::{BadInput, Cloud, CloudError, OWNER_KEY, PoolState};
use azbatch_core::plan::ownership::{self, Identity};
use azbatch_core::shapes::VmSize;
use azbatch_node::agent::attach;

/// Where a pool goes, and what its VMs run, when no `[deploy]` says so.
pub struct Placement {
    pub subnet_id: String,
    /// Without it, the size chooses the image.
    pub image: Option<Image>,
    pub node_agent: Option<String>,
}

/// The VM size for a source's Batch pool.
pub(super) fn size_for_new<'a>(config: &'a Config, source: &Source) -> Result<&'a str, BadInput> {
    let missing = "a pool cannot be made without a size; add vm_size";
    config.size_of_pool(source).ok_or_else(|| config.reject(source.mistake("vm_size", missing)))
}

/// Unless a table says otherwise, an RDMA size gets inter-node communication, as gen-conf assumes.
pub(super) fn is_coupled(config: &Config, source: &Source, size: &str) -> bool {
    let stated = config.sets_of_pool(source).find_map(|set| set.inter_node);
    stated.unwrap_or_else(|| VmSize::built_in(size).is_some_and(|size| size.rdma))
}

/// Runs gen-conf's checks of the nodes now, before there are servers that cost money.
pub fn check_nodes(config: &Config) -> Result<(), BadInput> {
    let hardware_of = |source| size_for_new(config, source).map(|size| Hardware::of_size(size, &[]));
    let hardware: Vec<_> = config.sources().map(|source| hardware_of(source).unwrap_or_default()).collect();
    let mut known = config.clone();
    // Only gen-conf can judge a size that is not built in, since it may ask Azure.
    let is_unknown = |source: &Source| hardware[source.id.0].listed.is_none();
    for set in known.node_sets.iter_mut().filter(|set| set.sources.iter().any(is_unknown)) {
        set.max_nodes = 0;
    }
    genconf::shaped_sets(&known, &hardware, &mut Vec::new()).map(drop).map_err(|it| config.reject(it))
}

/// Fails if a size or an image cannot work, and otherwise logs what may go wrong.
pub fn accept(config: &Config, review: &Review) -> Result<(), BadInput> {
    if let Some(refusal) = review.refusals.first() {
        return Err(config.reject(refusal.clone()));
    }
    config.describe(&review.warnings).iter().for_each(|warning| log::warn!("{warning}"));
    Ok(())
}

/// A pool that does not exist yet, and can work.
pub struct Creation {
    batch: Batch,
    pool: Value,
}

impl Creation {
    /// `None` if the pool exists, which is then left as it is.
    pub fn plan(
        config: &Config,
        source: &Source,
        placement: &Placement,
        start_task: &Value,
    ) -> Result<Option<Creation>> {
        let (size, batch) = (size_for_new(config, source)?, Batch::new(&source.account)?);
        if read(&batch, source)?.is_some() {
            return Ok(None);
        }
        let named =
            placement.image.clone().map(|image| PoolImage { image, node_agent: None, is_named: true });
        let key = if named.is_some() { "--image".to_owned() } else { images::key_of_pool(config, source) };
        let chosen = named.or(images::of_pool(config, source)).context("a pool with a size has an image")?;
        let mut review = Review::default();
        let unknown = Vec::from_iter(VmSize::built_in(size).is_none().then(|| size.to_owned()));
        let listed =
            size_list(&config.state_dir, &source.account, &unknown, Lookup::AskAzure, &mut review.warnings);
        review.add_pool(config, source, &chosen, &key, &listed);
        accept(config, &review)?;

        let node_agent =
            placement.node_agent.clone().or(chosen.node_agent.clone().filter(|_| chosen.is_named));
        let pool = json!({
            "id": source.pool_id,
            "vmSize": size,
            "virtualMachineConfiguration": machine(&batch, &chosen.image, node_agent)?,
            "targetDedicatedNodes": 0,
            "targetLowPriorityNodes": 0,
            "enableInterNodeCommunication": is_coupled(config, source, size),
            "networkConfiguration": { "subnetId": placement.subnet_id },
            "upgradePolicy": no_upgrades(),
            "metadata": marks(config),
            "startTask": azbatch_node::agent::start_task::for_pool(start_task, is_coupled(config, source, size)),
        });
        Ok(Some(Creation { batch, pool }))
    }

    pub fn carry_out(&self) -> Result<()> {
        match self.batch.create_pool(&self.pool) {
            Err(error) if error.status() == Some(403) => bail!(
                "{error}; the credential needs the role Azure Batch Data Contributor on the account, and \
                 Microsoft.Network/virtualNetworks/subnets/join/action on the subnet, as Network Contributor has"
            ),
            outcome => Ok(outcome?),
        }
    }
}

/// Batch puts an upgrade off only for its own tasks, so it would reimage VMs under Slurm's jobs.
pub(super) fn no_upgrades() -> Value {
    json!({ "mode": "manual", "automaticOSUpgradePolicy": { "enableAutomaticOSUpgrade": false } })
}

/// The image and Batch's agent for it, as Batch itself takes them. Batch is asked for an agent that is not given.
pub fn machine(batch: &Batch, image: &Image, node_agent: Option<String>) -> Result<Value> {
    let listed_agent = || -> Result<String> {
        let (name, mut images) = (image.to_string(), batch.supported_images()?.into_iter());
        let listed = images.find(|it| it.image.to_string().eq_ignore_ascii_case(&name));
        let fix = "choose another, or name it and its agent as `image` and `node_agent` in the pool's table";
        Ok(listed.ok_or_else(|| BadInput(format!("Batch does not list {name}; {fix}")))?.node_agent)
    };
    let reference = match image {
        Image::Gallery(id) => json!({ "virtualMachineImageId": id }),
        marketplace => image_reference(marketplace),
    };
    Ok(json!({ "imageReference": reference, "nodeAgentSKUId": node_agent.map_or_else(listed_agent, Ok)? }))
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
    pub fn plan(config: &Config, source: &'a Source, force: bool) -> Result<Option<Deletion<'a>>> {
        let (batch, pool_id) = (Batch::new(&source.account)?, source.pool_id.as_str());
        let Some(state) = read(&batch, source)?.filter(|state| !state.deleting) else { return Ok(None) };
        match ownership::owner(&state) {
            Some(owner) if identity(config).owns_by_name_too(owner) => {}
            Some(owner) => {
                bail!("pool {pool_id} belongs to {}; delete it from there", owner.escape_debug())
            }
            None if force => {}
            None => bail!(
                "pool {pool_id} is not marked as this cluster's; give --force to delete it all the same"
            ),
        }
        let vms = attach::vm_count(&state);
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

fn identity(config: &Config) -> Identity {
    match config.deploy {
        Some(_) => Identity::of_deployment(config),
        None => Identity::of_command(config, &azbatch_sys::place::look(config)),
    }
}

/// The metadata of a pool that we make: who drives it, and that `cluster destroy` may delete it.
pub(super) fn marks(config: &Config) -> Value {
    json!([{ "name": OWNER_KEY, "value": identity(config).mark() }, { "name": MADE_FOR, "value": config.cluster }])
}

pub(super) fn image_reference(image: &Image) -> Value {
    match image {
        Image::Gallery(id) => json!({ "id": id }),
        Image::Marketplace { publisher, offer, sku, version } => {
            json!({ "publisher": publisher, "offer": offer, "sku": sku, "version": version })
        }
    }
}

/// The source's Batch pool, if it exists.
pub(crate) fn find(batch: &Batch, source: &Source) -> Result<Option<PoolState>, CloudError> {
    match batch.pool(&source.pool_id) {
        Err(CloudError::NotFound(_)) => Ok(None),
        state => state.map(Some),
    }
}

fn read(batch: &Batch, source: &Source) -> Result<Option<PoolState>> {
    find(batch, source).with_context(|| format!("cannot read pool {}", source.pool_id))
}

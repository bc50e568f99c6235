//! The hardware of each source. Azure is asked only for what the config leaves open.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::batch::admin::PoolDetails;
use crate::batch::client::Batch;
pub use crate::size_list::{Lookup, size_list};
use azbatch_core::config::deploy::Image;
use azbatch_core::config::values::made_of;
use azbatch_core::config::{Config, Mistake, Source, SourceId};
use azbatch_core::genconf::Hardware;
use azbatch_core::images::{self, Concern};
use azbatch_core::model::Account;
use azbatch_core::shapes::{Series, VmSize};

pub struct SourceHardware {
    /// One for each of the config's sources, in their order.
    pub hardware: Vec<Hardware>,
    pub warnings: Vec<Mistake>,
}

pub fn of_sources(config: &Config, lookup: Lookup) -> Result<SourceHardware> {
    let mut hardware = vec![Hardware::default(); config.sources().count()];
    let mut warnings = Vec::new();
    for account in config.accounts.values() {
        let is_in_use =
            |source: &&Source| source.account.name == account.name && config[source.owner].max_nodes > 0;
        let sources = Vec::from_iter(config.sources().filter(is_in_use));
        let without_size = sources.iter().copied().filter(|source| source.vm_size.is_none());
        let batch_pools = match lookup {
            Lookup::AskAzure => read_batch_pools(config, account, without_size.collect())?,
            Lookup::Offline => BTreeMap::new(),
        };

        let configured = sources.iter().filter_map(|source| source.vm_size.clone());
        let wanted: Vec<_> =
            configured.chain(batch_pools.values().map(|pool| pool.state.vm_size.clone())).collect();
        let sizes = size_list(&config.state_dir, account, &wanted, lookup, &mut warnings);
        for source in sources {
            hardware[source.id.0] = match (batch_pools.get(&source.id), &source.vm_size) {
                (Some(pool), _) => hardware_of(pool, &sizes),
                (None, Some(size)) => Hardware::of_size(size, &sizes),
                (None, None) => Hardware::default(),
            };
        }
    }
    Ok(SourceHardware { hardware, warnings })
}

fn read_batch_pools(
    config: &Config,
    account: &Account,
    sources: Vec<&Source>,
) -> Result<BTreeMap<SourceId, PoolDetails>> {
    let mut pools = BTreeMap::new();
    let Some(first) = sources.first() else { return Ok(pools) };
    let failure = |source: &Source| {
        format!("cannot ask Batch for the size of pool {} (with `vm_size` set, it need not be)", source.name)
    };
    let batch = Batch::new(account).with_context(|| failure(first))?;
    for source in sources {
        let pool_id = &source.pool_id;
        match batch.pool_details(pool_id) {
            Err(error) if error.status() == Some(404) => {
                let message = format!("the account has no pool {pool_id}; correct it, or create the pool");
                return Err(config.reject(source.mistake("pool_id", message)).into());
            }
            reply => pools.insert(source.id, reply.with_context(|| failure(source))?),
        };
    }
    Ok(pools)
}

/// The hardware of a pool as Batch describes it, with its hardware profile applied.
pub fn hardware_of(details: &PoolDetails, from_azure: &[VmSize]) -> Hardware {
    // The name becomes a feature in slurm.conf, so it is held to the same rule as the config's.
    let name = made_of(&details.state.vm_size, "-_.");
    let mut hardware = name.map(|name| Hardware::of_size(&name, from_azure)).unwrap_or_default();
    hardware.inter_node = Some(details.state.inter_node_communication);
    if let Some(size) = &mut hardware.listed {
        if let Some(threads) = details.vcpus_per_core.filter(|&threads| threads > 0) {
            // Switching hyper-threads off keeps the cores.
            size.vcpus = (size.vcpus / size.threads_per_core.max(1)).max(1).saturating_mul(threads);
            size.threads_per_core = threads;
        }
        size.vcpus = details.vcpus_available.filter(|&vcpus| vcpus > 0).unwrap_or(size.vcpus);
    }
    hardware
}

/// What stands against an existing pool's size and image, each in the form "cause; fix".
pub fn concerns_of(details: &PoolDetails) -> Vec<(Concern, String)> {
    let Some(size) = hardware_of(details, &[]).vm_size else { return Vec::new() };
    let marketplace = details.image.as_ref().and_then(|image| Image::try_from(image.to_string()).ok());
    let (image, series) = (marketplace.unwrap_or(Image::Gallery(String::new())), Series::of(&size));
    let describe = |concern: Concern| {
        let fix = match images::for_size(&size) {
            _ if !concern.is_about_image() => "move the pool to a current size".to_owned(),
            other if images::suits(&series, &other) => format!("give the pool the image {other}"),
            _ => "give the pool an image of your own that fits".to_owned(),
        };
        (concern, format!("{}; {fix}", concern.cause(&size, &image)))
    };
    images::concerns(&series, &image).into_iter().map(describe).collect()
}

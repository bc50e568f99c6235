//! Each pool's VM size and its listing, asking Azure only for what the config leaves open.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

pub use crate::size_list::size_list;
use crate::{Batch, PoolDetails};
use azbatch_core::config::values::made_of;
use azbatch_core::config::{Config, Mistake, NodeSet};
use azbatch_core::genconf::Hardware;
use azbatch_core::model::Account;
use azbatch_core::shapes::VmSize;

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Azure,
    /// Only the config, the cached size list and the built-in table.
    Offline,
}

pub struct Survey {
    /// One for each of the config's pools.
    pub hardware: Vec<Hardware>,
    pub warnings: Vec<Mistake>,
}

pub fn survey(config: &Config, source: Source) -> Result<Survey> {
    let mut survey =
        Survey { hardware: vec![Hardware::default(); config.node_sets.len()], warnings: Vec::new() };
    for account in config.accounts.values() {
        let pools = config.node_sets.iter().enumerate();
        let pools: Vec<_> = pools
            .filter(|(_, pool)| pool.source.account.name == account.name && pool.max_nodes > 0)
            .collect();
        let without_size = pools.iter().map(|&(_, pool)| pool).filter(|pool| pool.source.vm_size.is_none());
        let from_batch =
            ask_batch(config, account, without_size.filter(|_| source == Source::Azure).collect())?;

        let size_of = |pool: &NodeSet| {
            pool.source
                .vm_size
                .clone()
                .or_else(|| Some(from_batch.get(pool.name.as_str())?.state.vm_size.clone()))
        };
        let wanted: Vec<String> = pools.iter().filter_map(|(_, pool)| size_of(pool)).collect();
        let sizes = size_list(&config.state_dir, account, &wanted, source, &mut survey.warnings);
        for (index, pool) in pools {
            survey.hardware[index] = match (from_batch.get(pool.name.as_str()), &pool.source.vm_size) {
                (Some(details), _) => hardware_of(details, &sizes),
                (None, Some(size)) => Hardware::of_size(size, &sizes),
                (None, None) => Hardware::default(),
            };
        }
    }
    Ok(survey)
}

fn ask_batch<'a>(
    config: &Config,
    account: &Account,
    pools: Vec<&'a NodeSet>,
) -> Result<BTreeMap<&'a str, PoolDetails>> {
    let mut details = BTreeMap::new();
    let Some(first) = pools.first() else { return Ok(details) };
    let failure = |pool: &NodeSet| {
        format!("cannot ask Batch for the size of pool {} (with `vm_size` set, it need not be)", pool.name)
    };
    let batch = Batch::new(account).with_context(|| failure(first))?;
    for pool in pools {
        match batch.pool_with_hardware_profile(&pool.source.pool_id) {
            Err(error) if error.status() == Some(404) => {
                let message = format!(
                    "the account has no pool {}; correct it, or create the pool",
                    pool.source.pool_id
                );
                return Err(config.reject(pool.mistake("pool_id", message)).into());
            }
            reply => details.insert(pool.name.as_str(), reply.with_context(|| failure(pool))?),
        };
    }
    Ok(details)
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

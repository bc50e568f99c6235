//! Holds a deployment to the quota of the Batch accounts, which exist by then.

use anyhow::{Context, Result, bail};

use super::blueprint::Blueprint;
use super::inventory::Inventory;
use super::resource::{Id, Kind, Resource, Scope};
use azbatch_azure::Arm;
use azbatch_core::config::Source;
use azbatch_core::genconf::Hardware;
use azbatch_core::quota::{Quota, Shortfall};
use azbatch_core::shapes::VmSize;

const STOPPED: &str = "No server was bought. Ask for quota on the Batch account's Quotas page in the Azure \
    portal, and run the command again";

/// Fails if the servers in `resources` would have no pool or no VM to run jobs on. Otherwise it warns of each
/// shortfall, and takes out the pools that Azure would refuse.
pub(super) fn hold_to_quota(
    blueprint: &Blueprint,
    scope: &Scope,
    inventory: &Inventory,
    resources: &mut Vec<Resource>,
) -> Result<()> {
    let ((arm, subscription), config) = (blueprint.connect()?, blueprint.config);
    let in_scope = |source: &&Source| scope.sources.iter().any(|other| other.key == source.key);
    let (mut warnings, mut refused_pools, mut without_vms) = (Vec::new(), Vec::new(), Vec::new());
    for account in blueprint.batch_accounts() {
        let path = account.path(subscription);
        let found =
            arm.batch_account(&path).with_context(|| format!("cannot read the quota of {account}"))?;
        let is_here =
            |source: &&Source| source.max_vms > 0 && blueprint.batch_account(&source.account) == account;
        let sources: Vec<_> = config.sources().filter(is_here).collect();
        let sizes = listed_sizes(&arm, &path, &found.location);
        let hardware_of =
            |source: &&Source| config.size_of_pool(source).map(|it| Hardware::of_size(it, &sizes));
        let hardware: Vec<_> = sources.iter().map(|source| hardware_of(source).unwrap_or_default()).collect();
        for shortfall in found.quota.shortfalls(config, &Vec::from_iter(sources.into_iter().zip(&hardware))) {
            let (cause, fix) = shortfall.cause_and_fix();
            warnings.push(format!("{account}: {cause}; {fix}"));
            if let Shortfall::TooSmall { set, room: 0, .. } = shortfall {
                without_vms.push(set);
            }
        }

        let is_useless = |pool: &Id| {
            let mut sources = config.sources().filter(|source| blueprint.pool(source) == *pool);
            sources.all(|source| source.max_vms == 0 || without_vms.contains(&source.name))
        };
        for pool in pools_beyond(&found.quota, &account, inventory, resources, is_useless) {
            let limit = found.quota.pools.unwrap_or_default();
            warnings.push(format!(
                "{pool} is not made, as the account's quota is {limit} pools; ask Azure for more"
            ));
            refused_pools.push(pool);
        }
    }
    warnings.iter().for_each(|warning| log::warn!("{warning}"));

    let lacks_pool = |source: &Source| refused_pools.contains(&blueprint.pool(source));
    if !refused_pools.is_empty() && config.sources().filter(in_scope).all(lacks_pool) {
        bail!("Batch's quota allows no pool. {STOPPED}");
    }
    let in_use: Vec<_> = config.sources().filter(|source| source.max_vms > 0).collect();
    let gets_no_vm = !in_use.is_empty()
        && in_use.iter().all(|source| lacks_pool(source) || without_vms.contains(&source.name));
    if gets_no_vm && resources.iter().any(|resource| resource.id.kind == Kind::Vm) {
        bail!("Batch's quota allows no VM. {STOPPED}");
    }
    resources.retain(|resource| !refused_pools.contains(&resource.id));
    Ok(())
}

/// The new pools for which the account has no room, beside all that it has. Useless ones give way first.
fn pools_beyond(
    quota: &Quota,
    account: &Id,
    inventory: &Inventory,
    resources: &[Resource],
    is_useless: impl Fn(&Id) -> bool,
) -> Vec<Id> {
    let existing = inventory.of_kind(Kind::Pool).filter(|pool| pool.id.is_child_of(account)).count();
    let room = quota.pools.map_or(usize::MAX, |limit| (limit as usize).saturating_sub(existing));
    let mut new =
        Vec::from_iter(resources.iter().map(|it| it.id.clone()).filter(|id| id.is_child_of(account)));
    new.sort_by_key(is_useless);
    new.into_iter().skip(room).collect()
}

/// A role on the resource group may not read the list. The built-in table then serves.
fn listed_sizes(arm: &Arm, account: &str, location: &str) -> Vec<VmSize> {
    arm.vm_sizes(account, location).unwrap_or_default().iter().filter_map(|sku| sku.to_size()).collect()
}

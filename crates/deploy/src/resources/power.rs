//! `cluster stop` and `cluster start`.

use anyhow::{Context, Result, bail};

use super::blueprint::Blueprint;
use super::inventory::{Found, Inventory};
use super::resource::{Id, Kind, Scope};
use crate::servers::Progress;
use azbatch_azure::Arm;
use azbatch_core::config::deploy::Role;
use azbatch_core::model::BadInput;

/// Deallocates the servers, the file server last.
pub fn stop(blueprint: &Blueprint, scope: &Scope, force: bool, progress: Progress) -> Result<()> {
    let (arm, subscription) = blueprint.connect()?;
    let inventory = Inventory::take(blueprint, &arm, subscription, &[Kind::Vm, Kind::BatchAccount])?;
    let could_strand = !force && scope.holds_slurm();
    if could_strand {
        refuse_to_strand_vms(inventory.pools(blueprint))?;
    }

    let roles = scope.roles().rev().collect();
    switch(&arm, subscription, &inventory, roles, ["deallocate", "stopped"], progress)?;
    if could_strand {
        let afterwards = Inventory::take(blueprint, &arm, subscription, &[Kind::BatchAccount])?;
        let fix = "run `cluster start`, power its nodes down, and stop again";
        report_stranded_vms(afterwards.pools(blueprint), fix)?;
    }
    Ok(())
}

/// Starts the servers, the file server first.
pub fn start(blueprint: &Blueprint, scope: &Scope, progress: Progress) -> Result<()> {
    let (arm, subscription) = blueprint.connect()?;
    let inventory = Inventory::take(blueprint, &arm, subscription, &[Kind::Vm])?;

    switch(&arm, subscription, &inventory, scope.roles().collect(), ["start", "started"], progress)
}

/// Refuses while a pool has VMs, because nothing releases them once Slurm has stopped.
pub(super) fn refuse_to_strand_vms<'a>(mut pools: impl Iterator<Item = &'a Found>) -> Result<()> {
    if let Some(pool) = pools.find(|pool| pool.pool_vms() > 0) {
        bail!(
            "{} has {} VMs, which would go on costing money with nothing to release them; \
             power its nodes down first (set keep_up and warm to 0), or give --force",
            pool.id,
            pool.pool_vms()
        );
    }
    Ok(())
}

/// Checks again afterwards, because Slurm may power a node up in the minutes that servers take to stop.
pub(super) fn report_stranded_vms<'a>(mut pools: impl Iterator<Item = &'a Found>, fix: &str) -> Result<()> {
    if let Some(pool) = pools.find(|pool| pool.pool_vms() > 0) {
        bail!(
            "{} got {} VMs while the servers were stopping, and nothing will release them; {fix}",
            pool.id,
            pool.pool_vms()
        );
    }
    Ok(())
}

/// Such as `running` or `deallocated`.
pub(super) fn state(arm: &Arm, subscription: &str, vm: &Id) -> Result<String> {
    let view = arm.get(&format!("{}/instanceView", vm.path(subscription)), vm.kind.api_version());
    let view = view.with_context(|| format!("cannot read {vm}"))?.unwrap_or_default();
    let mut statuses = view["statuses"].as_array().into_iter().flatten();
    Ok(statuses
        .find_map(|status| status["code"].as_str()?.strip_prefix("PowerState/"))
        .unwrap_or("unknown")
        .to_owned())
}

pub(super) fn require_running<'a>(
    arm: &Arm,
    subscription: &str,
    vms: impl IntoIterator<Item = &'a Found>,
) -> Result<()> {
    for vm in vms {
        let state = state(arm, subscription, &vm.id)?;
        if is_off(&state) {
            bail!("{} is {state}; run `slurm-azbatch cluster start` first", vm.id);
        }
    }
    Ok(())
}

/// Whether a VM in this [`state`] is off, or on its way there.
pub(super) fn is_off(state: &str) -> bool {
    state.starts_with("dealloc") || state.starts_with("stop")
}

/// The VMs of one role change together, and before those of the next.
fn switch(
    arm: &Arm,
    subscription: &str,
    inventory: &Inventory,
    roles: Vec<Role>,
    [action, done]: [&str; 2],
    progress: Progress,
) -> Result<()> {
    if roles.iter().all(|role| inventory.servers(*role).next().is_none()) {
        bail!(BadInput(format!("there is no such server to {action}; `cluster status` lists them")));
    }
    for role in roles {
        let begin = |vm: &Id| arm.act(&vm.path(subscription), action, vm.kind.api_version());
        let begun: Vec<_> = inventory.servers(role).map(|vm| (&vm.id, begin(&vm.id))).collect();
        for (vm, operation) in begun {
            operation.and_then(|it| arm.wait(it)).with_context(|| format!("cannot {action} {vm}"))?;
            progress(&format!("{}: {done}", vm.name));
        }
    }
    Ok(())
}

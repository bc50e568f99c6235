//! Decides which of the wanted resources go into a deployment. Nothing here does I/O.
//!
//! Deploying a resource replaces it whole. That would empty a pool, drop a network's other subnets and
//! reset an account's settings, so whatever holds VMs, data or someone else's settings is left out.

use super::blueprint::Blueprint;
use super::inventory::{Found, Inventory, has_node_identity};
use super::resource::{Id, Kind, Resource, Scope};
use super::{conflicts, route};
use azbatch_core::model::BadInput;

pub(super) struct Changes {
    pub deploy: Vec<Resource>,
    /// Where what exists differs from the config, and will go on doing so.
    pub notes: Vec<String>,
}

pub(super) fn changes(
    blueprint: &Blueprint,
    scope: &Scope,
    wanted: Vec<Resource>,
    inventory: &Inventory,
) -> Result<Changes, BadInput> {
    conflicts::check(blueprint, scope, &wanted, inventory)?;
    route::check(blueprint, scope, inventory)?;
    let note = |extra: &Found| {
        format!("{} is no longer in the config, and stays until `cluster destroy --left-over`", extra.id)
    };
    let notes = inventory.left_over(blueprint, scope, &wanted).into_iter().map(note).collect();
    let mut changes = Changes { deploy: Vec::new(), notes };
    let unneeded = unneeded(blueprint, inventory);
    for resource in wanted.into_iter().filter(|resource| !unneeded.contains(&resource.id)) {
        match inventory.get(&resource.id) {
            Some(found) if !is_deployed_again(blueprint, found)? => {
                changes.notes.extend(difference(blueprint, &resource, found))
            }
            _ => changes.deploy.push(resource),
        }
    }
    Ok(changes)
}

fn is_deployed_again(blueprint: &Blueprint, found: &Found) -> Result<bool, BadInput> {
    let reusable = matches!(found.id.kind, Kind::Network | Kind::Subnet | Kind::BatchAccount | Kind::Pool)
        || (found.id.kind == Kind::Disk && !blueprint.deploy.file_server.disk_names.is_empty());
    if !found.ours && !reusable {
        let fix = "choose another resource_group or cluster name";
        let message = format!("{} exists but was not made for this cluster; {fix}", found.id);
        return Err(blueprint.mistake(&["resource_group"], message));
    }
    let location = found.text("/location").replace(' ', "");
    if !location.is_empty() && !location.eq_ignore_ascii_case(&blueprint.deploy.location) {
        let message = format!("{} is in {location}, and the whole cluster must be in one region", found.id);
        return Err(blueprint.mistake(&["location"], message));
    }
    Ok(match found.id.kind {
        Kind::Pool | Kind::Disk | Kind::Network | Kind::BatchAccount | Kind::Vault => false,
        Kind::Vm | Kind::Subnet => found.ours && found.has_failed(),
        Kind::Interface
        | Kind::SecurityGroup
        | Kind::Gateway
        | Kind::PublicAddress
        | Kind::Identity
        | Kind::Grant => true,
    })
}

fn difference(blueprint: &Blueprint, wanted: &Resource, found: &Found) -> Option<String> {
    let (pointer, fix) = match found.id.kind {
        Kind::Pool if has_node_identity(blueprint, &found.json) != Some(true) => {
            return Some(format!(
                "{} lacks the {}, so its VMs cannot get the munge key and will run no job; \
                 delete the pool and create it again, or choose another pool_id",
                found.id,
                blueprint.identity(None)
            ));
        }
        Kind::Vm => ("/properties/hardwareProfile/vmSize", "resize it with `az vm resize`"),
        Kind::Disk => ("/properties/diskSizeGB", "grow the disk and its file system by hand"),
        Kind::Subnet if !found.ours => {
            return Some(format!("{} is the site's own, so its outbound access and rules are too", found.id));
        }
        _ => return None,
    };
    let (size, present) =
        (wanted.body.pointer(pointer)?.to_string(), found.json.pointer(pointer)?.to_string());
    (!size.eq_ignore_ascii_case(&present))
        .then(|| format!("{} keeps its size {present}; for {size}, {fix}", found.id))
}

/// The resources to leave out because the site has made the subnets that would use them.
fn unneeded(blueprint: &Blueprint, inventory: &Inventory) -> Vec<Id> {
    let is_sites = |role| inventory.get(&blueprint.subnet(role)).is_some_and(|subnet| !subnet.ours);
    let mut ids = Vec::from_iter(is_sites(None).then(|| blueprint.security_group(None)));
    if blueprint.deploy.network.subnets().iter().all(|(role, _)| is_sites(*role)) {
        ids.extend([Kind::Gateway, Kind::PublicAddress].map(|kind| blueprint.own(kind, "out")));
    }
    ids
}

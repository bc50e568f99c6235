//! Refuses a config that would break what exists. Nothing here does I/O.

use ipnet::Ipv4Net;
use serde_json::Value;

use super::blueprint::Blueprint;
use super::inventory::Inventory;
use super::resource::{Id, Kind, Part, Resource, Scope};
use azbatch_core::config::deploy::Role;
use azbatch_core::model::BadInput;

pub(super) fn check(
    blueprint: &Blueprint,
    scope: &Scope,
    wanted: &[Resource],
    inventory: &Inventory,
) -> Result<(), BadInput> {
    check_network(blueprint, inventory)?;
    check_subnets_stay(blueprint, inventory)?;
    check_order(scope, inventory)?;
    if scope.has(Part::FileServer) {
        check_disks(blueprint, inventory)?;
    }
    check_pool_sizes(blueprint, wanted, inventory)
}

/// Refuses to change a subnet in use. The new rules and exports would shut out what is in the old one.
fn check_subnets_stay(blueprint: &Blueprint, inventory: &Inventory) -> Result<(), BadInput> {
    let subscription = blueprint.deploy.subscription.as_deref().unwrap_or_default();
    for found in inventory.found.iter().filter(|found| found.ours) {
        let (role, present) = match found.id.kind {
            Kind::Pool => (None, found.text("/properties/networkConfiguration/subnetId")),
            Kind::Interface => {
                (found.server(), found.text("/properties/ipConfigurations/0/properties/subnet/id"))
            }
            _ => continue,
        };
        if !present.is_empty() && !present.eq_ignore_ascii_case(&blueprint.subnet(role).path(subscription)) {
            let message = format!(
                "{} is in the subnet {present} and cannot move; restore the setting, or delete it first",
                found.id
            );
            return Err(blueprint.mistake(&["network", role.map_or("nodes", Role::table)], message));
        }
    }
    Ok(())
}

/// Refuses to change a pool's size. slurm.conf would declare the new one, and Slurm drain smaller VMs.
fn check_pool_sizes(
    blueprint: &Blueprint,
    wanted: &[Resource],
    inventory: &Inventory,
) -> Result<(), BadInput> {
    for source in blueprint.config.sources() {
        let id = blueprint.pool(source);
        let found = inventory.get(&id).filter(|_| wanted.iter().any(|resource| resource.id == id));
        let present = found.map_or("", |found| found.text("/properties/vmSize"));
        if !present.is_empty()
            && source.vm_size.as_ref().is_some_and(|size| !size.eq_ignore_ascii_case(present))
        {
            let message = format!(
                "{id} has the size {present}, which cannot change; restore it, or run `pool delete {}` first",
                source.name
            );
            return Err(blueprint.config.reject(source.mistake("vm_size", message)));
        }
    }
    Ok(())
}

fn check_network(blueprint: &Blueprint, inventory: &Inventory) -> Result<(), BadInput> {
    let Some(network) = inventory.get(&blueprint.network()) else { return Ok(()) };
    let space = ranges(&network.json["properties"]["addressSpace"]);
    for (role, wanted) in blueprint.deploy.network.subnets() {
        let (id, range) = (blueprint.subnet(role), wanted.range);
        let refuse =
            |message| Err(blueprint.mistake(&["network", role.map_or("nodes", Role::table)], message));
        if !space.iter().any(|space| space.contains(&range)) {
            return refuse(format!(
                "{range} is outside the existing {}; choose a range inside it",
                network.id
            ));
        }
        for other in inventory.of_kind(Kind::Subnet).filter(|subnet| subnet.id.is_child_of(&network.id)) {
            let its = ranges(&other.json["properties"]);
            if other.id == id && !its.contains(&range) {
                let its: Vec<_> = its.iter().map(Ipv4Net::to_string).collect();
                return refuse(format!("the existing {id} is {}; write that range", its.join(" and ")));
            }
            if other.id != id && its.iter().any(|its| its.contains(&range) || range.contains(its)) {
                return refuse(format!("{range} overlaps the existing {}; choose another range", other.id));
            }
        }
    }
    Ok(())
}

fn ranges(properties: &Value) -> Vec<Ipv4Net> {
    let several = properties["addressPrefixes"].as_array().into_iter().flatten();
    several.chain([&properties["addressPrefix"]]).filter_map(|range| range.as_str()?.parse().ok()).collect()
}

fn check_order(scope: &Scope, inventory: &Inventory) -> Result<(), BadInput> {
    let needs =
        [(Role::Controller, Role::FileServer, "file-server"), (Role::Login, Role::Controller, "controllers")];
    for (role, needed, part) in needs {
        if scope.has(role) && !scope.has(needed) && inventory.servers(needed).next().is_none() {
            return Err(BadInput(format!(
                "{} need the {part}; add {part} to --only, or leave --only out",
                role.table()
            )));
        }
    }
    Ok(())
}

fn check_disks(blueprint: &Blueprint, inventory: &Inventory) -> Result<(), BadInput> {
    let server = inventory.servers(Role::FileServer).next();
    // The file system is striped over all its disks, so none may go. A new one would not be attached.
    let wanted = blueprint.data_disks();
    let attached = server.and_then(|vm| vm.json.pointer("/properties/storageProfile/dataDisks")?.as_array());
    let name = |disk: &Value| Some(disk["managedDisk"]["id"].as_str()?.rsplit('/').next()?.to_owned());
    let in_use: Vec<Id> = match attached {
        Some(disks) => disks.iter().filter_map(name).map(|name| blueprint.named(Kind::Disk, &name)).collect(),
        None => inventory.of_kind(Kind::Disk).filter(|disk| disk.ours).map(|disk| disk.id.clone()).collect(),
    };
    let dropped = in_use.iter().any(|disk| !wanted.contains(disk));
    let added = server.is_some() && wanted.iter().any(|disk| !in_use.contains(disk));
    if dropped || added {
        let names: Vec<_> = in_use.iter().map(|disk| disk.name.as_str()).collect();
        let message = format!(
            "the share is striped over {}, and create cannot change that; restore the setting",
            names.join(", ")
        );
        return Err(blueprint.mistake(&["file_server", "disks"], message));
    }
    Ok(())
}

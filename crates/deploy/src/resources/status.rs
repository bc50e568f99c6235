//! `cluster status`: the servers and pools as Azure has them.

use std::net::IpAddr;

use anyhow::Result;
use serde::Serialize;

use super::blueprint::Blueprint;
use super::inventory::{Found, Inventory};
use super::resource::{Id, Kind, Scope};
use super::{addresses, power};
use azbatch_core::config::deploy::Role;

/// The state of what the config asks for and Azure lacks.
const MISSING: &str = "missing";

#[derive(Serialize)]
pub struct Status {
    pub servers: Vec<ServerStatus>,
    pub pools: Vec<PoolStatus>,
}

#[derive(Serialize)]
pub struct ServerStatus {
    pub name: String,
    pub role: &'static str,
    pub state: String,
    pub vm_size: Option<String>,
    pub private_ip: Option<IpAddr>,
    pub public_ip: Option<IpAddr>,
}

#[derive(Serialize)]
pub struct PoolStatus {
    /// `account/pool`.
    pub name: String,
    pub state: String,
    pub vm_size: Option<String>,
    pub vms: u64,
}

pub fn status(blueprint: &Blueprint) -> Result<Status> {
    let (arm, subscription) = blueprint.connect()?;
    let kinds = [Kind::Vm, Kind::Interface, Kind::PublicAddress, Kind::BatchAccount];
    let inventory = Inventory::take(blueprint, &arm, subscription, &kinds)?;

    let mut servers = Vec::new();
    for (role, label) in Role::ALL.into_iter().zip(["file-server", "controller", "login"]) {
        let hosts = blueprint.deploy.hosts(&blueprint.config.cluster, role);
        let configured = hosts.iter().map(|host| blueprint.named(Kind::Vm, &host.name));
        for (id, vm) in pair(configured, inventory.servers(role)) {
            let state = match vm {
                None => MISSING.to_owned(),
                Some(vm) if vm.has_failed() => "failed".to_owned(),
                Some(_) => power::state(&arm, subscription, &id)?,
            };
            let (private_ip, public_ip) = vm.map(|vm| addresses::of_vm(&inventory, vm)).unwrap_or_default();
            let vm_size = vm.map(|vm| vm.text("/properties/hardwareProfile/vmSize").to_owned());
            servers.push(ServerStatus { name: id.name, role: label, state, vm_size, private_ip, public_ip });
        }
    }

    let configured = blueprint.config.sources().map(|source| blueprint.pool(source));
    let pools = pair(configured, inventory.pools(blueprint)).into_iter().map(|(id, pool)| PoolStatus {
        name: id.name,
        state: match pool {
            None => MISSING.to_owned(),
            Some(pool) if pool.is_being_deleted() => "deleting".to_owned(),
            Some(pool) => pool.text("/properties/allocationState").to_ascii_lowercase(),
        },
        vm_size: pool.map(|pool| pool.text("/properties/vmSize").to_owned()),
        vms: pool.map_or(0, Found::pool_vms),
    });
    Ok(Status { servers, pools: pools.collect() })
}

/// The ids of the scope's Batch pools that do not exist.
pub fn missing_pools(blueprint: &Blueprint, scope: &Scope) -> Result<Vec<String>> {
    let (arm, subscription) = blueprint.connect()?;
    let inventory = Inventory::take(blueprint, &arm, subscription, &[Kind::BatchAccount])?;
    let missing = scope.sources.iter().filter(|source| inventory.get(&blueprint.pool(source)).is_none());
    Ok(missing.map(|source| source.pool_id.clone()).collect())
}

/// What is configured, then what only exists, each once and with what Azure has of it.
fn pair<'a>(
    configured: impl Iterator<Item = Id>,
    found: impl Iterator<Item = &'a Found>,
) -> Vec<(Id, Option<&'a Found>)> {
    let found: Vec<_> = found.collect();
    let mut pairs: Vec<(Id, _)> = Vec::new();
    for id in configured.chain(found.iter().map(|it| it.id.clone())) {
        if pairs.iter().all(|(listed, _)| *listed != id) {
            let existing = found.iter().copied().find(|it| it.id == id);
            pairs.push((id, existing));
        }
    }
    pairs
}

//! The servers' addresses and identities, as Azure has them.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::blueprint::Blueprint;
use super::inventory::{Found, Inventory};
use super::power;
use super::resource::{Id, Kind};
use crate::servers::{Machine, Machines};
use azbatch_azure::Arm;
use azbatch_core::config::Config;
use azbatch_core::config::deploy::Role;

pub(super) const KINDS: [Kind; 6] =
    [Kind::Vm, Kind::Interface, Kind::PublicAddress, Kind::SecurityGroup, Kind::Identity, Kind::Vault];

/// The configured servers that exist.
pub fn existing_machines(config: &Config) -> Result<Machines> {
    find(config, &KINDS)
}

/// The same, and which Batch pools are the site's own.
pub(super) fn existing_machines_and_pools(config: &Config) -> Result<Machines> {
    find(config, &[&KINDS[..], &[Kind::BatchAccount]].concat())
}

fn find(config: &Config, kinds: &[Kind]) -> Result<Machines> {
    let blueprint = Blueprint::new(config)?;
    let (arm, subscription) = blueprint.connect()?;
    machines(&blueprint, &arm, subscription, &Inventory::take(&blueprint, &arm, subscription, kinds)?)
}

pub(super) fn machines(
    blueprint: &Blueprint,
    arm: &Arm,
    subscription: &str,
    inventory: &Inventory,
) -> Result<Machines> {
    let in_role = |role| {
        let vms = configured_vms(blueprint, inventory, role).into_iter();
        vms.map(|vm| machine(blueprint, inventory, vm)).collect::<Result<Vec<_>>>()
    };
    let property = |id: Id, name: &str| {
        inventory.get(&id).map_or("", |found| found.text(&format!("/properties/{name}"))).to_owned()
    };
    let gateway = gateway(blueprint, arm, subscription, inventory)?;
    Ok(Machines {
        file_server: in_role(Role::FileServer)?.pop(),
        controllers: in_role(Role::Controller)?,
        logins: in_role(Role::Login)?,
        gateway: gateway.map(|vm| machine(blueprint, inventory, vm)).transpose()?,
        sites_pools: (blueprint.config.sources())
            .filter(|source| inventory.get(&blueprint.pool(source)).is_some_and(|pool| !pool.ours))
            .map(|source| source.name.clone())
            .collect(),
        vault_url: property(blueprint.vault(), "vaultUri").trim_end_matches('/').to_owned(),
        controller_client_id: property(blueprint.identity(Some(Role::Controller)), "clientId"),
        login_client_id: property(blueprint.identity(Some(Role::Login)), "clientId"),
        node_client_id: property(blueprint.identity(None), "clientId"),
    })
}

/// Our VMs in a role that the config still asks for.
pub(super) fn configured_vms<'a>(
    blueprint: &Blueprint,
    inventory: &'a Inventory,
    role: Role,
) -> Vec<&'a Found> {
    let hosts = blueprint.deploy.hosts(&blueprint.config.cluster, role).into_iter();
    hosts
        .filter_map(|host| inventory.get(&blueprint.named(Kind::Vm, &host.name)))
        .filter(|vm| vm.ours)
        .collect()
}

/// The first running server that SSH can reach from outside. It is an error if all such servers are off.
pub(super) fn gateway<'a>(
    blueprint: &Blueprint,
    arm: &Arm,
    subscription: &str,
    inventory: &'a Inventory,
) -> Result<Option<&'a Found>> {
    if blueprint.deploy.ssh.jump_host.is_some() {
        return Ok(None);
    }
    let vms = Role::ALL.into_iter().flat_map(|role| configured_vms(blueprint, inventory, role));
    let mut off = None;
    for vm in vms.filter(|vm| !vm.has_failed() && ssh_address(blueprint, inventory, vm).is_some()) {
        if !power::is_off(&power::state(arm, subscription, &vm.id)?) {
            return Ok(Some(vm));
        }
        off = off.or(Some(vm));
    }
    match off {
        Some(vm) => {
            bail!("SSH goes through {}, which is stopped; run `slurm-azbatch cluster start` first", vm.id)
        }
        None => Ok(None),
    }
}

/// The VM's public address, unless its security group keeps SSH out. Azure's rules count, not the config's.
fn ssh_address(blueprint: &Blueprint, inventory: &Inventory, vm: &Found) -> Option<IpAddr> {
    let admits_ssh = |rule: &Value| {
        rule["properties"]["access"] == "Allow" && rule["properties"]["destinationPortRange"] == "22"
    };
    let guard = inventory.get(&blueprint.security_group(vm.server()));
    let rules = guard.and_then(|guard| guard.json["properties"]["securityRules"].as_array());
    of_vm(inventory, vm).1.filter(|_| rules.is_none_or(|rules| rules.iter().any(admits_ssh)))
}

fn machine(blueprint: &Blueprint, inventory: &Inventory, vm: &Found) -> Result<Machine> {
    let (private_ip, public_ip) = (of_vm(inventory, vm).0, ssh_address(blueprint, inventory, vm));
    let private_ip =
        private_ip.with_context(|| format!("{} has no address; run `cluster create` again", vm.id))?;
    Ok(Machine {
        name: vm.id.name.clone(),
        id: vm.text("/properties/vmId").to_owned(),
        private_ip,
        public_ip,
    })
}

/// A VM's private and public address. Its interface and its public address have the VM's name.
pub(super) fn of_vm(inventory: &Inventory, vm: &Found) -> (Option<IpAddr>, Option<IpAddr>) {
    let its = |kind| inventory.get(&Id { kind, ..vm.id.clone() });
    let setting = |name| {
        its(Kind::Interface)
            .map_or("", |it| it.text(&format!("/properties/ipConfigurations/0/properties/{name}")))
    };
    let public = its(Kind::PublicAddress).filter(|_| !setting("publicIPAddress/id").is_empty());
    (
        setting("privateIPAddress").parse().ok(),
        public.and_then(|it| it.text("/properties/ipAddress").parse().ok()),
    )
}

//! The servers' addresses and identities, as Azure has them.

use std::net::IpAddr;

use anyhow::{Context, Result};

use super::blueprint::Blueprint;
use super::inventory::{Found, Inventory};
use super::resource::{Id, Kind};
use crate::servers::{Machine, Machines};
use azbatch_core::config::Config;
use azbatch_core::config::deploy::Role;

pub(super) const KINDS: [Kind; 5] =
    [Kind::Vm, Kind::Interface, Kind::PublicAddress, Kind::Identity, Kind::Vault];

/// The configured servers that exist.
pub fn existing_machines(config: &Config) -> Result<Machines> {
    let blueprint = Blueprint::new(config)?;
    let (arm, subscription) = blueprint.connect()?;
    machines(&blueprint, &Inventory::take(&blueprint, &arm, subscription, &KINDS)?)
}

pub(super) fn machines(blueprint: &Blueprint, inventory: &Inventory) -> Result<Machines> {
    let in_role = |role| {
        let hosts = blueprint.deploy.hosts(&blueprint.config.cluster, role).into_iter();
        let vms = hosts.filter_map(|host| inventory.get(&blueprint.named(Kind::Vm, &host.name)));
        vms.filter(|vm| vm.ours).map(|vm| machine(inventory, vm)).collect::<Result<Vec<_>>>()
    };
    let property = |id: Id, name: &str| {
        inventory.get(&id).map_or("", |found| found.text(&format!("/properties/{name}"))).to_owned()
    };
    Ok(Machines {
        file_server: in_role(Role::FileServer)?.pop(),
        controllers: in_role(Role::Controller)?,
        logins: in_role(Role::Login)?,
        vault_url: property(blueprint.vault(), "vaultUri").trim_end_matches('/').to_owned(),
        controller_client_id: property(blueprint.identity(Some(Role::Controller)), "clientId"),
        login_client_id: property(blueprint.identity(Some(Role::Login)), "clientId"),
        node_client_id: property(blueprint.identity(None), "clientId"),
    })
}

fn machine(inventory: &Inventory, vm: &Found) -> Result<Machine> {
    let (private_ip, public_ip) = of_vm(inventory, vm);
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

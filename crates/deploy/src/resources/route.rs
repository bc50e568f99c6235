//! Refuses a `create` after which SSH could not reach a server. Nothing here does I/O.

use ipnet::Ipv4Net;

use super::addresses;
use super::blueprint::Blueprint;
use super::inventory::Inventory;
use super::resource::Scope;
use azbatch_core::config::deploy::{Deploy, Origin, Role};
use azbatch_core::model::BadInput;

pub(super) fn check(blueprint: &Blueprint, scope: &Scope, inventory: &Inventory) -> Result<(), BadInput> {
    let deploy = blueprint.deploy;
    let existing = |role| addresses::configured_vms(blueprint, inventory, role);
    let will_exist =
        |role| if scope.has(role) { deploy.servers(role).count > 0 } else { !existing(role).is_empty() };
    // Every `create` resets all the security groups, but only the addresses of its own scope.
    let will_be_public = |role| match scope.has(role) {
        true => deploy.is_public(role),
        false => existing(role).iter().any(|vm| addresses::of_vm(inventory, vm).1.is_some()),
    };
    let has_gateway = Role::ALL.into_iter().any(|role| will_be_public(role) && is_open(deploy, role));
    // The security groups admit whatever is in the cluster's subnets.
    let jump_host_may_be_inside = deploy.ssh.jump_host.is_some()
        && deploy
            .network
            .subnets()
            .iter()
            .any(|(role, _)| inventory.get(&blueprint.subnet(*role)).is_some_and(|it| !it.ours));
    if has_gateway || jump_host_may_be_inside {
        return Ok(());
    }
    match Role::ALL.into_iter().find(|&role| will_exist(role) && !is_reached_privately(deploy, role)) {
        Some(role) => {
            let message = format!("SSH would have no way to deploy.{}; {}", role.table(), fix(deploy, role));
            Err(blueprint.mistake(&["ssh"], message))
        }
        None => Ok(()),
    }
}

fn is_open(deploy: &Deploy, role: Role) -> bool {
    deploy.ssh_from(role).is_some_and(|origins| !origins.is_empty())
}

/// Whether the site says that it has its own way into the network, and the server admits that way.
fn is_reached_privately(deploy: &Deploy, role: Role) -> bool {
    if deploy.ssh.jump_host.is_some() {
        return is_open(deploy, role);
    }
    let is_all_private = !Role::ALL.into_iter().any(|role| deploy.is_public(role));
    let admits_a_vpn = |origin: &Origin| match origin {
        Origin::Anywhere => is_all_private,
        Origin::Range(range) => is_private(range),
    };
    deploy.servers(role).public_ip == Some(false) && deploy.ssh_from(role).iter().flatten().any(admits_a_vpn)
}

fn is_private(range: &Ipv4Net) -> bool {
    let shared_space = Ipv4Net::new_assert([100, 64, 0, 0].into(), 10);
    range.network().is_private() || shared_space.contains(range)
}

fn fix(deploy: &Deploy, cut_off: Role) -> String {
    let public = || Role::ALL.into_iter().filter(|&role| deploy.is_public(role));
    if let Some(gateway) = public().find(|&role| is_open(deploy, role)) {
        let other_way = (gateway != cut_off)
            .then(|| format!(", or set {}.public_ip = true and include that server", cut_off.table()));
        format!(
            "it goes through deploy.{}, so leave out --only{}",
            gateway.table(),
            other_way.unwrap_or_default()
        )
    } else if deploy.ssh.jump_host.is_some() {
        "list the jump host's private address in ssh.allow_from".to_owned()
    } else if let Some(closed) = public().next() {
        format!("list your own address in ssh.allow_from, or in {}.ssh_from", closed.table())
    } else {
        "set public_ip = true on a server, or ssh.jump_host; on a VPN, set public_ip = false on every kind \
         of server, and list the VPN's range in ssh.allow_from"
            .to_owned()
    }
}

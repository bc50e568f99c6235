//! What this VM knows about itself without asking Slurm.

use std::fs;
use std::net::IpAddr;

use anyhow::{Context, Result};

use super::controller::Controller;
use super::naming::{self, Claim, ListedNode};

/// This file outlives a reboot, so slurmd registers again and Slurm requeues the jobs that were killed.
pub(super) const NAME_FILE: &str = "/var/lib/azbatch-node/name";

/// The name under which this VM last started slurmd.
pub(super) fn held_name() -> Option<String> {
    fs::read_to_string(NAME_FILE).ok().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty())
}

pub(super) fn own_addresses() -> Result<Vec<IpAddr>> {
    let interfaces = nix::ifaddrs::getifaddrs().context("cannot list this VM's addresses")?;
    Ok(interfaces.filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip().into())).collect())
}

/// This VM's node, once that has registered. A drain before then would requeue its job, which can instead wait for
/// another VM under the same name.
pub(super) fn registered_node(controller: &Controller) -> Result<Option<ListedNode>> {
    let Some(name) = held_name() else { return Ok(None) };
    let addresses = own_addresses()?;
    Ok(controller
        .node(&name)?
        .filter(|node| naming::claim(node, &addresses, Some(&name)) == Some(Claim::Restart)))
}

//! What this VM knows about itself without asking Slurm.

use std::fs;
use std::net::IpAddr;

use anyhow::{Context, Result};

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

//! Whether the config sends VMs to the address at which Slurm has each controller.

use std::collections::BTreeMap;
use std::net::IpAddr;

use azbatch_core::config::Config;

pub(crate) struct Mismatch {
    /// In the form "cause; fix".
    pub text: String,
    /// False where the address may be another interface of another machine, or a translated one.
    pub is_certain: bool,
}

/// The controllers in what `scontrol show config` prints.
pub(crate) fn running_controllers(settings: &BTreeMap<String, String>) -> Vec<String> {
    settings.iter().filter(|(key, _)| key.starts_with("SlurmctldHost")).map(|(_, it)| it.clone()).collect()
}

/// `in_slurm` has the controllers as SlurmctldHost spells them.
pub(crate) fn mismatches(config: &Config, in_slurm: &[String]) -> Vec<Mismatch> {
    let here = azbatch_sys::place::look(config);
    let short = |name: &str| name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let compare = |(name, ours): (&str, &str)| {
        let mut hosts = in_slurm.iter().filter_map(|it| it.trim_end_matches(')').split_once('('));
        let (_, theirs) = hosts.find(|(other, _)| short(other) == short(name))?;
        let (ours, theirs): (IpAddr, IpAddr) = (ours.parse().ok()?, theirs.parse().ok()?);
        if ours == theirs || ours.is_loopback() || here.addresses.contains(&ours) {
            return None;
        }
        let is_here = short(name) == short(&here.host_name) || here.addresses.contains(&theirs);
        let is_private = match ours {
            IpAddr::V4(address) => address.is_private(),
            IpAddr::V6(address) => address.is_unique_local(),
        };
        Some(Mismatch {
            text: format!(
                "[slurm] `controllers` sends VMs to {name} at {ours}, which is no address of this machine, and \
                 SlurmctldHost has {theirs}; correct it in {}, or give a host name for an address that is translated",
                config.path.display()
            ),
            is_certain: is_here && is_private,
        })
    };
    config.slurm.hosts().filter_map(compare).collect()
}

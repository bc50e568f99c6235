//! Where a program runs. Unlike anything on a disk, this differs between a machine and its copy.

use core::net::IpAddr;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct Place {
    pub host_name: String,
    /// The machine's own, the main one first. Loopback and link-local ones are left out.
    pub addresses: Vec<IpAddr>,
    /// What the name of each controller that is given without an IP address stands for here.
    pub resolved: BTreeMap<String, Vec<IpAddr>>,
}

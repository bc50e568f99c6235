//! `[deploy]`: the Azure resources and machines that `cluster create` makes.

mod check;
mod defaults;
mod network;
mod role;
mod servers;
mod syntax;
#[cfg(test)]
mod tests;

use core::net::Ipv4Addr;
use std::collections::BTreeMap;
use std::path::PathBuf;

use ipnet::Ipv4Net;
use serde::Deserialize;

pub use self::network::{InboundRule, Network, Origin, without_overlaps};
pub use self::role::Role;
pub use self::servers::{FileServer, Filesystem, Servers};
pub use self::syntax::{Image, export_option_problem, lets_root_in, public_key_problem};
use crate::digest::sha256_hex;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deploy {
    /// Only `cluster plan` does without it.
    pub subscription: Option<String>,
    pub resource_group: String,
    pub location: String,
    /// The availability zone of the servers and their disks.
    pub zone: Option<u8>,
    /// Our own .deb or .rpm.
    #[serde(default)]
    pub packages: Vec<PathBuf>,
    /// Without it, each machine's size chooses its image.
    pub image: Option<Image>,
    /// Batch's agent for `image`. Known for the usual images.
    pub node_agent: Option<String>,
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    #[serde(default)]
    pub ssh: Ssh,
    #[serde(default)]
    pub network: Network,
    #[serde(default)]
    pub file_server: FileServer,
    #[serde(default)]
    pub controllers: Servers,
    #[serde(default)]
    pub logins: Servers,
    /// By the name of a `[pools.*]` table.
    #[serde(default)]
    pub pools: BTreeMap<String, PoolSettings>,
    #[serde(default)]
    pub users: Vec<User>,
    #[serde(default)]
    pub scripts: Scripts,
}

/// The administrator's way into the servers.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ssh {
    pub user: String,
    /// The key itself. Without it, `public_key_file` or the file beside `private_key` is read.
    pub public_key: Option<String>,
    pub public_key_file: Option<PathBuf>,
    pub private_key: Option<PathBuf>,
    pub jump_host: Option<String>,
    pub allow_from: Option<Vec<Origin>>,
}

impl Default for Ssh {
    fn default() -> Ssh {
        Ssh {
            user: "azadmin".into(),
            public_key: None,
            public_key_file: None,
            private_key: None,
            jump_host: None,
            allow_from: None,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PoolSettings {
    pub image: Option<Image>,
    pub node_agent: Option<String>,
    pub accelerated_networking: bool,
    pub os_disk_gb: Option<u32>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    pub name: String,
    pub uid: u32,
    gid: Option<u32>,
    #[serde(default)]
    pub ssh_keys: Vec<String>,
}

impl User {
    pub fn gid(&self) -> u32 {
        self.gid.unwrap_or(self.uid)
    }
}

/// The site's own scripts, run as root.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scripts {
    pub file_server: Option<PathBuf>,
    pub controller: Option<PathBuf>,
    pub login: Option<PathBuf>,
    pub node: Option<PathBuf>,
}

/// One VM that is not in a pool.
#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub address: Ipv4Addr,
}

impl Deploy {
    pub fn servers(&self, role: Role) -> Servers {
        match role {
            Role::FileServer => self.file_server.server(),
            Role::Controller => self.controllers.clone(),
            Role::Login => self.logins.clone(),
        }
    }

    /// The servers that users log in to.
    pub fn users_role(&self) -> Role {
        if self.logins.count > 0 { Role::Login } else { Role::Controller }
    }

    /// Whether there are servers in this role that get a public address.
    pub fn is_public(&self, role: Role) -> bool {
        let servers = self.servers(role);
        servers.count > 0 && servers.public_ip.unwrap_or(role == self.users_role())
    }

    /// Who may reach these servers' port 22 from outside the cluster, if the config says.
    pub fn ssh_from(&self, role: Role) -> Option<Vec<Origin>> {
        self.servers(role).ssh_from.or_else(|| self.ssh.allow_from.clone())
    }

    pub fn hosts(&self, cluster: &str, role: Role) -> Vec<Host> {
        let prefix = format!("{}-{}", host_prefix(cluster), role.word());
        let host = |index| Host {
            name: if role == Role::FileServer { prefix.clone() } else { format!("{prefix}{index}") },
            address: self.network.subnet(Some(role)).address(index),
        };
        (0..self.servers(role).count).map(host).collect()
    }

    /// The address ranges of the servers and of the compute nodes.
    pub fn subnets(&self) -> [Ipv4Net; 4] {
        self.network.subnets().map(|(_, subnet)| subnet.range)
    }

    /// The image that the config names for a pool's VMs, and Batch's agent if that is named too.
    pub fn named_image(&self, node_set: &str) -> (Option<&Image>, Option<&str>) {
        let own = self.pools.get(node_set);
        let (image, agent) = match own.and_then(|own| own.image.as_ref()) {
            Some(image) => (Some(image), None),
            None => (self.image.as_ref(), self.node_agent.as_deref()),
        };
        (image, own.and_then(|own| own.node_agent.as_deref()).or(agent))
    }

    /// A name that no other cluster in Azure has, of at most 24 lower-case letters and digits.
    /// Batch accounts and vaults are found again by it, so it must never change.
    pub fn unique_name(&self, cluster: &str, purpose: &str) -> String {
        let letters = cluster.chars().filter(char::is_ascii_alphanumeric).take(12).collect::<String>();
        format!("az{}{}", letters.to_ascii_lowercase(), &self.digest(cluster, purpose)[..10])
    }

    /// 64 hexadecimal digits that depend only on which cluster this is, and on `purpose`.
    pub fn digest(&self, cluster: &str, purpose: &str) -> String {
        let subscription = self.subscription.as_deref().unwrap_or_default();
        let seed = format!("{subscription}/{}/{cluster}/{purpose}", self.resource_group).to_lowercase();
        sha256_hex(seed.as_bytes())
    }
}

/// The cluster's name as the start of a host's or a resource's name.
pub fn host_prefix(cluster: &str) -> String {
    cluster.replace('_', "-")
}

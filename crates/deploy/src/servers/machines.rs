//! The cluster's servers: where Azure has put them, and the parts of the config that describe them.

use std::net::IpAddr;

use anyhow::{Context, Result};

use azbatch_core::config::Config;
use azbatch_core::config::deploy::{Deploy, Role};
use azbatch_core::model::{Account, BadInput};

#[derive(Clone, Debug, Default)]
pub struct Machines {
    pub file_server: Option<Machine>,
    /// The primary first.
    pub controllers: Vec<Machine>,
    pub logins: Vec<Machine>,
    /// The server through which those without a public address are reached.
    pub gateway: Option<Machine>,
    /// The names of the sources whose Batch pools the site has made itself.
    pub sites_pools: Vec<String>,
    pub vault_url: String,
    pub controller_client_id: String,
    pub login_client_id: String,
    pub node_client_id: String,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    /// Azure's `vmId`, which a new VM of the same name does not share.
    pub id: String,
    pub private_ip: IpAddr,
    /// Only one at which SSH is let in.
    pub public_ip: Option<IpAddr>,
}

impl Machines {
    /// Stand-in values, with which the config can be checked before any machine exists.
    pub(super) fn not_yet_made() -> Self {
        let client_id = || "00000000-0000-0000-0000-000000000000".to_owned();
        Self {
            vault_url: "https://vault.invalid".into(),
            controller_client_id: client_id(),
            login_client_id: client_id(),
            node_client_id: client_id(),
            ..Self::default()
        }
    }

    /// Whether SSH has a way to the servers without a public address. A site on a VPN says that they have none.
    pub fn can_be_reached(&self, deploy: &Deploy) -> bool {
        self.gateway.is_some()
            || deploy.ssh.jump_host.is_some()
            || Role::ALL.into_iter().any(|role| deploy.servers(role).public_ip == Some(false))
    }

    pub(super) fn in_role(&self, role: Role) -> &[Machine] {
        match role {
            Role::FileServer => self.file_server.as_slice(),
            Role::Controller => &self.controllers,
            Role::Login => &self.logins,
        }
    }
}

pub(super) fn deploy_of(config: &Config) -> Result<&Deploy> {
    let missing =
        || BadInput(format!("{} has no [deploy] table to describe the machines", config.path.display()));
    Ok(config.deploy.as_ref().ok_or_else(missing)?)
}

/// The account whose addresses and CA also serve for Key Vault.
pub(super) fn main_account(config: &Config) -> Result<&Account> {
    config.accounts.values().next().context("the config has no Batch account")
}

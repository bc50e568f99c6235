//! Writes each machine's order from the config.

use std::path::PathBuf;

use anyhow::Result;

use super::machines::{Machines, deploy_of, main_account};
use super::order::{Controller, FileServer, Login, Member, Order, Role, SlurmFiles, VaultAccess};
use super::{controller_config, layout};
use azbatch_azure::DEFAULT_METADATA_URL;
use azbatch_core::config::Config;
use azbatch_core::config::deploy::{self, Deploy};
use azbatch_core::model::BadInput;
use azbatch_node::host::metadata;
use azbatch_node::host::mounts::Mount;
use azbatch_sys::fs::read_text;

const TEXT_LIMIT: u64 = 4 << 20;

/// The files that the config names are read by [`OrderWriter::new`], before any machine is touched.
pub struct OrderWriter<'a> {
    config: &'a Config,
    deploy: &'a Deploy,
    machines: &'a Machines,
    /// Without the client id, which depends on the role.
    vault: VaultAccess,
    file_server_script: Option<String>,
    controller_script: Option<String>,
    login_script: Option<String>,
    node_script: Option<String>,
}

impl<'a> OrderWriter<'a> {
    pub fn new(config: &'a Config, machines: &'a Machines) -> Result<Self> {
        let (deploy, account) = (deploy_of(config)?, main_account(config)?);
        let metadata_url = account.metadata_url.as_deref().unwrap_or(DEFAULT_METADATA_URL);
        let no_address = || {
            BadInput(format!(
                "metadata_url {metadata_url} cannot be closed to users; write it with an IP address"
            ))
        };
        Ok(Self {
            config,
            deploy,
            machines,
            vault: VaultAccess {
                url: machines.vault_url.clone(),
                client_id: String::new(),
                metadata_url: metadata_url.to_owned(),
                metadata_address: metadata::address_in(metadata_url).ok_or_else(no_address)?,
                ca: read(&account.ca_file)?,
            },
            file_server_script: read(&deploy.scripts.file_server)?,
            controller_script: read(&deploy.scripts.controller)?,
            login_script: read(&deploy.scripts.login)?,
            node_script: read(&deploy.scripts.node)?,
        })
    }

    pub fn file_server(&self) -> Order {
        let more_users = self.config.agent.options.users.iter().filter_map(|user| user.split(':').next());
        let names = self.deploy.users.iter().map(|user| &*user.name).chain(more_users);
        let users = Some(names.flat_map(|name| [name, "\n"]).collect());
        let for_nodes = [
            (layout::NODE_USERS, &users),
            (layout::NODE_SCRIPT, &self.node_script),
            (layout::NODE_CA, &self.vault.ca),
        ];
        let role = Role::FileServer(FileServer {
            disks: self.deploy.file_server.disks,
            filesystem: self.deploy.file_server.filesystem,
            exports: layout::exports(self.deploy, &self.config.cluster),
            node_admin: Member {
                user: layout::node_admin(self.deploy),
                ssh_keys: self.deploy.ssh.public_key.iter().map(|key| key.trim().to_owned()).collect(),
            },
            for_nodes: for_nodes
                .into_iter()
                .filter_map(|(name, text)| Some((name.into(), text.clone()?)))
                .collect(),
        });
        self.order(role, Vec::new(), &self.file_server_script)
    }

    /// `slurm_files` is `None` for the primary controller, which makes those files itself.
    pub fn controller(&self, slurm_files: Option<&SlurmFiles>) -> Result<Order> {
        let role = Role::Controller(Controller {
            vault: self.vault(&self.machines.controller_client_id),
            // This is not done in `new`, because a file server that is made alone has no vault or identities
            // yet.
            config: controller_config::text(self.config, self.machines)?,
            slurm_files: slurm_files.cloned(),
        });
        let mounts = layout::controller_mounts(self.deploy, &self.config.state_dir);
        Ok(self.order(role, mounts, &self.controller_script))
    }

    pub fn login(&self, slurm_files: &SlurmFiles) -> Order {
        let role = Role::Login(Login {
            vault: self.vault(&self.machines.login_client_id),
            slurm_files: slurm_files.clone(),
        });
        self.order(role, vec![layout::shared_mount(self.deploy)], &self.login_script)
    }

    fn order(&self, role: Role, mounts: Vec<Mount>, script: &Option<String>) -> Order {
        let hosts =
            deploy::Role::ALL.into_iter().flat_map(|role| self.deploy.hosts(&self.config.cluster, role));
        let members = layout::users(self.deploy).zip(&self.deploy.users);
        let kind = match role {
            Role::FileServer(_) => deploy::Role::FileServer,
            Role::Controller(_) => deploy::Role::Controller,
            Role::Login(_) => deploy::Role::Login,
        };
        Order {
            administrator: self.deploy.ssh.user.clone(),
            admits_users: kind == self.deploy.users_role(),
            cluster: self.config.cluster.clone(),
            shared_folder: self.deploy.file_server.mount_point.clone(),
            hosts: hosts.map(|host| format!("{} {}", host.address, host.name)).collect(),
            members: members
                .map(|(user, listed)| Member { user, ssh_keys: listed.ssh_keys.clone() })
                .collect(),
            mounts,
            script: script.clone(),
            role,
        }
    }

    fn vault(&self, client_id: &str) -> VaultAccess {
        VaultAccess { client_id: client_id.to_owned(), ..self.vault.clone() }
    }
}

/// A script that was saved on Windows arrives with the line ends that a shell needs.
fn read(path: &Option<PathBuf>) -> Result<Option<String>> {
    let text = path.as_deref().map(|path| read_text(path, TEXT_LIMIT)).transpose();
    Ok(text.map_err(|error| BadInput(format!("{error:#}; correct its path in the config")))?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::servers::example_config;

    #[test]
    fn users_are_admitted_to_controllers_only_where_there_is_no_login_node() {
        for (settings, expected) in [("", [false, false, true]), ("logins.count = 0", [false, true, false])] {
            let (config, machines) = (example_config(settings), Machines::not_yet_made());
            let orders = OrderWriter::new(&config, &machines).unwrap();
            let all =
                [orders.file_server(), orders.controller(None).unwrap(), orders.login(&SlurmFiles::new())];
            assert_eq!(all.map(|order| order.admits_users), expected);
        }
    }
}

//! What a machine is told to become. It travels as JSON over SSH, and holds no secret.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use azbatch_core::config::deploy::Filesystem;
use azbatch_node::host::mounts::Mount;
use azbatch_node::host::users::User;

/// The files that gen-conf made on the primary controller, by name.
pub type SlurmFiles = BTreeMap<String, String>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub cluster: String,
    pub shared_folder: PathBuf,
    /// Lines for `/etc/hosts`.
    pub hosts: Vec<String>,
    pub administrator: String,
    pub members: Vec<Member>,
    /// Whether anyone but the administrator may log in to this machine.
    pub admits_users: bool,
    pub mounts: Vec<Mount>,
    /// The text of the site's script for this role.
    pub script: Option<String>,
    pub role: Role,
}

/// A person who uses the cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub user: User,
    pub ssh_keys: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Role {
    FileServer(FileServer),
    Controller(Controller),
    Login(Login),
}

impl Role {
    pub fn name(&self) -> &'static str {
        match self {
            Self::FileServer(_) => "file-server",
            Self::Controller(_) => "controller",
            Self::Login(_) => "login",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FileServer {
    pub disks: u32,
    pub filesystem: Filesystem,
    pub exports: String,
    /// The administrator's account on compute nodes.
    pub node_admin: Member,
    /// Files to publish for compute nodes, by name.
    pub for_nodes: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Controller {
    pub vault: VaultAccess,
    /// The text of its `azbatch.toml`.
    pub config: String,
    /// `None` on the primary, which makes them.
    pub slurm_files: Option<SlurmFiles>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Login {
    pub vault: VaultAccess,
    pub slurm_files: SlurmFiles,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VaultAccess {
    pub url: String,
    pub client_id: String,
    pub metadata_url: String,
    pub metadata_address: IpAddr,
    /// The certificates of a private CA.
    pub ca: Option<String>,
}

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

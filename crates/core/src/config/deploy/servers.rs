//! `[deploy.file_server]`, `[deploy.controllers]` and `[deploy.logins]`.

use core::net::{IpAddr, Ipv4Addr};
use std::collections::BTreeMap;
use std::path::PathBuf;

use ipnet::Ipv4Net;
use serde::{Deserialize, Deserializer, de};

use super::network::{InboundRule, Origin, parse_range};
use super::syntax::Image;
use crate::config::values::keyword;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Servers {
    pub count: u32,
    pub vm_size: String,
    pub image: Option<Image>,
    pub os_disk_gb: u32,
    /// Left out, it follows from the role.
    pub public_ip: Option<bool>,
    pub accelerated_networking: bool,
    /// Replaces `ssh.allow_from`.
    pub ssh_from: Option<Vec<Origin>>,
    pub inbound: BTreeMap<String, InboundRule>,
}

impl Default for Servers {
    fn default() -> Servers {
        Servers {
            count: 1,
            vm_size: "Standard_D4s_v5".into(),
            image: None,
            os_disk_gb: 64,
            public_ip: None,
            accelerated_networking: false,
            ssh_from: None,
            inbound: BTreeMap::new(),
        }
    }
}

/// Repeats the keys of [`Servers`], because serde cannot both flatten a table and refuse unknown keys.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FileServer {
    vm_size: String,
    image: Option<Image>,
    os_disk_gb: u32,
    public_ip: Option<bool>,
    accelerated_networking: bool,
    ssh_from: Option<Vec<Origin>>,
    inbound: BTreeMap<String, InboundRule>,

    /// Follows from the subnet.
    #[serde(skip)]
    pub address: IpAddr,
    /// How many, on LUNs from 0 up.
    pub disks: u32,
    /// When given, there are as many disks as names.
    pub disk_names: Vec<String>,
    pub disk_size_gb: u32,
    pub disk_sku: DiskSku,
    pub filesystem: Filesystem,
    pub mount_point: PathBuf,
    pub mount_options: Vec<String>,
    pub export_options: Vec<String>,
    /// Who may mount the share from outside the cluster.
    #[serde(deserialize_with = "clients")]
    pub clients: Vec<Ipv4Net>,
}

impl Default for FileServer {
    fn default() -> FileServer {
        let usual = Servers::default();
        FileServer {
            vm_size: usual.vm_size,
            image: usual.image,
            os_disk_gb: usual.os_disk_gb,
            public_ip: usual.public_ip,
            accelerated_networking: usual.accelerated_networking,
            ssh_from: usual.ssh_from,
            inbound: usual.inbound,
            address: Ipv4Addr::UNSPECIFIED.into(),
            disks: 2,
            disk_names: Vec::new(),
            disk_size_gb: 512,
            disk_sku: DiskSku("Premium_LRS"),
            filesystem: Filesystem::Btrfs,
            mount_point: "/shared".into(),
            mount_options: Vec::new(),
            export_options: Vec::new(),
            clients: Vec::new(),
        }
    }
}

impl FileServer {
    pub(super) fn server(&self) -> Servers {
        Servers {
            count: 1,
            vm_size: self.vm_size.clone(),
            image: self.image.clone(),
            os_disk_gb: self.os_disk_gb,
            public_ip: self.public_ip,
            accelerated_networking: self.accelerated_networking,
            ssh_from: self.ssh_from.clone(),
            inbound: self.inbound.clone(),
        }
    }
}

fn clients<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Ipv4Net>, D::Error> {
    let client = |text: &String| match parse_range(text) {
        Ok(range) if range.prefix_len() >= 8 => Ok(range),
        Err(problem) if text != "*" => Err(problem),
        _ => Err(format!("{text:?} would open the share to strangers; name the clients' own ranges")),
    };
    Vec::<String>::deserialize(deserializer)?
        .iter()
        .map(client)
        .collect::<Result<_, _>>()
        .map_err(de::Error::custom)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Filesystem {
    Btrfs,
    Ext4,
    Xfs,
}

impl<'de> Deserialize<'de> for Filesystem {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Filesystem, D::Error> {
        let choices = [("btrfs", Filesystem::Btrfs), ("ext4", Filesystem::Ext4), ("xfs", Filesystem::Xfs)];
        keyword(&String::deserialize(deserializer)?, &choices).map_err(de::Error::custom)
    }
}

/// Holds Azure's spelling.
#[derive(Clone, Copy, Debug)]
pub struct DiskSku(pub &'static str);

impl<'de> Deserialize<'de> for DiskSku {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<DiskSku, D::Error> {
        let names = [
            "Premium_LRS",
            "Premium_ZRS",
            "PremiumV2_LRS",
            "StandardSSD_LRS",
            "StandardSSD_ZRS",
            "Standard_LRS",
        ];
        let choices = names.map(|name| (name, DiskSku(name)));
        keyword(&String::deserialize(deserializer)?, &choices).map_err(de::Error::custom)
    }
}

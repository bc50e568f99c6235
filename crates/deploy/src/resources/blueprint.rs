//! What each of a cluster's resources is called, and how it is marked as ours.
//!
//! Existing clusters are found again by these names and tags, so none of them may change.

use anyhow::Result;
use serde_json::{Map, Value};

use super::resource::{Id, Kind, Resource, verbatim};
use azbatch_azure::Arm;
use azbatch_core::config::deploy::{Deploy, Role, host_prefix};
use azbatch_core::config::{Config, Mistake, Source};
use azbatch_core::model::{Account, BadInput};

/// The tag, or on a pool the metadata item, that names the cluster for which we made a resource.
pub(super) const MADE_FOR: &str = "slurm-azbatch-made-for";
/// The tag that names the table of the server to which a resource belongs.
pub(super) const SERVER: &str = "slurm-azbatch-server";

#[derive(Clone, Copy)]
pub struct Blueprint<'a> {
    pub(super) config: &'a Config,
    pub(super) deploy: &'a Deploy,
}

impl<'a> Blueprint<'a> {
    pub fn new(config: &'a Config) -> Result<Blueprint<'a>, BadInput> {
        let missing = "there is no [deploy] table; add one with subscription, resource_group and location";
        let deploy = config.deploy.as_ref().ok_or_else(|| config.reject(Mistake::at(&[], missing)))?;
        Ok(Blueprint { config, deploy })
    }

    pub(super) fn mistake(&self, key: &[&str], message: impl Into<String>) -> BadInput {
        self.config.reject(Mistake::at(&[&["deploy"], key].concat(), message))
    }

    /// Resource Manager, with the sign-in of the first `[batch.*]` table, and the subscription's id.
    pub(super) fn connect(&self) -> Result<(Arm, &'a str)> {
        let missing =
            || self.mistake(&[], "`subscription` is missing; add the id that `az account show` prints");
        let subscription = self.deploy.subscription.as_deref().ok_or_else(missing)?;
        let account = self.config.accounts.values().next().ok_or_else(missing)?;
        Ok((Arm::patient(account).map_err(|error| BadInput(error.to_string()))?, subscription))
    }

    /// A resource of the cluster's own group, whose name starts with the cluster's.
    pub(super) fn own(&self, kind: Kind, suffix: &str) -> Id {
        self.named(kind, &format!("{}-{suffix}", host_prefix(&self.config.cluster)))
    }

    pub(super) fn named(&self, kind: Kind, name: &str) -> Id {
        Id::new(&self.deploy.resource_group, kind, name)
    }

    pub(super) fn network(&self) -> Id {
        let (settings, own) = (&self.deploy.network, self.own(Kind::Network, "net"));
        let group = settings.resource_group.as_ref().unwrap_or(&own.group);
        Id::new(group, Kind::Network, settings.name.as_ref().unwrap_or(&own.name))
    }

    /// Here and below, a `role` of `None` stands for the compute nodes.
    pub(super) fn subnet(&self, role: Option<Role>) -> Id {
        let own = self.own(Kind::Subnet, word(role)).name;
        self.network().child(Kind::Subnet, self.deploy.network.subnet(role).name.as_ref().unwrap_or(&own))
    }

    pub(super) fn security_group(&self, role: Option<Role>) -> Id {
        self.own(Kind::SecurityGroup, word(role))
    }

    pub(super) fn identity(&self, role: Option<Role>) -> Id {
        self.own(Kind::Identity, word(role))
    }

    /// The region is part of the name: a deleted vault blocks its name everywhere, but only its own region
    /// can recover it.
    pub(super) fn vault(&self) -> Id {
        self.named(Kind::Vault, &self.deploy.unique_name(&self.config.cluster, &self.deploy.location))
    }

    pub(super) fn batch_account(&self, account: &Account) -> Id {
        let group = account.resource_id.as_deref().and_then(|id| id.split('/').nth(4));
        Id::new(group.unwrap_or(&self.deploy.resource_group), Kind::BatchAccount, &account.account_name)
    }

    pub(super) fn batch_accounts(&self) -> Vec<Id> {
        let mut ids = Vec::new();
        for id in self.config.accounts.values().map(|account| self.batch_account(account)) {
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        ids
    }

    /// The resource groups where these kinds may be, the cluster's own first.
    pub(super) fn groups(&self, kinds: &[Kind]) -> Vec<String> {
        let mut groups = vec![self.deploy.resource_group.clone()];
        for id in self.batch_accounts().into_iter().chain([self.network()]) {
            if kinds.contains(&id.kind) && !groups.iter().any(|group| group.eq_ignore_ascii_case(&id.group)) {
                groups.push(id.group);
            }
        }
        groups
    }

    pub(super) fn pool(&self, source: &Source) -> Id {
        self.batch_account(&source.account).child(Kind::Pool, &source.pool_id)
    }

    /// In the order of their LUNs.
    pub(super) fn data_disks(&self) -> Vec<Id> {
        let server = &self.deploy.file_server;
        let disk = |lun: u32| match server.disk_names.get(lun as usize) {
            Some(name) => self.named(Kind::Disk, name),
            None => self.own(Kind::Disk, &format!("data{lun}")),
        };
        (0..server.disks).map(disk).collect()
    }

    pub(super) fn tags(&self, server: Option<Role>) -> Map<String, Value> {
        let ours =
            [Some((MADE_FOR, self.config.cluster.as_str())), server.map(|role| (SERVER, role.table()))];
        let sites = self.deploy.tags.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        sites.chain(ours.into_iter().flatten()).map(|(name, value)| (name.to_owned(), value.into())).collect()
    }

    /// A resource with a location and tags.
    pub(super) fn tagged(&self, id: Id, server: Option<Role>, mut body: Value) -> Resource {
        let tags = self.tags(server).into_iter();
        body["tags"] =
            tags.map(|(name, value)| (name, verbatim(value.as_str().unwrap_or_default()))).collect();
        body["location"] = self.deploy.location.as_str().into();
        Resource::new(id, body)
    }
}

fn word(role: Option<Role>) -> &'static str {
    role.map_or("nodes", Role::word)
}

//! What exists in Azure now, in the places where the cluster's resources belong.

use anyhow::{Context, Result};
use serde_json::Value;

use super::blueprint::{Blueprint, MADE_FOR, SERVER};
use super::resource::{Id, Kind, Part, Resource, Scope, group_path};
use azbatch_azure::Arm;
use azbatch_core::config::deploy::Role;
use azbatch_core::model::OWNER_KEY;
use azbatch_core::plan::ownership::Identity;

/// The kinds that are listed by resource group. Subnets come with their network, and pools with their account.
pub(super) const EVERYTHING: [Kind; 10] = [
    Kind::Vm,
    Kind::Interface,
    Kind::Disk,
    Kind::BatchAccount,
    Kind::Vault,
    Kind::Identity,
    Kind::Network,
    Kind::SecurityGroup,
    Kind::Gateway,
    Kind::PublicAddress,
];

/// A resource as Azure shows it.
#[derive(Clone)]
pub(super) struct Found {
    pub id: Id,
    pub json: Value,
    /// We made it, for this cluster.
    pub ours: bool,
}

impl Found {
    pub fn text(&self, pointer: &str) -> &str {
        self.json.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn has_failed(&self) -> bool {
        self.text("/properties/provisioningState") == "Failed"
    }

    pub fn is_being_deleted(&self) -> bool {
        self.text("/properties/provisioningState") == "Deleting"
    }

    /// The server that it is a part of.
    pub fn server(&self) -> Option<Role> {
        Role::ALL.into_iter().find(|role| self.json["tags"][SERVER] == role.table())
    }

    /// The VMs that a pool has or is getting.
    pub fn pool_vms(&self) -> u64 {
        let properties = &self.json["properties"];
        let count = |priority: &str| {
            let target = properties["scaleSettings"]["fixedScale"][format!("target{priority}Nodes")].as_u64();
            properties[format!("current{priority}Nodes")].as_u64().max(target).unwrap_or(0)
        };
        count("Dedicated").saturating_add(count("LowPriority"))
    }
}

pub(super) struct Inventory {
    pub found: Vec<Found>,
}

impl Inventory {
    /// Asks each kind's own provider, since the list of a whole group can lag by minutes.
    pub fn take(blueprint: &Blueprint, arm: &Arm, subscription: &str, kinds: &[Kind]) -> Result<Inventory> {
        let list = |path: String, kind: Kind| {
            arm.list(&path, kind.api_version()).with_context(|| format!("cannot list {path}"))
        };
        let mut inventory = Inventory { found: Vec::new() };
        for &kind in kinds {
            for group in blueprint.groups(&[kind]) {
                for json in list(
                    format!("{}/providers/{}", group_path(subscription, &group), kind.type_name()),
                    kind,
                )? {
                    let ours = json["tags"][MADE_FOR] == blueprint.config.cluster;
                    // A server's OS disk gets the server's tags, and goes with it.
                    if !(ours && kind == Kind::Disk && json["properties"]["osType"].is_string()) {
                        inventory.found.push(Found { id: Id::new(&group, kind, name(&json)), json, ours });
                    }
                }
            }
        }

        let mut children = Vec::new();
        for account in inventory.of_kind(Kind::BatchAccount) {
            if !account.ours && !blueprint.batch_accounts().contains(&account.id) {
                continue;
            }
            for json in list(format!("{}/pools", account.id.path(subscription)), Kind::Pool)? {
                let ours = is_our_pool(blueprint, &json);
                children.push(Found { id: account.id.child(Kind::Pool, name(&json)), json, ours });
            }
        }
        // A subnet has no tags. Only those that we make have our gateway and one of our security groups.
        let is_ours = |link: &Value| {
            let id = link["id"].as_str().unwrap_or_default();
            inventory.found.iter().any(|it| it.ours && it.id.path(subscription).eq_ignore_ascii_case(id))
        };
        for network in inventory.of_kind(Kind::Network) {
            for json in network.json["properties"]["subnets"].as_array().into_iter().flatten() {
                let ours = ["natGateway", "networkSecurityGroup"]
                    .iter()
                    .all(|key| is_ours(&json["properties"][key]));
                children.push(Found {
                    id: network.id.child(Kind::Subnet, name(json)),
                    json: json.clone(),
                    ours,
                });
            }
        }
        inventory.found.extend(children);
        Ok(inventory)
    }

    pub fn get(&self, id: &Id) -> Option<&Found> {
        self.found.iter().find(|found| found.id == *id)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Found> {
        self.found.iter().filter(move |found| found.id.kind == kind)
    }

    /// Our VMs in a role, including any that the config no longer asks for.
    pub fn servers(&self, role: Role) -> impl Iterator<Item = &Found> {
        self.of_kind(Kind::Vm).filter(move |vm| vm.ours && vm.server() == Some(role))
    }

    /// The pools and the parts of servers that we made, and that are not among the `wanted` any longer.
    pub fn left_over(&self, blueprint: &Blueprint, scope: &Scope, wanted: &[Resource]) -> Vec<&Found> {
        // `wanted` may hold just some of the config's pools.
        let is_configured = |id: &Id| blueprint.config.sources().any(|source| blueprint.pool(source) == *id);
        let is_left_over = |found: &&Found| {
            let in_scope = match found.id.kind {
                Kind::Pool => scope.has(Part::Pools) && !is_configured(&found.id),
                Kind::Vm | Kind::Interface | Kind::PublicAddress => {
                    found.server().is_some_and(|role| scope.has(role))
                }
                _ => false,
            };
            found.ours && in_scope && wanted.iter().all(|resource| resource.id != found.id)
        };
        self.found.iter().filter(is_left_over).collect()
    }

    /// The pools that we made, and those that the config names.
    pub fn pools(&self, blueprint: &Blueprint) -> impl Iterator<Item = &Found> {
        let configured: Vec<_> = blueprint.config.sources().map(|source| blueprint.pool(source)).collect();
        self.of_kind(Kind::Pool).filter(move |pool| pool.ours || configured.contains(&pool.id))
    }
}

/// A pool is not ours if another cluster took it over, or one of our name in another group made it.
fn is_our_pool(blueprint: &Blueprint, pool: &Value) -> bool {
    let item = |name: &str| {
        let is_it = |item: &&Value| item["name"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(name));
        pool["properties"]["metadata"].as_array()?.iter().find(is_it)?["value"].as_str()
    };
    item(MADE_FOR) == Some(&blueprint.config.cluster)
        && item(OWNER_KEY)
            .is_none_or(|owner| Identity::of_deployment(blueprint.config).owns_by_name_too(owner))
        && has_node_identity(blueprint, pool) != Some(false)
}

/// `None` for a pool that has no identity at all.
pub(super) fn has_node_identity(blueprint: &Blueprint, pool: &Value) -> Option<bool> {
    let ours = blueprint.identity(None).path(blueprint.deploy.subscription.as_deref()?);
    let identities = pool["identity"]["userAssignedIdentities"].as_object().filter(|all| !all.is_empty())?;
    Some(identities.keys().any(|id| id.eq_ignore_ascii_case(&ours)))
}

fn name(json: &Value) -> &str {
    json["name"].as_str().unwrap_or_default()
}

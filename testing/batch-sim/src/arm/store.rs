//! The resources that Resource Manager holds, and the rules for making and deleting them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::deployment_state::Deployment;
use super::ids::{kind_of, name_of};
use super::pools;
use super::problem::{Problem, problem};
use crate::world::World;
use crate::world::account::Account;

/// Resource groups and what is in them. Batch pools are in the [`World`] instead.
#[derive(Debug, Default)]
pub struct Resources {
    /// Making or deleting a resource whose id ends like this fails, with this code and message.
    pub failing: BTreeMap<String, (String, String)>,
    /// A deployment stays at a resource whose id ends like this.
    pub held: BTreeSet<String>,
    /// For the public address of that name. Any other gets a loopback address.
    pub public_addresses: BTreeMap<String, Ipv4Addr>,
    /// What a vault gives as its address, if not the listener that it was deployed through.
    pub vault_url: Option<String>,
    /// `PUT id`, `DELETE id`, `start id` or `deallocate id`, for each change so far.
    pub journal: Vec<String>,
    writes: u32,
    /// By id, in lower case.
    items: BTreeMap<String, Value>,
    pub(super) deallocated: BTreeSet<String>,
    /// The location of each, by name. The name stays taken in every location.
    pub(super) deleted_vaults: BTreeMap<String, Value>,
    pub(super) deployments: BTreeMap<String, Deployment>,
    /// The answers that each long operation still has to give. The last is repeated.
    pub(super) operations: Vec<VecDeque<Value>>,
}

/// What a new resource learns from its surroundings.
pub(super) struct Surroundings<'a> {
    pub origin: &'a str,
    pub client_id: &'a str,
}

impl Resources {
    pub fn get(&self, id: &str) -> Option<&Value> {
        self.items.get(&id.to_ascii_lowercase())
    }

    pub fn all(&self) -> impl Iterator<Item = &Value> {
        self.items.values()
    }

    /// Adds a group or a resource as it is, as if someone else had made it.
    pub fn insert(&mut self, id: &str, mut resource: Value) {
        resource["id"] = id.into();
        resource["name"] = name_of(id).into();
        resource["properties"]["provisioningState"] = "Succeeded".into();
        self.items.insert(id.to_ascii_lowercase(), resource);
    }

    /// What is directly below `path`, such as the VMs of a group.
    pub(super) fn below(&self, path: &str) -> impl Iterator<Item = &Value> {
        let path = path.to_ascii_lowercase();
        let items = self
            .items
            .iter()
            .filter(move |(id, _)| id.rsplit_once('/').is_some_and(|(above, _)| above == path));
        items.map(|(_, item)| item)
    }

    /// Refuses a resource that needs what does not exist yet.
    pub(super) fn check_needs(&self, id: &str, resource: &Value) -> Result<(), Problem> {
        let (above, _) = id.rsplit_once("/providers/").unwrap_or_default();
        let parent =
            Some(id.rsplitn(3, '/').last().unwrap_or_default()).filter(|it| it.split('/').count() == 9);
        if let Some(missing) = [above].into_iter().chain(parent).find(|holder| self.get(holder).is_none()) {
            return problem(
                "ParentResourceNotFound",
                format!("The parent resource '{missing}' was not found."),
            );
        }
        match links(resource).into_iter().find(|link| self.get(link).is_none()) {
            Some(link) => problem(
                "InvalidResourceReference",
                format!("Resource {link} referenced by {id} was not found."),
            ),
            None => Ok(()),
        }
    }

    /// Makes the resource, or replaces it whole.
    pub(super) fn put(
        &mut self,
        id: &str,
        mut resource: Value,
        world: &mut World,
        around: &Surroundings,
    ) -> Result<(), Problem> {
        self.journal.push(format!("PUT {id}"));
        self.writes += 1;
        let (key, name, serial) = (id.to_ascii_lowercase(), name_of(id), self.writes);
        let old = self.get(id).map(|old| old["properties"].clone()).unwrap_or_default();
        if let Err(problem) = self.injected_failure(id) {
            // A VM that could not be allocated exists all the same.
            if kind_of(&key) == "virtualmachines" {
                self.insert(id, resource);
                self.items
                    .entry(key)
                    .and_modify(|vm| vm["properties"]["provisioningState"] = "Failed".into());
            }
            return Err(problem);
        }
        let guid = json!(format!("00000000-0000-4000-8000-{serial:012x}"));
        let lasting = |name: &str, new: Value| old.get(name).cloned().unwrap_or(new);
        let properties = &mut resource["properties"];
        match kind_of(&key) {
            "pools" => return pools::put(id, &resource, around.client_id, world),
            "batchaccounts" if pools::account(&key, world).is_none() => {
                let parts: Vec<_> = id.split('/').collect();
                let place = |index: usize| parts[index].to_owned();
                world.add_account(Account {
                    subscription: place(2),
                    resource_group: place(4),
                    ..Account::new(name)
                });
            }
            "virtualmachines" if !old.is_null() && old["osProfile"] != properties["osProfile"] => {
                return problem("PropertyChangeNotAllowed", "Changing property 'osProfile' is not allowed.");
            }
            "virtualmachines" => {
                properties["vmId"] = lasting("vmId", guid);
                let disk = json!({"tags": resource["tags"], "properties": {"osType": "Linux"}});
                self.insert(&os_disk_of(id), disk);
            }
            "userassignedidentities" => {
                properties["principalId"] = lasting("principalId", guid);
                properties["clientId"] = around.client_id.into();
            }
            "roleassignments" if !old.is_null() && old["principalId"] != properties["principalId"] => {
                return problem(
                    "RoleAssignmentUpdateNotPermitted",
                    "The principal ID is not allowed to be updated.",
                );
            }
            "publicipaddresses" => {
                let loopback = Ipv4Addr::from(u32::from(Ipv4Addr::new(127, 200, 0, 0)) + serial);
                properties["ipAddress"] =
                    lasting("ipAddress", json!(self.public_addresses.get(name).unwrap_or(&loopback)));
            }
            "vaults" if self.deleted_vaults.contains_key(name) != (properties["createMode"] == "recover") => {
                return problem(
                    "ConflictError",
                    "A deleted vault of this name must be recovered, and no other can be.",
                );
            }
            "vaults" => {
                self.deleted_vaults.remove(name);
                properties["vaultUri"] =
                    format!("{}/", self.vault_url.as_deref().unwrap_or(around.origin)).into();
            }
            _ => {}
        }
        self.insert(id, resource);
        Ok(())
    }

    /// Deletes a resource with everything below it, unless something else uses any of that.
    pub(super) fn delete(&mut self, id: &str, world: &mut World) -> Result<(), Problem> {
        let key = id.to_ascii_lowercase();
        self.injected_failure(id)?;
        let goes = |other: &str| (other.to_ascii_lowercase() + "/").starts_with(&format!("{key}/"));
        let pools = pools::all(world);
        for user in self.items.values().chain(&pools) {
            let user_id = user["id"].as_str().unwrap_or_default();
            if !goes(user_id) && links(&user["properties"]).into_iter().any(goes) {
                return problem(
                    "ResourceInUse",
                    format!("{id} is in use by {user_id} and cannot be deleted."),
                );
            }
        }
        pools::delete(world, goes);
        let doomed = self.get(id).cloned().unwrap_or_default();
        if kind_of(&key) == "vaults" {
            self.deleted_vaults.insert(name_of(id).to_owned(), doomed["location"].clone());
        }
        if doomed["properties"]["storageProfile"]["osDisk"]["deleteOption"] == "Delete" {
            self.items.remove(&os_disk_of(id).to_ascii_lowercase());
        }
        self.items.retain(|other, _| !goes(other));
        self.deployments.retain(|other, _| !goes(other));
        self.deallocated.remove(&key);
        self.journal.push(format!("DELETE {id}"));
        Ok(())
    }

    fn injected_failure(&self, id: &str) -> Result<(), Problem> {
        self.failing
            .iter()
            .find(|(end, _)| id.ends_with(*end))
            .map_or(Ok(()), |(_, problem)| Err(problem.clone()))
    }
}

/// Azure makes it with the VM, and gives it the VM's tags.
fn os_disk_of(vm: &str) -> String {
    format!("{}/disks/{}_OsDisk_1", vm.rsplitn(3, '/').last().unwrap_or_default(), name_of(vm))
}

/// The ids of resources that occur anywhere in `value`.
fn links(value: &Value) -> Vec<&str> {
    let mut found = match value {
        Value::String(text) => vec![text.as_str()],
        Value::Array(items) => items.iter().flat_map(links).collect(),
        Value::Object(map) => map.keys().map(String::as_str).chain(map.values().flat_map(links)).collect(),
        _ => Vec::new(),
    };
    found.retain(|text| text.starts_with("/subscriptions/") && text.contains("/resourceGroups/"));
    found
}

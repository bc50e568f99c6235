//! Decides what `cluster destroy` deletes, and what it must say first. Nothing here does I/O.

use anyhow::Result;

use super::blueprint::Blueprint;
use super::inventory::{Found, Inventory};
use super::resource::{Id, Kind, Part, Scope};
use super::{addresses, template};
use azbatch_core::config::deploy::Role;

/// The options of `cluster destroy`.
#[derive(Clone, Copy)]
pub struct Wishes {
    pub delete_data_disks: bool,
    /// Go ahead although pools that stay have VMs.
    pub force: bool,
    pub save_database: bool,
}

#[derive(Default)]
pub(super) struct Teardown {
    /// In the order of deletion.
    pub to_delete: Vec<Id>,
    /// What we made and still keep, and why.
    pub kept: Vec<String>,
    /// The accounting database, or its way to the data disks, is about to go, while the disks stay.
    pub saves_database: bool,
    /// What is lost for good, or stops working.
    pub warnings: Vec<String>,
}

pub(super) fn teardown(
    blueprint: &Blueprint,
    scope: &Scope,
    wishes: Wishes,
    inventory: &Inventory,
) -> Teardown {
    let whole = scope.only.is_empty();
    let in_scope = |found: &&Found| match (found.id.kind, found.server()) {
        (Kind::Pool, _) => scope.has(Part::Pools),
        (_, Some(role)) => scope.has(role),
        (_, None) => whole,
    };
    let mut teardown = Teardown::default();
    for found in inventory.found.iter().filter(|found| found.ours).filter(in_scope) {
        // Deleting an account or a network would take what others have put in it.
        let foreign = inventory.found.iter().find(|other| !other.ours && other.id.is_child_of(&found.id));
        if let Some(foreign) = foreign {
            teardown.kept.push(format!(
                "{}, since it holds {}, which was not made for this cluster",
                found.id, foreign.id
            ));
        } else if found.id.kind == Kind::Disk && !wishes.delete_data_disks {
            teardown
                .kept
                .push(format!("{}, which goes on costing money; --delete-data-disks deletes it", found.id));
        } else {
            teardown.to_delete.push(found.id.clone());
        }
    }
    if whole {
        // Role assignments have no tags, and outlive their identity on an account that stays.
        let exists = |id: &Id| inventory.get(id).is_some();
        let grants =
            template::grants(blueprint).into_iter().filter(|grant| grant.depends_on.iter().all(exists));
        teardown.to_delete.extend(grants.map(|grant| grant.id));
    }
    let goes = |found: &Found| teardown.to_delete.contains(&found.id);
    let is_last_chance = primary(blueprint, inventory)
        .is_some_and(|primary| goes(primary) || inventory.servers(Role::FileServer).any(goes));
    teardown.saves_database =
        wishes.save_database && is_last_chance && !inventory.of_kind(Kind::Disk).any(goes);
    teardown.finish(blueprint, inventory)
}

pub(super) fn of_left_overs(blueprint: &Blueprint, scope: &Scope, inventory: &Inventory) -> Result<Teardown> {
    let left_over = inventory.left_over(blueprint, scope, &template::resources(blueprint, scope)?);
    let to_delete = left_over.into_iter().map(|found| found.id.clone()).collect();
    Ok(Teardown { to_delete, ..Teardown::default() }.finish(blueprint, inventory))
}

impl Teardown {
    fn finish(mut self, blueprint: &Blueprint, inventory: &Inventory) -> Teardown {
        self.to_delete.sort_by_key(|id| id.kind);
        self.warnings = warnings(blueprint, &self, inventory);
        self
    }
}

/// The controller that has the accounting database.
pub(super) fn primary<'a>(blueprint: &Blueprint, inventory: &'a Inventory) -> Option<&'a Found> {
    let controllers = blueprint.deploy.hosts(&blueprint.config.cluster, Role::Controller);
    inventory.get(&blueprint.named(Kind::Vm, &controllers.first()?.name)).filter(|vm| vm.ours)
}

fn warnings(blueprint: &Blueprint, teardown: &Teardown, inventory: &Inventory) -> Vec<String> {
    let to_delete = &teardown.to_delete;
    let goes = |found: &Found| to_delete.contains(&found.id);
    let busy = inventory.of_kind(Kind::Pool).filter(|pool| goes(pool) && pool.pool_vms() > 0);
    let mut warnings: Vec<_> = busy
        .map(|pool| format!("{} has {} VMs; any job on them is killed", pool.id, pool.pool_vms()))
        .collect();
    let disks_go = to_delete.iter().any(|id| id.kind == Kind::Disk);
    if primary(blueprint, inventory).is_some_and(goes) {
        if disks_go {
            warnings
                .push("the accounting database goes too, with all job history, accounts and limits".into());
        } else if !teardown.saves_database {
            warnings.push(
                "the accounting database goes unsaved, and only its earlier dumps remain, if any".into(),
            );
        }
    } else if inventory.servers(Role::FileServer).any(goes)
        && inventory.servers(Role::Controller).next().is_some()
    {
        warnings.push("the controllers and login nodes hang until the file server is made again".into());
    }
    let is_public = |vm: &&Found| addresses::of_vm(inventory, vm).1.is_some();
    let (going, staying): (Vec<_>, Vec<_>) = inventory.of_kind(Kind::Vm).partition(|vm| goes(vm));
    let loses_its_gateway = going.iter().any(is_public) && !staying.iter().any(is_public);
    if loses_its_gateway && !staying.is_empty() && blueprint.deploy.ssh.jump_host.is_none() {
        warnings.push(
            "no server with a public address stays, so SSH has no way in until `cluster create`".into(),
        );
    }
    if disks_go {
        warnings
            .push("the data disks hold the share, every home folder, Slurm's state and the saved accounting databases; all are lost".into());
    }
    warnings
}

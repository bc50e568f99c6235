//! `cluster destroy`: removes what we made, and nothing else.

use anyhow::{Context, Result, anyhow, ensure};

use super::addresses;
use super::blueprint::{Blueprint, MADE_FOR};
use super::create::settled_inventory;
use super::inventory::{EVERYTHING, Found, Inventory};
use super::power::{self, refuse_to_strand_vms, report_stranded_vms};
use super::resource::{Id, Kind, Scope, group_path};
use super::teardown::{Teardown, Wishes, of_left_overs, primary, teardown};
use crate::servers::{self, Progress};
use azbatch_azure::{Arm, api_versions};
use azbatch_core::config::deploy::Role;

/// What is about to be deleted. Show it and ask, before [`Destruction::carry_out`].
pub struct Destruction<'a> {
    blueprint: Blueprint<'a>,
    arm: Arm,
    subscription: &'a str,
    teardown: Teardown,
    /// Resource groups that we made. Each goes if it ends up empty.
    groups: Vec<String>,
    /// Slurm is deleted while some pools stay. Those must be empty, as nothing would release their VMs.
    could_strand: bool,
}

impl<'a> Destruction<'a> {
    /// Just the servers and pools that have left the config.
    pub fn of_left_overs(blueprint: &Blueprint<'a>, scope: &Scope, progress: Progress) -> Result<Self> {
        let (arm, subscription) = blueprint.connect()?;
        let inventory = settled_inventory(blueprint, &arm, subscription, progress)?;
        let teardown = of_left_overs(blueprint, scope, &inventory)?;
        Ok(Destruction {
            blueprint: *blueprint,
            arm,
            subscription,
            teardown,
            groups: Vec::new(),
            could_strand: false,
        })
    }

    pub fn plan(
        blueprint: &Blueprint<'a>,
        scope: &Scope,
        wishes: Wishes,
        progress: Progress,
    ) -> Result<Destruction<'a>> {
        let (arm, subscription) = blueprint.connect()?;
        let inventory = settled_inventory(blueprint, &arm, subscription, progress)?;
        let teardown = teardown(blueprint, scope, wishes, &inventory);
        let could_strand = !wishes.force && scope.holds_slurm();
        if could_strand {
            refuse_to_strand_vms(
                inventory.pools(blueprint).filter(|pool| !teardown.to_delete.contains(&pool.id)),
            )?;
        }
        let mut groups = Vec::new();
        for group in blueprint.groups(&EVERYTHING).into_iter().filter(|_| scope.only.is_empty()) {
            // Azure's list of a whole group can lag, so the inventory must show the group as empty too.
            let stays = |it: &Found| it.id.group == group && !teardown.to_delete.contains(&it.id);
            if inventory.found.iter().any(stays) {
                continue;
            }
            let found = arm.get(&group_path(subscription, &group), api_versions::RESOURCES)?;
            if found.is_some_and(|found| found["tags"][MADE_FOR] == blueprint.config.cluster) {
                groups.push(group);
            }
        }
        Ok(Destruction { blueprint: *blueprint, arm, subscription, teardown, groups, could_strand })
    }

    pub fn is_empty(&self) -> bool {
        self.teardown.to_delete.is_empty() && self.groups.is_empty()
    }

    pub fn describe(&self) -> String {
        let Teardown { to_delete, kept, saves_database, warnings } = &self.teardown;
        let saved =
            saves_database.then(|| "save   the accounting database to the data disks, first\n".to_owned());
        let deleted = to_delete.iter().map(|id| format!("delete {id}\n"));
        let groups =
            self.groups.iter().map(|group| format!("delete resource group {group}, if it is then empty\n"));
        let kept = kept.iter().map(|what| format!("keep   {what}\n"));
        saved
            .into_iter()
            .chain(deleted)
            .chain(groups)
            .chain(kept)
            .chain(warnings.iter().map(|text| format!("warning: {text}\n")))
            .collect()
    }

    /// Stops at the first failure. Running the command again goes on from there.
    pub fn carry_out(&self, progress: Progress) -> Result<()> {
        if self.teardown.saves_database {
            self.save_database(progress).map_err(|error| {
                anyhow!(
                    "nothing was deleted, because the accounting database cannot be saved: {error:#}; \
                     or give --no-save, which leaves only its earlier dumps, if any"
                )
            })?;
        }
        // Slurm may have powered a node up while the question was open.
        refuse_to_strand_vms(self.pools_at_risk()?.iter())?;
        // Azure changes one subnet of a network at a time.
        for together in self.teardown.to_delete.chunk_by(|a, b| a.kind == b.kind && a.kind != Kind::Subnet) {
            let begin = |id: &Id| self.arm.delete(&id.path(self.subscription), id.kind.api_version());
            let begun: Vec<_> = together.iter().map(|id| (id, begin(id))).collect();
            for (id, operation) in begun {
                let deleted = operation.and_then(|it| it.map_or(Ok(()), |it| self.arm.wait(it)));
                deleted.with_context(|| format!("cannot delete {id}"))?;
                progress(&format!("deleted {id}"));
            }
        }
        for group in &self.groups {
            let outcome = self
                .delete_if_empty(group)
                .with_context(|| format!("cannot delete resource group {group}"))?;
            progress(&outcome);
        }
        report_stranded_vms(self.pools_at_risk()?.iter(), "delete the pool, or make the servers again")
    }

    fn save_database(&self, progress: Progress) -> Result<()> {
        let (blueprint, arm, subscription) = (&self.blueprint, &self.arm, self.subscription);
        let inventory = Inventory::take(blueprint, arm, subscription, &addresses::KINDS)?;
        let Some(primary) = primary(blueprint, &inventory) else { return Ok(()) };
        // Without its file server, a controller would hang on the mount.
        let file_server = inventory.servers(Role::FileServer).next();
        let file_server =
            file_server.context("there is no file server; run `cluster create --only file-server`")?;
        power::require_running(arm, subscription, [primary, file_server])?;
        let machines = addresses::machines(blueprint, arm, subscription, &inventory)?;
        ensure!(
            machines.can_be_reached(blueprint.deploy),
            "SSH has no way to {}; run `cluster create` first",
            primary.id
        );
        servers::save_accounting(blueprint.config, &machines, progress)
    }

    /// The pools that stay and must be empty, as they are now.
    fn pools_at_risk(&self) -> Result<Vec<Found>> {
        if !self.could_strand {
            return Ok(Vec::new());
        }
        let inventory =
            Inventory::take(&self.blueprint, &self.arm, self.subscription, &[Kind::BatchAccount])?;
        let staying =
            inventory.pools(&self.blueprint).filter(|pool| !self.teardown.to_delete.contains(&pool.id));
        Ok(staying.cloned().collect())
    }

    fn delete_if_empty(&self, group: &str) -> Result<String> {
        let id = group_path(self.subscription, group);
        if !self.arm.list(&format!("{id}/resources"), api_versions::RESOURCES)?.is_empty() {
            return Ok(format!("kept resource group {group}, which is not empty"));
        }
        if let Some(operation) = self.arm.delete(&id, api_versions::RESOURCES)? {
            self.arm.wait(operation)?;
        }
        Ok(format!("deleted resource group {group}"))
    }
}

//! `cluster create`: brings Azure's resources, and then the machines, up to the config.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::blueprint::Blueprint;
use super::changes::changes;
use super::inventory::{EVERYTHING, Found, Inventory};
use super::resource::{Kind, Part, Resource, Scope, group_path};
use super::template::{self, SSH_KEY_PARAMETER, Template};
use super::{addresses, pools, power, quota, route};
use crate::servers::{self, Progress};
use azbatch_azure::{Arm, Error, api_versions};
use azbatch_core::config::deploy::public_key_problem;
use azbatch_core::images::Review;
use azbatch_core::model::BadInput;

const LARGEST_KEY_FILE: u64 = 64 << 10;

/// The templates that make `scope` from nothing, if its sizes and images can work.
pub fn plan(blueprint: &Blueprint, scope: &Scope) -> Result<Vec<Template>> {
    let wanted = template::resources(blueprint, scope)?;
    check_sizes(blueprint, scope, &wanted)?;
    if let Err(cause) = route::check(blueprint, scope, &Inventory { found: Vec::new() }) {
        log::warn!("unless what exists in Azure gives a way in, `create` refuses this: {cause}");
    }
    Ok(Template::sequence(wanted))
}

/// Makes the resources that `scope` lacks. Running it again resumes, and updates what is safe to update.
pub fn create(blueprint: &Blueprint, scope: &Scope, progress: Progress) -> Result<()> {
    let wanted = template::resources(blueprint, scope)?;
    let ssh_key = wanted.iter().any(|it| it.id.kind == Kind::Vm).then(|| ssh_key(blueprint)).transpose()?;
    let (arm, subscription) = blueprint.connect()?;

    let inventory = settled_inventory(blueprint, &arm, subscription, progress)?;
    let is_wanted = |found: &&Found| wanted.iter().any(|resource| resource.id == found.id);
    if let Some(going) = inventory.found.iter().filter(is_wanted).find(|found| found.is_being_deleted()) {
        bail!("{} is still being deleted; run the command again when it has gone", going.id);
    }
    let mut changes = changes(blueprint, scope, wanted, &inventory)?;
    changes.notes.iter().for_each(|note| progress(&format!("note: {note}")));
    check_sizes(blueprint, scope, &changes.deploy)?;
    recover_vault(blueprint, &arm, subscription, &mut changes.deploy)?;

    // An account costs nothing, and only once it exists does Azure tell its quota.
    let (accounts, mut rest) = changes.deploy.into_iter().partition(|it| it.id.kind == Kind::BatchAccount);
    deploy(blueprint, accounts, None, progress)?;
    if scope.has(Part::Pools) {
        quota::hold_to_quota(blueprint, scope, &inventory, &mut rest)?;
    }
    deploy(blueprint, rest, ssh_key, progress)
}

/// Only what is about to be made is judged, so that a cluster which exists can always be updated.
fn check_sizes(blueprint: &Blueprint, scope: &Scope, resources: &[Resource]) -> Result<(), BadInput> {
    let is_made = |id| resources.iter().any(|resource| resource.id == id);
    let sources = scope.sources.iter().copied().filter(|source| is_made(blueprint.pool(source)));
    let roles = scope.roles().filter(|&role| {
        let hosts = blueprint.deploy.hosts(&blueprint.config.cluster, role);
        hosts.iter().any(|host| is_made(blueprint.named(Kind::Vm, &host.name)))
    });
    pools::accept(blueprint.config, &Review::of(blueprint.config, sources, roles))
}

fn deploy(
    blueprint: &Blueprint,
    resources: Vec<Resource>,
    ssh_key: Option<String>,
    progress: Progress,
) -> Result<()> {
    let (arm, subscription) = blueprint.connect()?;
    for template in Template::sequence(resources) {
        ensure_group(blueprint, &arm, subscription, &template.group)?;
        progress(&format!("deploying {} resources to {}", template.resources.len(), template.group));
        let mut parameters = json!({});
        if template.needs_ssh_key() {
            parameters[SSH_KEY_PARAMETER] = json!({ "value": ssh_key });
        }
        let id = deployment(blueprint, subscription, &template.group);
        let deployed = arm
            .deploy(&id, &template.json(), &parameters)
            .and_then(|()| arm.follow_deployment(&id, progress));
        deployed.context(
            "the deployment did not succeed; run the command again to resume, once this is put right",
        )?;
    }
    Ok(())
}

/// Goes on to set up or update the machines of `scope`, over SSH.
pub fn create_and_set_up(blueprint: &Blueprint, scope: &Scope, progress: Progress) -> Result<()> {
    if scope.roles().next().is_none() {
        create(blueprint, scope, progress)?;
        return set_up(blueprint, scope, progress);
    }
    let mut config = blueprint.config.clone();
    let key = ssh_key(blueprint)?;
    if let Some(deploy) = &mut config.deploy {
        deploy.ssh.public_key = Some(key);
    }
    servers::check(&config)?;
    refuse_stopped_servers(blueprint, scope)?;
    create(blueprint, scope, progress)?;
    set_up(&Blueprint::new(&config)?, scope, progress)
}

/// Set-up needs the servers of `scope`, and the one through which they are reached.
fn refuse_stopped_servers(blueprint: &Blueprint, scope: &Scope) -> Result<()> {
    template::require_ssh_origins(blueprint)?;
    let (arm, subscription) = blueprint.connect()?;
    let inventory = Inventory::take(blueprint, &arm, subscription, &addresses::KINDS)?;
    let vms = scope.roles().flat_map(|role| addresses::configured_vms(blueprint, &inventory, role));
    power::require_running(&arm, subscription, vms.filter(|vm| !vm.has_failed()))?;
    addresses::gateway(blueprint, &arm, subscription, &inventory).map(drop)
}

fn set_up(blueprint: &Blueprint, scope: &Scope, progress: Progress) -> Result<()> {
    let roles = Vec::from_iter(scope.roles());
    match addresses::existing_machines_and_pools(blueprint.config) {
        // Pools alone need no machine, unless there is a controller to give them their agent.
        Ok(machines) if roles.is_empty() && machines.controllers.is_empty() => {}
        Err(error) if roles.is_empty() => {
            progress(&format!("warning: cannot update the pools ({error:#}); run `cluster create` for all"))
        }
        machines => servers::run(blueprint.config, &machines?, &roles, progress)?,
    }
    Ok(())
}

fn deployment(blueprint: &Blueprint, subscription: &str, group: &str) -> String {
    let name = format!("slurm-azbatch-{}", blueprint.config.cluster);
    format!("{}/providers/Microsoft.Resources/deployments/{name}", group_path(subscription, group))
}

/// Lists what exists, after waiting for any deployment that an interrupted run left going in Azure.
pub(super) fn settled_inventory(
    blueprint: &Blueprint,
    arm: &Arm,
    subscription: &str,
    progress: Progress,
) -> Result<Inventory> {
    for group in blueprint.groups(&EVERYTHING) {
        let id = deployment(blueprint, subscription, &group);
        if arm.is_deploying(&id).with_context(|| format!("cannot read resource group {group}"))? {
            progress("waiting for the deployment that an earlier run started");
            match arm.follow_deployment(&id, progress) {
                Err(Error::Failed(cause)) if !arm.is_deploying(&id)? => {
                    progress(&format!("it failed: {cause}"))
                }
                ended => ended?,
            }
        }
    }
    Inventory::take(blueprint, arm, subscription, &EVERYTHING)
}

fn ensure_group(blueprint: &Blueprint, arm: &Arm, subscription: &str, group: &str) -> Result<()> {
    let id = group_path(subscription, group);
    if arm.get(&id, api_versions::RESOURCES)?.is_none() {
        let body = json!({ "location": blueprint.deploy.location, "tags": blueprint.tags(None) });
        arm.put(&id, api_versions::RESOURCES, &body)
            .with_context(|| format!("cannot make resource group {group}"))?;
    }
    Ok(())
}

/// A deleted vault holds on to its name for a week, and comes back with its munge key.
fn recover_vault(
    blueprint: &Blueprint,
    arm: &Arm,
    subscription: &str,
    resources: &mut [Resource],
) -> Result<()> {
    let Some(vault) = resources.iter_mut().find(|resource| resource.id.kind == Kind::Vault) else {
        return Ok(());
    };
    let place = format!(
        "/subscriptions/{subscription}/providers/Microsoft.KeyVault/locations/{}",
        blueprint.deploy.location
    );
    match arm.get(&format!("{place}/deletedVaults/{}", vault.id.name), Kind::Vault.api_version()) {
        Ok(Some(_)) => vault.body["properties"]["createMode"] = "recover".into(),
        // A role on the resource group may not list deleted vaults. If one is in the way, deploying will say
        // so.
        Err(error) if error.status() != Some(403) => {
            return Err(error).context("cannot look for a deleted vault");
        }
        Ok(None) | Err(_) => {}
    }
    Ok(())
}

fn ssh_key(blueprint: &Blueprint) -> Result<String, BadInput> {
    let key = read_ssh_key(blueprint)?;
    if !matches!(key.split_whitespace().next(), Some("ssh-rsa" | "ssh-ed25519")) {
        let message = "Azure takes only RSA and Ed25519 keys; make one with `ssh-keygen -t ed25519`";
        return Err(blueprint.mistake(&["ssh"], message));
    }
    Ok(key)
}

fn read_ssh_key(blueprint: &Blueprint) -> Result<String, BadInput> {
    let ssh = &blueprint.deploy.ssh;
    if let Some(key) = &ssh.public_key {
        return Ok(key.trim().to_owned());
    }
    let beside_private = ssh.private_key.clone().map(|path| {
        let mut name = path.into_os_string();
        name.push(".pub");
        PathBuf::from(name)
    });
    let mistake = |message: String| blueprint.mistake(&["ssh", "public_key_file"], message);
    let missing =
        || mistake("the servers take SSH keys only; add public_key, public_key_file or private_key".into());
    let path = ssh.public_key_file.clone().or(beside_private).ok_or_else(missing)?;
    let key =
        azbatch_sys::fs::read_text(&path, LARGEST_KEY_FILE).map_err(|error| mistake(format!("{error:#}")))?;
    match public_key_problem(&key) {
        Some(problem) => Err(mistake(format!("{}: {problem}", path.display()))),
        None => Ok(key.trim().to_owned()),
    }
}

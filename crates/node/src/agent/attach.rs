//! Makes an existing Batch pool this cluster's: marks it, and gives it our start task.

use std::borrow::Cow;
use std::fs;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::start_task::{self, Site};
use azbatch_azure::{Batch, PoolDetails};
use azbatch_core::config::{Config, Delivery, Mistake, Source};
use azbatch_core::digest::sha256_hex;
use azbatch_core::model::{Cloud, PoolState};
use azbatch_core::plan::outdated;
use azbatch_core::plan::ownership::{Identity, owner};

/// Flags of `pool attach`, each of which overrules one reason for refusing a pool.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Consent {
    /// Attach a pool that is marked for another cluster; VMs that this Slurm does not use will be removed
    #[arg(long)]
    take_over: bool,
    /// Attach an unmarked pool that has VMs; those that Slurm does not need will be removed
    #[arg(long)]
    adopt_vms: bool,
    /// Turn Batch's autoscale off
    #[arg(long)]
    disable_autoscale: bool,
    /// Set the start task's waitForSuccess, where it is false
    #[arg(long)]
    wait_for_success: bool,
}

/// What attaching one pool takes. Nothing has been changed yet.
pub struct Attachment {
    batch: Batch,
    pool: PoolDetails,
    patch: Value,
    /// For the administrator. Empty if the pool is attached already.
    pub changes: Vec<String>,
}

impl Attachment {
    /// With no `site`, the pool keeps its start task as it is.
    pub fn plan(
        config: &Config,
        source: &Source,
        site: Option<&Site>,
        consent: Consent,
    ) -> Result<Attachment> {
        let batch = Batch::new(&source.account)?;
        let pool = batch.pool_details(&source.pool_id)?;
        let us = Identity::of_command(config, &azbatch_sys::place::look(config));
        let objections = objections(&pool.state, &us, consent);
        if !objections.is_empty() {
            bail!("{}", objections.join("; and "));
        }

        let (mut patch, mut changes) = (json!({}), Vec::new());
        if pool.state.autoscale {
            changes.push("autoscale off".into());
        }
        if !owner(&pool.state).is_some_and(|mark| us.is_up_to_date(mark)) {
            let items = us.metadata_for(&pool.state).into_iter();
            patch["metadata"] = items.map(|(name, value)| json!({ "name": name, "value": value })).collect();
            changes.push(format!("marked for {}", us.mark()));
        }
        let existing = &pool.json["startTask"];
        if let Some(site) = site {
            let task = start_task::build(config, site, existing)?;
            let task = start_task::for_pool(&task, pool.state.inter_node_communication);
            if !is_same(&task, existing) {
                let after = start_task::site_task(&task).map_or("", |_| ", after the site's own");
                changes.push(format!("node-agent as the start task{after}"));
                patch["startTask"] = task;
                if vm_count(&pool.state) > 0 {
                    let mut items = us.metadata_for(&pool.state);
                    outdated::note(&mut items, &batch.vms(&source.pool_id)?);
                    patch["metadata"] =
                        items.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
                }
            }
        } else if pool.state.ignores_start_task {
            patch["startTask"] = existing.clone();
            patch["startTask"]["waitForSuccess"] = true.into();
            changes.push("waitForSuccess on".into());
        }
        Ok(Attachment { batch, pool, patch, changes })
    }

    /// Whether the pool has VMs that booted with the old start task, and so will be replaced.
    pub fn leaves_vms_behind(&self) -> bool {
        self.patch.get("startTask").is_some() && vm_count(&self.pool.state) > 0
    }

    pub fn apply(&self) -> Result<()> {
        let PoolDetails { id, state, .. } = &self.pool;
        // The patch goes first, while the ETag still proves that the pool has not changed since `plan`.
        if self.patch != json!({}) {
            self.batch.patch_pool(id, &state.etag, &self.patch)?;
        }
        if state.autoscale {
            self.batch.disable_autoscale(id)?;
        }
        Ok(())
    }
}

/// The VMs that a pool has or is getting.
pub fn vm_count(PoolState { current, target, .. }: &PoolState) -> u32 {
    current.dedicated.max(target.dedicated).saturating_add(current.spot.max(target.spot))
}

fn objections(pool: &PoolState, us: &Identity, consent: Consent) -> Vec<String> {
    let mut objections = Vec::new();
    match owner(pool) {
        Some(other) if !us.owns(other) && !consent.take_over => objections.push(format!(
            "it is marked for {other} (once that cluster has stopped using it, add --take-over, which keeps only the VMs that this Slurm uses)"
        )),
        None if vm_count(pool) > 0 && !consent.adopt_vms => objections.push(format!(
            "it has {} VM(s) that this cluster did not ask for (add --adopt-vms if they may be removed)",
            vm_count(pool)
        )),
        _ => {}
    }
    if pool.autoscale && !consent.disable_autoscale {
        objections.push("it is under Batch's autoscale (add --disable-autoscale)".into());
    }
    if pool.ignores_start_task && !consent.wait_for_success {
        objections.push("its start task sets waitForSuccess to false (add --wait-for-success)".into());
    }
    objections
}

/// Compares start tasks by meaning, because Batch leaves out an empty list and fills in defaults.
fn is_same(wanted: &Value, existing: &Value) -> bool {
    let list = |task: &Value, name: &str| task[name].as_array().cloned().unwrap_or_default();
    let elevation = existing["userIdentity"]["autoUser"]["elevationLevel"].as_str().unwrap_or_default();
    wanted["commandLine"] == existing["commandLine"]
        && existing["waitForSuccess"] != false
        && elevation.eq_ignore_ascii_case("admin")
        && ["environmentSettings", "resourceFiles"]
            .iter()
            .all(|name| list(wanted, name) == list(existing, name))
}

/// The start task for a new pool, as this machine would build it.
pub fn local_start_task(config: &Config) -> Result<Value> {
    let config = with_checksum(config)?;
    start_task::build(&config, &local_site(&config)?, &Value::Null)
}

/// What this machine, which should be a controller, knows about the cluster.
pub fn local_site(config: &Config) -> Result<Site> {
    let name = config.slurm.user();
    let user = azbatch_sys::user::by_name(name)?;
    if user.is_none() && !config.agent.options.users.iter().any(|user| user.split(':').next() == Some(name)) {
        log::warn!(
            "this machine has no user {name}; add it to [agent] users with the ids that it has on the controller"
        );
    }
    let release = azbatch_slurm::installation::release(config).ok();
    Ok(Site {
        slurm_version: release.map(|release| release.to_string()),
        slurm_user: user.map(|user| format!("{}:{}:{}", user.name, user.uid, user.gid)),
    })
}

/// Fills in a missing `sha256` by reading the agent from the share, if this machine mounts it too.
pub fn with_checksum(config: &Config) -> Result<Cow<'_, Config>> {
    let Delivery::Share { path, sha256: None } = &config.agent.delivery else {
        return Ok(Cow::Borrowed(config));
    };
    let program = fs::read(path).map_err(|error| {
        let message =
            format!("cannot read {path} here ({error}); add sha256, as `sha256sum node-agent` prints it");
        config.reject(Mistake::at(&["agent", "share"], message))
    })?;
    let sha256 = Some(sha256_hex(&program));
    let mut config = config.clone();
    config.agent.delivery = Delivery::Share { path: path.clone(), sha256 };
    Ok(Cow::Owned(config))
}

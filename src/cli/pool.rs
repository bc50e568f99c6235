//! `slurm-azbatch pool`.

use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::Subcommand;

use super::Outcome;
use azbatch_core::config::{Config, Delivery, NodeSet};
use azbatch_core::model::BadInput;
use azbatch_node::agent::attach::{self, Attachment, Consent};
use azbatch_node::agent::start_task;

#[derive(Subcommand)]
pub(super) enum Verb {
    /// Mark existing Batch pools as this cluster's, and make node-agent their start task
    ///
    /// A pool's own start task is kept, and runs first. If any pool is refused, none is changed. Run it
    /// again after changing [agent] or the controllers.
    Attach(Attach),
    /// Print the start task as JSON, for pools that another tool defines
    StartTask,
    /// Make empty Batch pools for [pools.*] tables; one that exists is left as it is
    Create(super::pool_lifecycle::Create),
    /// Delete Batch pools
    Delete(super::pool_lifecycle::Delete),
}

#[derive(clap::Args)]
pub(super) struct Attach {
    /// Names of [pools.*] tables [default: all]
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Only mark the pool: its own start task makes VMs into Slurm nodes
    #[arg(long)]
    no_agent: bool,
    #[command(flatten)]
    consent: Consent,
}

pub(super) fn run(config: Option<&Path>, verb: Verb) -> Result<Outcome> {
    let config = azbatch_sys::config_file::load(config)?;
    match verb {
        Verb::Attach(arguments) => attach(&config, &arguments)?,
        Verb::Create(arguments) => super::pool_lifecycle::create(&config, arguments)?,
        Verb::Delete(arguments) => super::pool_lifecycle::delete(&config, &arguments)?,
        Verb::StartTask => {
            let config = attach::with_checksum(&config)?;
            super::print_json(&start_task::build(
                &config,
                &attach::local_site(&config)?,
                &serde_json::Value::Null,
            )?)?;
        }
    }
    Ok(Outcome::Done)
}

fn attach(config: &Config, arguments: &Attach) -> Result<()> {
    let pools = select(config, &arguments.pools)?;
    let (config, site) = if arguments.no_agent {
        (std::borrow::Cow::Borrowed(config), None)
    } else {
        (attach::with_checksum(config)?, Some(attach::local_site(config)?))
    };
    let plan = |pool: &&NodeSet| {
        Attachment::plan(&config, pool, site.as_ref(), arguments.consent).with_context(|| {
            format!("nothing was changed, because pool {} cannot be attached", pool.source.pool_id)
        })
    };
    let attachments = pools.iter().map(plan).collect::<Result<Vec<_>>>()?;

    // Printed last, so that a reader who leaves cannot stop the work halfway.
    let mut report = String::new();
    let outcome = pools.iter().zip(&attachments).try_for_each(|(pool, attachment)| {
        let id = &pool.source.pool_id;
        if !arguments.dry_run {
            attachment
                .apply()
                .with_context(|| format!("cannot change pool {id}; it is safe to try again"))?;
        }
        report += &match (attachment.changes.join("; ").as_str(), arguments.dry_run) {
            ("", _) => format!("{id}: attached already\n"),
            (changes, true) => format!("{id}: would be attached: {changes}\n"),
            (changes, false) => format!("{id}: attached: {changes}\n"),
        };
        if attachment.leaves_vms_behind() {
            log::warn!("the VMs now in {id} run the new start task only if they reboot");
        }
        Ok(())
    });
    if site.is_some() {
        report += &format!("{}\n", describe(&config.agent.delivery));
    }
    outcome.and(super::print(&report))
}

/// The named tables, or all. Of two that share a Batch pool, the first stands for both.
pub(super) fn select<'a>(config: &'a Config, names: &[String]) -> Result<Vec<&'a NodeSet>> {
    if let Some(unknown) = names.iter().find(|name| config.node_sets.iter().all(|pool| pool.name != **name)) {
        let known: Vec<_> = config.node_sets.iter().map(|pool| pool.name.as_str()).collect();
        bail!(BadInput(format!(
            "{} has no [pools.{unknown}]; it has {}",
            config.path.display(),
            known.join(", ")
        )));
    }
    let mut selected: Vec<&NodeSet> = Vec::new();
    for pool in config.node_sets.iter().filter(|pool| names.is_empty() || names.contains(&pool.name)) {
        if selected.iter().all(|earlier| earlier.source.key != pool.source.key) {
            selected.push(pool);
        }
    }
    Ok(selected)
}

fn describe(delivery: &Delivery) -> String {
    match delivery {
        Delivery::Image(path) => {
            format!(
                "VMs need {path} in their image (package azbatch-node); otherwise set [agent] share or url."
            )
        }
        Delivery::Share { path, sha256 } => {
            format!(
                "VMs copy node-agent from {path} and check its SHA-256, {}.",
                sha256.as_deref().unwrap_or_default()
            )
        }
        Delivery::Url { url, sha256, .. } => {
            format!("VMs fetch node-agent from {url} and check its SHA-256, {sha256}.")
        }
    }
}

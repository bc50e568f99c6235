//! `slurm-azbatch pool`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};

use super::{Outcome, progress};
use azbatch_core::config::deploy::Image;
use azbatch_core::config::{Config, Delivery, Source};
use azbatch_core::model::BadInput;
use azbatch_deploy::resources::pools::{self, Creation, Deletion, Placement};
use azbatch_deploy::resources::{self, Blueprint, Part, Scope};
use azbatch_node::agent::attach::{self, Attachment, Consent};
use azbatch_sys::confirm;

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
    Create(Create),
    /// Delete Batch pools
    Delete(Delete),
    /// Keep the pool's next VM that fails to boot, for debugging
    KeepFailed {
        /// The name of a [pools.*] table
        pool: String,
        #[command(flatten)]
        keep: super::orders::KeepFor,
    },
}

#[derive(Args)]
pub(super) struct Attach {
    /// Names of [pools.*] tables, or of single sources as TABLE/POOL_ID [default: all]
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
        Verb::Create(arguments) => create(&config, arguments)?,
        Verb::Delete(arguments) => delete(&config, &arguments)?,
        Verb::KeepFailed { pool, keep } => super::orders::keep_failed(&config, &pool, keep)?,
        Verb::StartTask => super::print_json(&attach::local_start_task(&config)?)?,
    }
    Ok(Outcome::Done)
}

fn attach(config: &Config, arguments: &Attach) -> Result<()> {
    let sources = select(config, &arguments.pools)?;
    let (config, site) = if arguments.no_agent {
        (std::borrow::Cow::Borrowed(config), None)
    } else {
        (attach::with_checksum(config)?, Some(attach::local_site(config)?))
    };
    let plan = |source: &&Source| {
        Attachment::plan(&config, source, site.as_ref(), arguments.consent).with_context(|| {
            format!("nothing was changed, because pool {} cannot be attached", source.pool_id)
        })
    };
    let attachments = sources.iter().map(plan).collect::<Result<Vec<_>>>()?;

    // Printed last, so that a reader who leaves cannot stop the work halfway.
    let mut report = String::new();
    let outcome = sources.iter().zip(&attachments).try_for_each(|(source, attachment)| {
        let id = &source.pool_id;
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
            log::warn!("the VMs now in {id} have the old start task, and are replaced as they come free");
        }
        Ok(())
    });
    if site.is_some() {
        report += &format!("{}\n", describe(&config.agent.delivery));
    }
    outcome.and(super::print(&report))
}

/// One source for each Batch pool of the named tables and sources, or of all tables if none is named.
pub(super) fn select<'a>(config: &'a Config, names: &[String]) -> Result<Vec<&'a Source>> {
    if let Some(unknown) =
        names.iter().find(|name| config.sources().all(|it| it.table != **name && it.name != **name))
    {
        let known: Vec<_> = config.sources().map(|source| source.name.as_str()).collect();
        bail!(BadInput(format!(
            "{} has no [pools.{unknown}]; it has {}",
            config.path.display(),
            known.join(", ")
        )));
    }
    let mut selected: Vec<&Source> = Vec::new();
    for source in config
        .sources()
        .filter(|it| names.is_empty() || names.contains(&it.table) || names.contains(&it.name))
    {
        if selected.iter().all(|earlier| earlier.key != source.key) {
            selected.push(source);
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

#[derive(Args)]
pub(super) struct Create {
    /// Names of [pools.*] tables, or of single sources as TABLE/POOL_ID [default: all]
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
    /// Without [deploy]: the resource id of the subnet from which VMs reach the controllers
    #[arg(long, value_name = "ID")]
    subnet: Option<String>,
    /// Without [deploy]: publisher:offer:sku, or a gallery image's id [default: one that suits the size]
    #[arg(long, requires = "subnet", value_parser = |text: &str| Image::try_from(text.to_owned()))]
    image: Option<Image>,
    /// Without [deploy]: Batch's agent for the image [default: ask Batch]
    #[arg(long, requires = "subnet", value_name = "SKU")]
    node_agent: Option<String>,
}

#[derive(Args)]
pub(super) struct Delete {
    /// Names of [pools.*] tables, or of single sources as TABLE/POOL_ID
    #[arg(value_name = "POOL", required = true)]
    pools: Vec<String>,
    /// Also delete a pool that has VMs, killing their jobs, or that is not marked as any cluster's
    #[arg(long)]
    force: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub(super) fn create(config: &Config, arguments: Create) -> Result<()> {
    let sources = select(config, &arguments.pools)?;
    pools::check_nodes(config)?;
    let subnet_id = match (arguments.subnet, &config.deploy) {
        (Some(subnet_id), None) => subnet_id,
        (Some(_), Some(_)) => bail!(BadInput("[deploy] says where pools go; leave out --subnet".into())),
        (None, None) => {
            bail!(BadInput("name the VMs' subnet with --subnet, or add [deploy] to the config".into()))
        }
        (None, Some(_)) => {
            let (blueprint, scope) = (Blueprint::new(config)?, Scope { only: vec![Part::Pools], sources });
            resources::create_and_set_up(&blueprint, &scope, &progress)?;
            let missing = resources::missing_pools(&blueprint, &scope)?;
            ensure!(
                missing.is_empty(),
                "Batch's quota has no room for {}; ask Azure for more",
                missing.join(", ")
            );
            progress("the pools exist; `slurm-azbatch cluster create` tells Slurm of new ones");
            return Ok(());
        }
    };
    let placement = Placement { subnet_id, image: arguments.image, node_agent: arguments.node_agent };
    let task = attach::local_start_task(config)?;
    let plan = |source: &&Source| Creation::plan(config, source, &placement, &task);
    let creations = sources.iter().map(plan).collect::<Result<Vec<_>>>()?;
    if config.agent.options.munge_key_secret.is_some() {
        log::warn!(
            "munge_key_secret needs a pool with an identity, which only Resource Manager can give; \
             add one to each new pool while it is empty"
        );
    }
    for (source, creation) in sources.iter().zip(creations) {
        let id = &source.pool_id;
        let made = creation
            .map(|it| it.carry_out())
            .transpose()
            .with_context(|| format!("cannot make pool {id}"))?;
        progress(&format!("{id}: {}", if made.is_some() { "made" } else { "exists already" }));
    }
    Ok(())
}

pub(super) fn delete(config: &Config, arguments: &Delete) -> Result<()> {
    let mut deletions = Vec::new();
    for source in select(config, &arguments.pools)? {
        match Deletion::plan(config, source, arguments.force)? {
            Some(deletion) => deletions.push(deletion),
            None => progress(&format!("{}: gone already", source.pool_id)),
        }
    }
    if !deletions.is_empty() {
        let names: Vec<_> = deletions.iter().map(|it| format!("{} ({} VMs)", it.pool_id, it.vms)).collect();
        confirm::ask(&format!("Delete Batch pool {}?", names.join(", ")), arguments.yes)?;
    }
    for deletion in deletions {
        deletion.carry_out()?;
        progress(&format!("{}: being deleted; remove its tables from the config", deletion.pool_id));
    }
    Ok(())
}

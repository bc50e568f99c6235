//! `slurm-azbatch init`: a first config, from the pools that an account has.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

use super::{Outcome, print};
use crate::init::{self, Choices};
use azbatch_azure::Batch;
use azbatch_azure::hardware::concerns_of;
use azbatch_core::config::Config;
use azbatch_core::genconf::{Declared, FileKind};
use azbatch_core::model::BadInput;
use azbatch_core::plan::ownership::Identity;
use azbatch_slurm::installation;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The Batch account, such as https://myaccount.eastus.batch.azure.com
    #[arg(long, value_name = "URL")]
    endpoint: String,
    /// managed-identity, client-secret, workload-identity, azure-cli or shared-key [default: managed-identity]
    #[arg(long, value_name = "KIND")]
    auth: Option<String>,
    /// Any other key of the [batch.*] table, such as key_file=/etc/slurm/batch.key or resource_id=/subscriptions/...
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = key_and_value)]
    keys: Vec<(String, String)>,
    /// Slurm's ClusterName [default: that of slurm.conf, or azbatch]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The controller; repeat it for backups [default: those of slurm.conf, or this machine]
    #[arg(long = "controller", value_name = "NAME(ADDRESS)")]
    controllers: Vec<String>,
    /// Take only this pool; may be repeated [default: every pool that no other cluster has]
    #[arg(long = "pool", value_name = "ID")]
    pools: Vec<String>,
    /// The most nodes of each pool
    #[arg(long, value_name = "N", default_value_t = 10)]
    max_nodes: u16,
    /// Write this new file, instead of printing
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}

pub(super) fn run(arguments: Arguments) -> Result<Outcome> {
    if let Some(file) = arguments.output.as_ref().filter(|file| file.exists()) {
        return Err(
            BadInput(format!("{} exists already; remove it, or name another file", file.display())).into()
        );
    }
    let mut account_keys = vec![("endpoint".to_owned(), arguments.endpoint)];
    account_keys.extend(arguments.auth.map(|auth| ("auth".to_owned(), auth)));
    for (key, value) in arguments.keys {
        // The config's relative paths start at its own folder, not at this command's.
        let is_path = key.ends_with("_file") || key.ends_with("_path");
        let absolute = path::absolute(&value).ok().filter(|_| is_path);
        account_keys.push((key, absolute.map_or(value, |path| path.display().to_string())));
    }
    let folder = installation::folder_beside(arguments.output.as_deref());
    let site = Declared::of(&folder.sites_lines()?);
    let ours = folder.installed(FileKind::Slurm)?.main;
    let running = if site.setting("ClusterName").is_some() { &site } else { &ours };
    let controllers = [arguments.controllers, running.controllers()].into_iter().find(|it| !it.is_empty());
    let choices = Choices {
        cluster: arguments.cluster.unwrap_or(running.setting("ClusterName").unwrap_or("azbatch").to_owned()),
        controllers: controllers.map_or_else(|| this_machine().map(|name| vec![name]), Ok)?,
        site,
        account_keys,
        only: arguments.pools,
        max_nodes: arguments.max_nodes.into(),
    };
    let parse = |text: &str| Config::parse(text, Path::new("the new config"));
    let head = parse(init::head(&choices).text())?;
    let account = head.accounts.values().next().context("the new config has no account")?;
    let batch = Batch::new(account)?;
    let pools = batch.pools().with_context(|| format!("cannot list the pools of {}", account.endpoint))?;
    let us = Identity::of_command(&head, &azbatch_sys::place::look(&head));
    let pools = init::chosen(&choices, pools)?;
    let text = init::config(&choices, &pools, &us);
    let config = parse(&text)?;
    for pool in pools.iter().filter(|pool| config.sources().any(|source| source.pool_id == pool.id)) {
        concerns_of(pool).iter().for_each(|(_, concern)| log::warn!("pool {}: {concern}", pool.id));
    }
    match arguments.output {
        Some(file) => azbatch_sys::fs::write_atomic(&file, text, 0o644)?,
        None => print(&text)?,
    }
    Ok(Outcome::Done)
}

/// This machine's short name, which is what slurmctld compares with SlurmctldHost.
fn this_machine() -> Result<String> {
    let name = nix::unistd::gethostname().context("cannot tell this machine's name; give --controller")?;
    Ok(name.to_string_lossy().split('.').next().unwrap_or_default().to_owned())
}

//! `slurm-azbatch cluster`.

use std::path::Path;

use anyhow::Result;
use clap::{Args, Subcommand};

use super::{Outcome, progress};
use azbatch_core::config::Config;
use azbatch_deploy::resources::{self, Blueprint, Destruction, Part, Scope, Status, Template, Wishes};
use azbatch_report::table::{self, Column};
use azbatch_sys::confirm;

#[derive(Subcommand)]
pub(super) enum Verb {
    /// List what `create` would make from nothing; needs no network, credentials or keys
    Plan {
        #[command(flatten)]
        only: Only,
        /// Print the Resource Manager template
        #[arg(long)]
        json: bool,
    },
    /// Make the cluster that [deploy] describes; run it again to resume or update
    Create {
        #[command(flatten)]
        only: Only,
        /// Make Azure's resources, and do not log in to the machines
        #[arg(long)]
        no_set_up: bool,
    },
    /// Show the servers and pools as Azure has them
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Deallocate the servers; their disks and addresses stay
    Stop {
        #[command(flatten)]
        only: Only,
        /// Go ahead although pools have VMs, which nothing will then release
        #[arg(long)]
        force: bool,
    },
    /// Start stopped servers
    Start {
        #[command(flatten)]
        only: Only,
    },
    /// Delete what `create` made, but for the data disks
    Destroy(Destroy),
}

#[derive(Args)]
pub(super) struct Only {
    /// Just these parts [default: the whole cluster]
    #[arg(long, value_name = "PART", value_delimiter = ',', ignore_case = true)]
    only: Vec<Part>,
}

impl Only {
    fn scope(self, config: &Config) -> Result<Scope<'_>> {
        Ok(Scope { only: self.only, sources: super::pool::select(config, &[])? })
    }
}

#[derive(Args)]
pub(super) struct Destroy {
    #[command(flatten)]
    only: Only,
    /// Just the servers, addresses and pools that have left the config
    #[arg(long, conflicts_with_all = ["delete_data_disks", "force", "no_save"])]
    left_over: bool,
    /// Delete the share's disks too, with every file on them
    #[arg(long)]
    delete_data_disks: bool,
    /// Go ahead although pools that stay have VMs, which nothing will then release
    #[arg(long)]
    force: bool,
    /// Do not save the accounting database first, as when the servers cannot be reached
    #[arg(long)]
    no_save: bool,
    /// List what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub(super) fn run(config: Option<&Path>, verb: Verb) -> Result<Outcome> {
    let config = azbatch_sys::config_file::load(config)?;
    let blueprint = Blueprint::new(&config)?;
    if matches!(verb, Verb::Plan { .. } | Verb::Create { .. }) {
        resources::pools::check_nodes(&config)?;
    }
    match verb {
        Verb::Plan { only, json } => {
            plan(&resources::plan(&blueprint, &only.scope(&config)?.with_prerequisites())?, json)?
        }
        Verb::Create { only, no_set_up } => {
            let scope = only.scope(&config)?.with_prerequisites();
            if no_set_up {
                resources::create(&blueprint, &scope, &progress)?;
            } else {
                resources::create_and_set_up(&blueprint, &scope, &progress)?;
            }
            super::print(&describe(&resources::status(&blueprint)?))?;
        }
        Verb::Status { json: true } => super::print_json(&resources::status(&blueprint)?)?,
        Verb::Status { json: false } => super::print(&describe(&resources::status(&blueprint)?))?,
        Verb::Stop { only, force } => resources::stop(&blueprint, &only.scope(&config)?, force, &progress)?,
        Verb::Start { only } => resources::start(&blueprint, &only.scope(&config)?, &progress)?,
        Verb::Destroy(arguments) => destroy(&config, &blueprint, arguments)?,
    }
    Ok(Outcome::Done)
}

fn plan(templates: &[Template], json: bool) -> Result<()> {
    for template in templates {
        if json {
            progress(&format!("template for resource group {}", template.group));
            super::print_json(&template.json())?;
        } else {
            let rows = template.rows().map(|row| row.map(str::to_owned));
            super::print(&format!(
                "In resource group {}:\n{}",
                template.group,
                table(["KIND", "NAME", "DETAILS"], rows)
            ))?;
        }
    }
    Ok(())
}

fn destroy(config: &Config, blueprint: &Blueprint, arguments: Destroy) -> Result<()> {
    let Destroy { only, left_over, delete_data_disks, force, no_save, dry_run, yes } = arguments;
    let scope = only.scope(config)?;
    let destruction = if left_over {
        Destruction::of_left_overs(blueprint, &scope, &progress)?
    } else {
        Destruction::plan(
            blueprint,
            &scope,
            Wishes { delete_data_disks, force, save_database: !no_save },
            &progress,
        )?
    };
    super::print(&destruction.describe())?;
    if destruction.is_empty() {
        progress("there is nothing to delete");
    } else if !dry_run {
        confirm::ask(&format!("Delete these from cluster {}?", config.cluster), yes)?;
        destruction.carry_out(&progress)?;
    }
    Ok(())
}

fn describe(status: &Status) -> String {
    fn cell(value: Option<impl ToString>) -> String {
        value.map_or("-".to_owned(), |value| value.to_string())
    }
    let servers = status.servers.iter().map(|it| {
        [
            it.name.clone(),
            it.state.clone(),
            cell(it.vm_size.as_ref()),
            cell(it.private_ip),
            cell(it.public_ip),
        ]
    });
    let pools = status
        .pools
        .iter()
        .map(|it| [it.name.clone(), it.state.clone(), cell(it.vm_size.as_ref()), it.vms.to_string()]);
    table(["SERVER", "STATE", "SIZE", "ADDRESS", "PUBLIC"], servers)
        + "\n"
        + &table(["POOL", "STATE", "SIZE", "VMS"], pools)
}

fn table<const N: usize>(header: [&'static str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut text = Vec::new();
    table::write(&mut text, &header.map(Column::Text), Vec::from_iter(rows).iter())
        .expect("a Vec takes any write");
    String::from_utf8_lossy(&text).into_owned()
}

//! `slurm-azbatch reconcile`.

use std::path::Path;

use anyhow::{Result, bail};
use azbatch_sys::config_file::{self, ConfigFile};
use serde_json::json;

use super::{Outcome, print, print_json};
use azbatch_controller::detach::ensure_reconciler;
use azbatch_controller::reconcile;
use azbatch_controller::reconcile::narrate::{Step, steps, waits};
use azbatch_core::config::Config;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Keep running, and take over from a reconciler that a hook started
    #[arg(long, conflicts_with_all = ["dry_run", "detached"])]
    follow: bool,
    /// Show the drift and its repair, and change nothing; exit 3 if there is any
    #[arg(long, conflicts_with = "detached")]
    dry_run: bool,
    /// Print the dry run as JSON
    #[arg(long, requires = "dry_run")]
    json: bool,
    /// Run until no VM, request or cool-down is left, as the hooks ask for
    #[arg(long, hide = true)]
    detached: bool,
    /// Start such a reconciler unless one runs, as Slurm's trigger asks for; it adds a word of its own
    #[arg(long, hide = true, num_args = 0.., conflicts_with_all = ["follow", "dry_run", "detached"])]
    wake: Option<Vec<String>>,
}

pub(crate) fn run(config: Option<&Path>, arguments: &Arguments) -> Result<Outcome> {
    let is_unattended = arguments.follow || arguments.detached || arguments.wake.is_some();
    let load = if is_unattended { config_file::load_or_last_good } else { config_file::load };
    let (file, config) = ConfigFile::open(config, load)?;
    if arguments.dry_run {
        return dry_run(file, config, arguments.json);
    }
    azbatch_sys::log::keep(Some(&config.state_dir));
    if arguments.follow {
        reconcile::follow(file, config)?;
    } else if arguments.wake.is_some() {
        ensure_reconciler(&config).inspect_err(|error| log::error!("{error:#}"))?;
    } else if arguments.detached {
        // Nobody reads our standard error.
        reconcile::run_detached(file, config).inspect_err(|error| log::error!("{error:#}"))?;
    } else {
        reconcile::settle(file, config)?;
    }
    Ok(Outcome::Done)
}

fn dry_run(file: ConfigFile, config: Config, as_json: bool) -> Result<Outcome> {
    let (plan, troubles) = reconcile::dry_run(file, config)?;
    let (steps, waits) = (steps(&plan), waits(&plan));
    if as_json {
        print_json(&json!({ "steps": steps, "waits": waits, "errors": troubles }))?;
    } else {
        let actions = steps
            .iter()
            .map(|Step { subject, action, why }| format!("{subject}: would {action}, as {why}\n"));
        let text: String = actions.chain(waits.iter().map(|wait| format!("waiting: {wait}\n"))).collect();
        print(if text.is_empty() && troubles.is_empty() { "Batch agrees with Slurm.\n" } else { &text })?;
    }
    if !troubles.is_empty() {
        bail!("{}", troubles.join("; "));
    }
    Ok(if steps.is_empty() { Outcome::Done } else { Outcome::Drift })
}

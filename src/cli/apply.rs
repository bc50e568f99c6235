//! `slurm-azbatch apply`: shows the plan, asks, and takes steps until only jobs are in the way.

use std::fs::File;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::{Outcome, print, progress};
use crate::apply::{Plan, daemon};
use azbatch_core::config::Config;
use azbatch_core::model::BadInput;
use azbatch_slurm::folder::Folder;
use azbatch_slurm::installation;
use azbatch_sys::{config_file, confirm};

/// How long idle nodes are given to power down, and steps to be repeated, without `--wait`.
const BRIEFLY: Duration = Duration::from_secs(30);
/// While jobs end one by one, Slurm reads its files no more often than this.
const BETWEEN_RELOADS: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Show what would change, change nothing, and exit with 3 if there is something to do
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Wait for the jobs that are in the way, and finish
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    /// Print only what remains to be done
    #[arg(long, short, requires = "yes")]
    quiet: bool,
    /// For `cluster create`, which may make the controllers before the pools
    #[arg(long, hide = true)]
    skip_missing_pools: bool,
}

pub(super) fn run(config: Option<&Path>, arguments: &Arguments) -> Result<Outcome> {
    let config = config_file::load(config)?;
    let folder = installation::slurm_folder(&config);
    let _lock = (!arguments.dry_run).then(|| prepare(&config, &folder)).transpose()?;
    ensure!(
        daemon::is_controller(&config) || daemon::pid().is_some(),
        BadInput(format!("run this on the controller, which is {}", config.slurm.controllers.join(" or ")))
    );
    let plan = Plan::new(&config, &folder, arguments.skip_missing_pools)?;
    plan.warnings().iter().for_each(|warning| progress(&format!("slurm-azbatch: warning: {warning}")));

    let (actions, remaining) = (plan.actions(), plan.remaining());
    let has_work = !actions.is_empty() || !remaining.is_empty();
    // A run that neither asks nor waits says at its end what has to wait.
    let tells_later = arguments.yes && !arguments.wait && !arguments.dry_run && !actions.is_empty();
    let shown = if tells_later || arguments.quiet { &[][..] } else { &remaining };
    if !arguments.quiet {
        let lists =
            [list("To do:", &actions), list("Has to wait:", shown), list("Under way:", &plan.under_way())];
        let verdict = if has_work { "" } else { "Nothing to do: the cluster matches the config.\n" };
        print(&format!("{}{}{verdict}", plan.diff(), lists.concat()))?;
    }
    if arguments.dry_run {
        return Ok(if has_work { Outcome::Drift } else { Outcome::Done });
    }
    if !actions.is_empty() || (arguments.wait && has_work) {
        confirm::ask("Apply this?", arguments.yes)?;
    } else {
        return print(&if arguments.quiet { what_remains(&remaining, shown) } else { String::new() })
            .map(|()| Outcome::Done);
    }

    let (plan, has_reloaded) = take_steps(&config, &folder, plan, arguments)?;
    azbatch_controller::privacy::guard(&config);
    let remaining = plan.remaining();
    if has_reloaded && !arguments.quiet && (config.slurm.controllers.len() > 1 || folder.has_sites_own()?) {
        progress(
            "Any controller or node with its own copy of Slurm's files needs the new ones, and a restart.",
        );
    }
    let done =
        if remaining.is_empty() && !arguments.quiet { "Done: the cluster matches the config.\n" } else { "" };
    print(&format!("{}{done}", what_remains(&remaining, shown)))?;
    Ok(Outcome::Done)
}

/// Gives the last plan, and whether Slurm has read new files.
fn take_steps<'a>(
    config: &'a Config,
    folder: &'a Folder,
    mut plan: Plan<'a>,
    arguments: &Arguments,
) -> Result<(Plan<'a>, bool)> {
    let (mut last_progress, mut last_reload, mut shown) = (Instant::now(), None::<Instant>, plan.remaining());
    loop {
        let is_early = last_progress.elapsed() < BRIEFLY;
        let may_reload = !(plan.keeps_old_lines() && arguments.wait && !is_early)
            || last_reload.is_none_or(|at| at.elapsed() > BETWEEN_RELOADS);
        let has_acted = !plan.actions().is_empty();
        if has_acted && plan.carry_out(may_reload)? {
            last_progress = last_reload.map_or_else(Instant::now, |_| last_progress);
            last_reload = Some(Instant::now());
        } else {
            sleep(Duration::from_secs(if is_early { 1 } else { 10 }));
        }
        ensure!(
            config_file::load(Some(&config.path))?.text() == config.text(),
            "the config has changed meanwhile; apply again"
        );
        plan = Plan::new(config, folder, arguments.skip_missing_pools)?;

        let (actions, remaining) = (plan.actions(), plan.remaining());
        let is_over = match arguments.wait {
            true => remaining.is_empty(),
            false => remaining.is_empty() || plan.waits_for_jobs() || !is_early,
        };
        if actions.is_empty() && is_over {
            return Ok((plan, last_reload.is_some()));
        }
        if !arguments.wait && last_progress.elapsed() > 4 * BRIEFLY {
            bail!("something keeps undoing these changes, so apply again later: {}", actions.join("; "));
        }
        if arguments.wait && remaining != shown {
            remaining
                .iter()
                .filter(|it| !shown.contains(it))
                .for_each(|line| progress(&format!("waiting: {line}")));
            shown = remaining;
        }
    }
}

/// Refuses what could only fail half-way, and keeps a second `apply` out.
fn prepare(config: &Config, folder: &Folder) -> Result<File> {
    ensure!(azbatch_sys::user::is_root(), BadInput("this needs root; run it with sudo".to_owned()));
    if let Some(problem) = installation::problems(config, folder)?.into_iter().next() {
        bail!(BadInput(problem));
    }
    let lock = File::open(&folder.0).with_context(|| format!("cannot open {}", folder.0.display()))?;
    // Not every network file system can lock a folder, and two runs do no harm that one would not.
    if let Err(std::fs::TryLockError::WouldBlock) = lock.try_lock() {
        bail!("another `apply` is running; let it end, or stop it");
    }
    Ok(lock)
}

fn list(heading: &str, lines: &[String]) -> String {
    let items: String = lines.iter().map(|line| format!("  {line}\n")).collect();
    if items.is_empty() { items } else { format!("{heading}\n{items}") }
}

fn what_remains(remaining: &[String], shown: &[String]) -> String {
    const ADVICE: &str = "Not finished; run `slurm-azbatch apply` again later, or with --wait";
    if !remaining.is_empty() && remaining == shown {
        format!("{ADVICE}.\n")
    } else {
        list(&format!("{ADVICE}:"), remaining)
    }
}

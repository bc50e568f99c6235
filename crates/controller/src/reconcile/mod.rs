//! The reconciler: observe, plan, record, act.
//!
//! `watch`, `errand` and `apply` know the world only through the `Cloud`, `Slurm` and `Clock` traits, so
//! the simulation runs them as they are. `running` adds the real clock, threads and files.

pub mod apply;
mod crew;
pub mod errand;
pub mod narrate;
mod running;
pub mod watch;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use azbatch_sys::config_file::ConfigFile;

use apply::SlurmReader;
use azbatch_core::config::Config;
use azbatch_core::model::Clock;
use azbatch_core::plan::{self, Plan};
use azbatch_state::accounting::Accounting;
use azbatch_state::ledger::{ReconcilerLock, Store};
use azbatch_sys::clock::SystemClock;
use crew::Crew;
use running::{Ending, Reconciler, Until};
use watch::Watch;

/// Runs until another reconciler takes over.
pub fn follow(config: (ConfigFile, Config)) -> Result<()> {
    refuse_a_stranger(&config.1)?;
    let state_dir = config.1.state_dir.clone();
    let mut config = Some(config);
    while let Some((current, lock)) = config.take().zip(ReconcilerLock::take_over(&state_dir, || false)?) {
        let mut reconciler = Reconciler::new(current)?;
        if reconciler.run(&lock, Until::Replaced) == Ending::LockLost {
            config = Some(reconciler.into_config());
        }
    }
    Ok(())
}

/// Under another user, it would displace a reconciler that works, and buy VMs that it cannot give to Slurm.
fn refuse_a_stranger(config: &Config) -> Result<()> {
    if azbatch_sys::user::is_root() {
        return Ok(());
    }
    // Such as `slurm(64030)`. A controller that does not answer may be about to start.
    let slurm_user =
        azbatch_slurm::Client::new(config).settings().ok().and_then(|mut all| all.remove("SlurmUser"));
    match slurm_user.filter(|user| !user.ends_with(&format!("({})", azbatch_sys::user::own_uid()))) {
        Some(user) => bail!(
            "the reconciler must run as root or as SlurmUser, which is {user}; \
             set User= with `systemctl edit slurm-azbatch`"
        ),
        None => Ok(()),
    }
}

/// Runs while any VM, request, cool-down or drain of ours exists, unless another reconciler does.
pub fn run_detached(mut config: (ConfigFile, Config)) -> Result<()> {
    while let Some(lock) = ReconcilerLock::try_acquire(&config.1.state_dir)? {
        let mut reconciler = Reconciler::new(config)?;
        let ending = reconciler.run(&lock, Until::Idle);
        // A hook that wrote just now saw the lock held, and counts on us.
        drop(lock);
        if ending == Ending::Replaced || (ending == Ending::Done && !reconciler.has_news()) {
            break;
        }
        config = reconciler.into_config();
    }
    Ok(())
}

/// Runs until Batch agrees with Slurm, and leaves a detached reconciler to look after what remains.
pub fn settle(config: (ConfigFile, Config)) -> Result<()> {
    let Some(lock) = ReconcilerLock::try_acquire(&config.1.state_dir)? else {
        log::info!("a reconciler is running already; `slurm-azbatch status` shows what it is doing");
        return Ok(());
    };
    let path = config.1.path.clone();
    let mut reconciler = Reconciler::new(config)?;
    reconciler.run(&lock, Until::Settled);
    drop(lock);
    if !reconciler.is_idle() || reconciler.has_news() {
        start_detached(&path)?;
    }
    match reconciler.troubles() {
        [] => Ok(()),
        troubles => bail!("{}", troubles.join("; ")),
    }
}

fn start_detached(config: &Path) -> Result<()> {
    let mut command = Command::new(azbatch_sys::process::sibling("slurm-azbatch")?);
    command.args(["reconcile", "--detached", "--config"]).arg(config);
    azbatch_sys::process::spawn_detached(&mut command).map(drop).context("cannot start a reconciler")
}

/// What a round would do now, and why any pool could not be judged. Changes nothing.
pub fn dry_run(config: &Config) -> Result<(Plan, Vec<String>)> {
    let mut ledger = Store::new(&config.state_dir).read()?;
    let mut watch = Watch::default();
    let enrolled = plan::plan(config, &mut ledger, &watch.observed, SystemClock.now());
    watch.follow(&ledger, &enrolled);

    let mut crew = Crew::new(|_| {});
    crew.send(watch.errands(SystemClock.now()));
    while watch.is_waiting() {
        for report in crew.reports(std::time::Duration::from_secs(1)) {
            watch.absorb(report);
        }
    }
    let slurm = azbatch_slurm::Client::new(config);
    watch.observed.slurm = Some(SlurmReader::default().read(&slurm, &config.cluster, SystemClock.now())?);
    watch.observed.spending = Accounting::spending_once(config, &ledger, SystemClock.now());
    // However long the slowest account took, every listing counts as fresh.
    let now = SystemClock.now();
    watch.observed.pools.values_mut().filter_map(|sight| sight.view.as_mut()).for_each(|view| view.at = now);
    let plan = plan::plan(config, &mut ledger, &watch.observed, now);
    Ok((plan, running::pool_troubles(&ledger)))
}

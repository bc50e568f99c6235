//! The ways in which a reconciler is run.

use std::sync::Once;

use anyhow::{Result, bail, ensure};
use azbatch_core::config::Config;
use azbatch_core::plan::Plan;
use azbatch_state::ledger::ReconcilerLock;
use azbatch_sys::config_file::ConfigFile;
use azbatch_sys::user;

use super::machine::Machine;
use super::ports::Store;
use super::reconciler::{Ending, Reconciler, Until};
use crate::comeback;
use crate::detach::ensure_reconciler;

/// Runs a reconciler, and then lets go of the lock.
fn run(
    file: ConfigFile,
    config: Config,
    lock: ReconcilerLock,
    until: Until,
) -> Result<(Reconciler<Machine>, Ending)> {
    let machine = Machine::new(file, &config, Some(lock))?;
    let mut reconciler = Reconciler::new(config, machine)?;
    let ending = reconciler.run(until);
    reconciler.host.lock = None;
    if ending == Ending::LockLost {
        log::warn!("the lock in state_dir is no longer ours; standing by until it can be taken again");
    }
    Ok((reconciler, ending))
}

/// Runs until another reconciler takes over.
pub fn follow(mut file: ConfigFile, mut config: Config) -> Result<()> {
    refuse_a_stranger(&config)?;
    while let Some(lock) = ReconcilerLock::take_over(&config.state_dir, || false)? {
        let (reconciler, Ending::LockLost) = run(file, config, lock, Until::Replaced)? else { break };
        (file, config) = (reconciler.host.config_file, reconciler.config);
    }
    Ok(())
}

/// Under another user, it would displace a reconciler that works, and buy VMs that it cannot give to Slurm.
fn refuse_a_stranger(config: &Config) -> Result<()> {
    if user::is_root() {
        return Ok(());
    }
    // Slurm shows it as `slurm(64030)`. A controller that does not answer may be about to start.
    let slurm_user =
        azbatch_slurm::Client::new(config).settings().ok().and_then(|mut all| all.remove("SlurmUser"));
    match slurm_user.filter(|name| !name.ends_with(&format!("({})", user::own_uid()))) {
        Some(name) => bail!(
            "the reconciler must run as root or as SlurmUser, which is {name}; \
             set User= with `systemctl edit slurm-azbatch`"
        ),
        None => Ok(()),
    }
}

/// Runs while any VM, request, cool-down or drain of ours exists, unless another reconciler does.
pub fn run_detached(mut file: ConfigFile, mut config: Config) -> Result<()> {
    let comeback = Once::new();
    while let Some(lock) = ReconcilerLock::replace_older(&config.state_dir)? {
        comeback.call_once(|| comeback::arrange(&config));
        let (reconciler, ending) = run(file, config, lock, Until::Idle)?;
        // A hook that wrote just now saw the lock held, and counts on us.
        if ending == Ending::Replaced || (ending == Ending::Done && !reconciler.host.ledger_has_changed()) {
            break;
        }
        (file, config) = (reconciler.host.config_file, reconciler.config);
    }
    Ok(())
}

/// Runs until Batch agrees with Slurm, and leaves a detached reconciler to look after what remains.
pub fn settle(file: ConfigFile, config: Config) -> Result<()> {
    let Some(lock) = ReconcilerLock::replace_older(&config.state_dir)? else {
        log::info!("a reconciler is running already; `slurm-azbatch status` shows what it is doing");
        return Ok(());
    };
    let (reconciler, _) = run(file, config, lock, Until::Settled)?;
    if !reconciler.idle || reconciler.host.ledger_has_changed() {
        ensure_reconciler(&reconciler.config)?;
    }
    ensure!(reconciler.troubles.is_empty(), "{}", reconciler.troubles.join("; "));
    Ok(())
}

/// What a round would do now, and why any Batch pool could not be judged. This changes nothing.
pub fn dry_run(file: ConfigFile, config: Config) -> Result<(Plan, Vec<String>)> {
    let machine = Machine::new(file, &config, None)?;
    let mut reconciler = Reconciler::new(config, machine)?;
    Ok((reconciler.preview()?, reconciler.troubles))
}

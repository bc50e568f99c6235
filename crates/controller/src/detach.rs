//! Starts a reconciler that outlives the program that needs it.

use std::process::Command;

use anyhow::{Context, Result};
use azbatch_core::config::Config;
use azbatch_state::ledger::ReconcilerLock;
use azbatch_sys::process;

/// The path that Slurm gives ResumeProgram in this variable is reused once that program has ended.
pub const RESUME_FILE: &str = "SLURM_RESUME_FILE";

/// A reconciler that holds the lock polls the ledger, and reads it once more after letting go.
pub fn ensure_reconciler(config: &Config) -> Result<()> {
    if ReconcilerLock::is_held(&config.state_dir) && !ReconcilerLock::is_held_by_older(&config.state_dir) {
        return Ok(());
    }
    let start = || {
        let mut command = Command::new(process::sibling("slurm-azbatch")?);
        command.args(["reconcile", "--detached", "--config"]).arg(&config.path).env_remove(RESUME_FILE);
        process::spawn_detached(&mut command)
    };
    start().map(drop).context("cannot start the reconciler")
}

//! Whether this user, on this machine, has the records in `state_dir` to go by.

use std::io::ErrorKind;
use std::sync::OnceLock;

use anyhow::{Result, bail};

use crate::apply::daemon;
use azbatch_controller::privacy;
use azbatch_core::config::Config;
use azbatch_state::history::History;
use azbatch_state::ledger::LedgerFile;

/// Fails where a report would otherwise show that nothing has run or been spent.
pub(super) fn ensure_present(config: &Config) -> Result<()> {
    // The package makes an empty folder on every machine, and a new controller has no records yet either.
    let is_in_use = || daemon::is_controller(config) || History::new(&config.state_dir).exists();
    let folder = config.state_dir.display();
    match LedgerFile::new(&config.state_dir).probe().map_err(|error| error.kind()) {
        Err(ErrorKind::PermissionDenied) => refuse(config),
        Err(ErrorKind::NotFound) if !config.state_dir.is_dir() && daemon::is_controller(config) => {
            bail!(
                "state_dir {folder} does not exist on this controller; mount or make it, or correct the config"
            )
        }
        Err(ErrorKind::NotFound) if !is_in_use() => {
            let controllers = Vec::from_iter(config.slurm.hosts().map(|(name, _)| name));
            bail!(
                "there are no records in state_dir {folder} here; ask on the controller, {}",
                controllers.join(" or ")
            )
        }
        _ => Ok(()),
    }
}

/// Also fails if Slurm hides others' jobs from this user, though nobody has closed the folder yet.
pub(super) fn ensure_jobs_may_be_read(config: &Config) -> Result<()> {
    ensure_present(config)?;
    // Slurm is asked once, since each question can take long while it is down.
    static IS_ALLOWED: OnceLock<bool> = OnceLock::new();
    if *IS_ALLOWED.get_or_init(|| privacy::close_state_dir_if_due(config).is_ok()) {
        Ok(())
    } else {
        refuse(config)
    }
}

fn refuse(config: &Config) -> Result<()> {
    bail!(
        "state_dir {} is not for you to read, as is the rule where Slurm has PrivateData; ask an administrator. \
         `why JOB` and `jobs` show your own jobs",
        config.state_dir.display()
    )
}

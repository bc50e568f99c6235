//! What Slurm's PrivateData hides is hidden in `state_dir` too, by closing the whole folder to other users.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use anyhow::{Context, Result};
use azbatch_core::config::Config;
use azbatch_slurm::Client;

/// The folder holds jobs, their users and accounts, and what those have used.
const HIDDEN: [&str; 5] = ["job", "usage", "user", "account", "all"];
const OTHERS: u32 = 0o007;

/// Fails if the folder should be closed and this user cannot close it. It is never opened again.
pub fn close_state_dir_if_due(config: &Config) -> Result<()> {
    let Some(mode) = config.state_dir.metadata().ok().map(|it| it.mode()).filter(|mode| mode & OTHERS != 0)
    else {
        return Ok(());
    };
    let hides = |list: &str| HIDDEN.iter().any(|word| list.to_ascii_lowercase().contains(word));
    if config.slurm.settings.get("PrivateData").is_some_and(hides)
        || Client::new(config).has_private_data(hides)
    {
        let folder = config.state_dir.display();
        fs::set_permissions(&config.state_dir, Permissions::from_mode(mode & !OTHERS)).with_context(
            || format!("Slurm has PrivateData, but {folder} cannot be closed; run `chmod o= {folder}`"),
        )?;
        log::info!("closed {folder} to other users, as Slurm has PrivateData");
    }
    Ok(())
}

/// For callers whose own work goes on regardless.
pub fn guard(config: &Config) {
    if let Err(error) = close_state_dir_if_due(config) {
        log::warn!("{error:#}");
    }
}

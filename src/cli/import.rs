//! `slurm-azbatch import`: prints our config for another tool's.

use std::path::PathBuf;

use anyhow::Result;

use super::{Outcome, print, progress};
use crate::import;

#[derive(clap::Subcommand)]
pub(crate) enum Verb {
    /// Print the config for a Batch Shipyard cluster
    ///
    /// What is left to fill in, and what could not be carried over, is listed on standard error.
    Shipyard {
        /// The folder with slurm.yaml, and with the pools' files, fs.yaml and credentials.yaml if there are any
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Use this existing controller, and leave out [deploy]; repeat it for backups
        #[arg(long = "controller", value_name = "NAME(ADDRESS)")]
        controllers: Vec<String>,
    },
}

pub(super) fn run(Verb::Shipyard { folder, controllers }: Verb) -> Result<Outcome> {
    let imported = import::shipyard(&folder, &controllers)?;
    let lists = [
        ("Placeholders that were never filled in:", &imported.placeholders),
        ("Keys that are not carried over:", &imported.left_behind),
        ("Notes:", &imported.notes),
    ];
    for (heading, items) in lists.iter().filter(|(_, items)| !items.is_empty()) {
        progress(&format!("{heading}\n  {}", items.join("\n  ")));
    }
    print(&imported.config)?;
    Ok(Outcome::Done)
}

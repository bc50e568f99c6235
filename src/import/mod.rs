//! `import shipyard`: turns a folder of Batch Shipyard's YAML files into our config.

mod deploy;
mod folder;
mod pools;
mod scheduling;
mod yaml;

use std::path::Path;

use anyhow::Result;

use azbatch_core::config::deploy::Role;
use azbatch_core::config::values::made_of;
use azbatch_core::config::{Config, Writer};
use azbatch_core::images::Review;
use azbatch_core::model::BadInput;
use folder::{Folder, STAND_IN};

pub(crate) struct Imported {
    pub config: String,
    /// Values that are still placeholders, by file, line and key.
    pub placeholders: Vec<String>,
    /// Keys that have no counterpart, by file, line and key.
    pub left_behind: Vec<String>,
    /// What differs from Shipyard, or is left to do.
    pub notes: Vec<String>,
}

/// With `controllers`, the config is for machines that exist; without, it has a `[deploy]` that makes them.
pub(crate) fn shipyard(path: &Path, controllers: &[String]) -> Result<Imported> {
    let folder = Folder::read(path)?;
    let mut notes = Vec::new();
    let config = convert(&folder, controllers, &mut notes)?;

    let parse = |text: &str| Config::parse(text, Path::new("azbatch.toml"));
    let parsed = parse(&config);
    if let Ok(config) = &parsed {
        let Review { refusals, warnings } = Review::of(config, config.sources(), Role::ALL);
        let refused = config.describe(&refusals).into_iter();
        notes.extend(refused.map(|it| format!("the result needs an edit before this can be made: {it}")));
        notes.extend(config.describe(&warnings));
    }
    if let Err(error) = parsed {
        // A fault in [deploy] alone is for the user to mend in the result, which is of use without it.
        let without_deploy = convert(&folder, &[STAND_IN.to_owned()], &mut Vec::new())?;
        if !controllers.is_empty() || parse(&without_deploy).is_err() {
            return Err(
                BadInput(format!("{} would give a config that is wrong: {error}", path.display())).into()
            );
        }
        notes.push(format!("the result needs an edit before it loads: {error}"));
    }
    Ok(Imported { config, placeholders: folder.placeholders(), left_behind: folder.left_behind(), notes })
}

fn convert(folder: &Folder, controllers: &[String], notes: &mut Vec<String>) -> Result<String, BadInput> {
    let deploys = controllers.is_empty();
    let cluster_id = folder.slurm().get("cluster_id");
    let cluster = cluster_id.read(|text| made_of(text, "-_"))?.ok_or_else(|| cluster_id.missing())?;
    let pools = pools::read(folder, notes)?;

    let mut out = Writer::default();
    out.comment("Imported from Batch Shipyard.");
    out.set("cluster", cluster);
    scheduling::write_slurm(folder, controllers, &mut out)?;
    pools::write(&pools, deploys, &mut out);
    scheduling::write_partitions(folder, &pools, &mut out)?;
    if deploys {
        deploy::write(folder, &pools, &mut out, notes)?;
    }
    notes.push(match deploys {
        true => "no credential is carried over: sign in with `az login`, and the cluster gets managed identities",
        false => "no credential is carried over: the controller's managed identity is used unless you set `auth`",
    }.to_owned());
    Ok(out.text().to_owned())
}

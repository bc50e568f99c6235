//! Finds the config file and reads it.

use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::{env, fs, io};

use crate::fs::{Stamp, StateDir};
use azbatch_core::config::{Config, DEFAULT_STATE_DIR};
use azbatch_core::model::BadInput;

const FILE_NAME: &str = "azbatch.toml";
const DEFAULT_PATH: &str = "/etc/slurm/azbatch.toml";
/// In `state_dir`, the config that the reconciler last ran on.
const LAST_GOOD: &str = "last-good-config.toml";
/// The one before the last that lost a pool.
const EARLIER: &str = "earlier-config.toml";
const LARGEST_FILE: u64 = 4 << 20;

/// Reads `given`, or else the config that the environment points to.
pub fn load(given: Option<&Path>) -> anyhow::Result<Config> {
    let path = find(given);
    let text = crate::fs::read_text(&path, LARGEST_FILE).map_err(|error| {
        let fix = match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::NotFound) => {
                "; ask on the controller, name the config with --config, or write one with `slurm-azbatch init`"
            }
            Some(io::ErrorKind::PermissionDenied) => "; the config holds no secret, so let everyone read it",
            _ => "",
        };
        BadInput(format!("{error:#}{fix}"))
    })?;
    Ok(Config::parse(&text, &path)?)
}

/// Like [`load`], for the programs that must go on while the file has a mistake, or VMs would bill unseen.
pub fn load_or_last_good(given: Option<&Path>) -> anyhow::Result<Config> {
    fall_back(given, |_| {})
}

/// The same for a program whose output nobody reads, so that the mistake must go to the log.
pub fn load_unattended(given: Option<&Path>) -> anyhow::Result<Config> {
    fall_back(given, |config| crate::log::keep(Some(&config.state_dir)))
}

fn fall_back(given: Option<&Path>, prepare: fn(&Config)) -> anyhow::Result<Config> {
    load(given).or_else(|error| {
        let Some(config) = last_good(&find(given)) else { return Err(error) };
        prepare(&config);
        log::error!("{error:#}; going on with the config as it was");
        Ok(config)
    })
}

/// Whether the environment points to no config.
pub fn is_missing() -> bool {
    find(None).try_exists().is_ok_and(|exists| !exists)
}

/// The line that ends a copy. It comes last so that the other lines keep their numbers.
fn origin(path: &Path) -> String {
    format!("\n# This is a copy of {path:?}.\n")
}

fn last_good(path: &Path) -> Option<Config> {
    // A file that has been removed or closed to us was meant to be.
    fs::File::open(path).ok()?;
    let folder = state_dir_of(Some(path));
    let config = read_copy(&StateDir::open(&folder).ok()?, LAST_GOOD, path)?;
    // The folder's owner could have written anything there, so root does not act on it as root.
    crate::user::give_up_root_for_owner_of(&folder).ok()?;
    Some(config)
}

fn read_copy(folder: &StateDir, name: &str, path: &Path) -> Option<Config> {
    let copy = String::from_utf8(folder.read(name).ok()??).ok()?;
    Config::parse(copy.strip_suffix(&origin(path))?, path).ok()
}

/// The last config with a pool that the next one lacked. Root does not trust another user's folder for it.
pub fn earlier(config: &Config) -> Option<Config> {
    let is_trusted = !crate::user::is_root() || config.state_dir.metadata().ok()?.uid() == 0;
    read_copy(&StateDir::open(&config.state_dir).ok()?, EARLIER, &config.path).filter(|_| is_trusted)
}

pub fn keep_as_last_good(config: &Config) -> anyhow::Result<()> {
    let (folder, copy) =
        (StateDir::open(&config.state_dir)?, config.text().to_owned() + &origin(&config.path));
    if folder.read(LAST_GOOD)?.as_deref() == Some(copy.as_bytes()) {
        return Ok(());
    }
    if read_copy(&folder, LAST_GOOD, &config.path).is_some_and(|old| config.clone().keep_tables_of(&old) > 0)
    {
        folder.rename(LAST_GOOD, EARLIER)?;
    }
    let mode = if crate::fs::is_world_readable(&config.path) { 0o644 } else { 0o600 };
    folder.write(LAST_GOOD, copy, mode)
}

/// [`load`] or [`load_unattended`].
pub type Loader = fn(Option<&Path>) -> anyhow::Result<Config>;

/// The config's file, for a program that reads it again whenever it is saved.
pub struct ConfigFile {
    path: PathBuf,
    /// The version of the file that was last read or tried.
    stamp: Option<Stamp>,
}

impl ConfigFile {
    /// The version is noted first, so that a save during the read is seen as a change.
    pub fn open(given: Option<&Path>, load: Loader) -> anyhow::Result<(ConfigFile, Config)> {
        let path = find(given);
        let file = ConfigFile { stamp: stamp_of(&path), path };
        load(Some(&file.path)).map(|config| (file, config))
    }

    /// Reads the file again if it has been saved since. Each save is tried once.
    pub fn load_if_saved(&mut self) -> Option<anyhow::Result<Config>> {
        let stamp = stamp_of(&self.path);
        (std::mem::replace(&mut self.stamp, stamp) != stamp).then(|| load(Some(&self.path)))
    }
}

fn stamp_of(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(Stamp::from)
}

/// `state_dir` as far as it can be told from a config that does not load, so that the failure can be logged.
pub fn state_dir_of(given: Option<&Path>) -> PathBuf {
    let path = find(given);
    let text = crate::fs::read_text(&path, LARGEST_FILE).unwrap_or_default();
    let (document, _) = toml::de::DeTable::parse_recoverable(&text);
    let state_dir = document.get_ref().get("state_dir").and_then(|value| value.get_ref().as_str());
    path.parent().unwrap_or(&path).join(state_dir.unwrap_or(DEFAULT_STATE_DIR))
}

/// The first of `given`, `$SLURM_AZBATCH_CONFIG` and [`found_by_hooks`], as an absolute path.
fn find(given: Option<&Path>) -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let path = given.map(Path::to_owned).or_else(|| variable("SLURM_AZBATCH_CONFIG"));
    let path = path.unwrap_or_else(|| found_by_hooks(variable("SLURM_CONF").as_deref()));
    path::absolute(&path).unwrap_or(path)
}

/// The config that a hook reads when Slurm runs it with this `SLURM_CONF`.
pub fn found_by_hooks(slurm_conf: Option<&Path>) -> PathBuf {
    let beside = slurm_conf.map(|slurm_conf| slurm_conf.with_file_name(FILE_NAME));
    // A file that we may not look at is an error to report, not a reason to drive another cluster.
    beside.filter(|path| path.try_exists().unwrap_or(true)).unwrap_or_else(|| DEFAULT_PATH.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_save_since_the_read_is_seen_once_even_with_the_same_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let time = file.path().metadata().unwrap().modified().unwrap();
        let save = |max_nodes: &str| {
            std::fs::write(
                &file,
                format!(
                    "cluster = 'demo'\nslurm.controllers = ['head']\n\
 batch.main.endpoint = 'https://a.example'\n[pools.a]\nmax_nodes = {max_nodes}"
                ),
            )
            .unwrap();
            file.as_file().set_modified(time).unwrap();
        };
        save("1");
        let (mut watched, _) = ConfigFile::open(Some(file.path()), load).unwrap();
        assert!(watched.load_if_saved().is_none());

        save("many");
        assert!(watched.load_if_saved().unwrap().is_err());
        assert!(watched.load_if_saved().is_none());
        save("20");
        assert_eq!(watched.load_if_saved().unwrap().unwrap().node_sets[0].max_nodes, 20);
    }
}

//! A JSON file in `state_dir` with a format number.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use azbatch_sys::fs::StateDir;

#[derive(Serialize, Deserialize)]
struct Stored<Content> {
    format: u64,
    #[serde(flatten)]
    content: Content,
}

/// `None` if there is no such file. A damaged one gives an error for which [`is_damage`] holds.
pub fn read<T: DeserializeOwned>(state_dir: &Path, name: &str, newest: u64) -> Result<Option<T>> {
    let path = state_dir.join(name);
    let bytes = match std::fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
    };
    if let Ok(Stored { format, content: IgnoredAny }) = serde_json::from_slice(&bytes) {
        ensure!(
            format <= newest,
            "{} has format {format}, and this release knows only format {newest}; upgrade slurm-azbatch",
            path.display()
        );
    }
    let damaged = || format!("{} is damaged; mend it, or restore it from a backup", path.display());
    serde_json::from_slice(&bytes).map(Some).with_context(damaged)
}

/// Like [`read`], but a damaged file counts as an empty one.
pub fn read_or_default<T: DeserializeOwned + Default>(
    state_dir: &Path,
    name: &str,
    newest: u64,
) -> Result<T> {
    match read(state_dir, name, newest) {
        Err(error) if is_damage(&error) => {
            log::warn!("{error:#}");
            Ok(T::default())
        }
        content => Ok(content?.unwrap_or_default()),
    }
}

/// A damaged file is put aside first, so that what it holds can still be saved.
pub fn write<T: Serialize + DeserializeOwned>(
    state_dir: &Path,
    name: &str,
    format: u64,
    content: &T,
) -> Result<()> {
    let dir = StateDir::create(state_dir)?;
    if read::<T>(state_dir, name, format).is_err_and(|error| is_damage(&error)) {
        dir.rename(name, &format!("{name}.damaged"))?;
    }
    dir.write(name, serde_json::to_string_pretty(&Stored { format, content })? + "\n", 0o644)
}

fn is_damage(error: &anyhow::Error) -> bool {
    error.is::<serde_json::Error>()
}

//! The file through which the reconciler tells prologs how their jobs stand. Nothing in it needs to last.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use azbatch_core::model::starts::Starts;
use azbatch_sys::fs::StateDir;

const FILE: &str = "starts.json";

pub fn write(state_dir: &Path, starts: &Starts) -> Result<()> {
    StateDir::open(state_dir)?.write(FILE, serde_json::to_vec(starts)?, 0o644)
}

/// Reads the file each time that it has changed.
pub struct Watcher {
    path: PathBuf,
    seen: Option<SystemTime>,
    starts: Starts,
}

impl Watcher {
    pub fn new(state_dir: &Path) -> Watcher {
        Watcher { path: state_dir.join(FILE), seen: None, starts: Starts::default() }
    }

    /// A file that cannot be read leaves things as they were.
    pub fn latest(&mut self) -> &Starts {
        let modified = self.path.metadata().and_then(|file| file.modified()).ok();
        let read = || serde_json::from_slice(&std::fs::read(&self.path).ok()?).ok();
        if let Some(starts) = (modified != self.seen).then(read).flatten() {
            (self.seen, self.starts) = (modified, starts);
        }
        &self.starts
    }
}

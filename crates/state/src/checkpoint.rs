//! A saved meter. It is only a cache: whoever finds it missing or damaged reads the history instead.

use std::path::Path;

use anyhow::Result;

use crate::fingerprint::fingerprint;
use crate::meter::Meter;
use azbatch_sys::fs::StateDir;

const FILE: &str = "history.cache";

/// An empty meter unless this very release has saved one whole.
pub fn read(state_dir: &Path) -> Meter {
    let read = || {
        let text = std::fs::read_to_string(state_dir.join(FILE)).ok()?;
        let (_, json) = text.split_once('\n').filter(|(first, json)| *first == heading(json))?;
        serde_json::from_str(json).ok()
    };
    read().unwrap_or_default()
}

pub fn write(state_dir: &Path, meter: &Meter) -> Result<()> {
    let json = serde_json::to_string(meter)?;
    StateDir::open(state_dir)?.write(FILE, format!("{}\n{json}", heading(&json)), 0o644)
}

fn heading(json: &str) -> String {
    format!("slurm-azbatch {} {:016x}", env!("CARGO_PKG_VERSION"), fingerprint(json))
}

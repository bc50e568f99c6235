//! Prices that an administrator has set for time that had passed. They are only ever added to.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::product::Product;
use crate::stored;
use azbatch_core::model::Time;
use azbatch_sys::fs::StateDir;

const FILE: &str = "corrections.json";
const LOCK: &str = "corrections.lock";
const FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    pub at: Time,
    pub user: String,
    pub reason: String,
    /// Without a size, it holds for every size.
    #[serde(flatten)]
    pub product: Product,
    pub currency: String,
    pub from: Time,
    pub to: Time,
    pub per_hour: f64,
}

#[derive(Default, Serialize, Deserialize)]
struct File {
    corrections: Vec<Correction>,
}

/// Oldest first.
pub fn read(state_dir: &Path) -> Result<Vec<Correction>> {
    Ok(stored::read::<File>(state_dir, FILE, FORMAT)?.unwrap_or_default().corrections)
}

pub fn add(state_dir: &Path, new: &[Correction]) -> Result<()> {
    let lock = StateDir::open(state_dir)?.append(LOCK, 0o600)?;
    lock.lock().with_context(|| format!("cannot lock {}", state_dir.join(LOCK).display()))?;
    stored::write(state_dir, FILE, FORMAT, &File { corrections: [&read(state_dir)?, new].concat() })
}

//! The file of an administrator's orders. It is apart from the ledger, so that it outlasts the loss of that.

use std::path::Path;

use anyhow::{Context, Result};

use crate::stored;
use azbatch_core::model::orders::Orders;
use azbatch_sys::fs::StateDir;

const FILE: &str = "orders.json";
const LOCK: &str = "orders.lock";
const FORMAT: u64 = 1;

pub fn read(state_dir: &Path) -> Result<Orders> {
    Ok(stored::read(state_dir, FILE, FORMAT)?.unwrap_or_default())
}

/// A damaged file is put aside, since it must not stand in the way of a `pause`.
pub fn change(state_dir: &Path, edit: impl FnOnce(&mut Orders)) -> Result<()> {
    let lock = StateDir::open(state_dir)?.append(LOCK, 0o600)?;
    lock.lock().with_context(|| format!("cannot lock {}", state_dir.join(LOCK).display()))?;
    let mut orders = stored::read_or_default(state_dir, FILE, FORMAT)?;
    edit(&mut orders);
    stored::write(state_dir, FILE, FORMAT, &orders)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_in_orders_of_format_1_is_lost() {
        let (dir, stored) =
            (tempfile::tempdir().unwrap(), include_str!("../../../tests/data/formats/orders-1.json"));
        std::fs::write(dir.path().join(FILE), stored).unwrap();
        change(dir.path(), |_| ()).unwrap();
        assert_eq!(std::fs::read_to_string(dir.path().join(FILE)).unwrap(), stored);
    }
}

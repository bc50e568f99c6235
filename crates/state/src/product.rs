//! What a price is for.

use serde::{Deserialize, Serialize};

use azbatch_core::config::Source;
use azbatch_core::model::Priority;
use azbatch_core::model::ledger::{Ledger, PoolRecord};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Product {
    /// The name that the source had at the time.
    pub pool: String,
    /// The bill name of its Batch pool, which a history of format 1 lacks.
    pub batch_pool: Option<String>,
    /// In lower case; empty if unknown.
    pub size: String,
    pub priority: Priority,
}

impl Product {
    pub fn new(pool: &str, batch_pool: Option<String>, size: &str, priority: Priority) -> Product {
        Product { pool: pool.to_owned(), batch_pool, size: size.to_ascii_lowercase(), priority }
    }

    /// What `source` buys at present. Batch's word on the size goes before the config's.
    pub fn of(source: &Source, ledger: &Ledger) -> Product {
        let listed = ledger.pools.get(&source.key).and_then(|record| record.vm_size.as_deref());
        Product::sized(source, listed.or(source.vm_size.as_deref()).unwrap_or_default())
    }

    pub fn sized(source: &Source, size: &str) -> Product {
        Product::new(&source.name, Some(source.account.bill_name(&source.pool_id)), size, source.priority)
    }

    /// The VMs of a Batch pool in the ledger.
    pub fn in_pool(name: &str, record: &PoolRecord, priority: Priority) -> Product {
        let size = record.vm_size.as_deref().unwrap_or_default();
        Product::new(name, Some(record.account.bill_name(&record.pool_id)), size, priority)
    }
}

//! Finds Batch pools by their mark, for when one has left the config and the ledger is lost.

use std::collections::BTreeMap;
use std::time::Duration;

use azbatch_core::config::Config;
use azbatch_core::model::ledger::{PoolRecord, PoolRecords};
use azbatch_core::model::{Place, PoolKey};
use azbatch_core::plan::ownership::{self, Identity};

use super::ports::Host;

const EVERY: Duration = Duration::from_secs(3600);
const AFTER_AN_ERROR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Sweep {
    /// When each account is next to be listed, on the monotonic clock. One that is absent is due at once.
    due: BTreeMap<String, Duration>,
    found: PoolRecords,
    /// The pools that the ledger held after the last round.
    recorded: Vec<PoolKey>,
}

impl Sweep {
    /// Lists the accounts that are due, in the background.
    pub fn advance(&mut self, config: &Config, place: &Place, host: &mut impl Host) {
        let now = host.elapsed();
        for account in config.accounts.values() {
            if self.due.get(&account.endpoint).is_some_and(|due| *due > now) {
                continue;
            }
            let Some(pools) = host.list_pools(account) else { continue };
            self.due
                .insert(account.endpoint.clone(), now + if pools.is_ok() { EVERY } else { AFTER_AN_ERROR });
            let pools = pools.inspect_err(|error| log::debug!("cannot list {}: {error:#}", account.endpoint));
            // Two tables may reach one account by different endpoints.
            let is_configured = |id: &str| {
                let namesakes = config.sources().filter(|source| source.pool_id.eq_ignore_ascii_case(id));
                namesakes.map(|source| &source.account).any(|other| {
                    other.endpoint.eq_ignore_ascii_case(&account.endpoint)
                        || other.account_name.eq_ignore_ascii_case(&account.account_name)
                })
            };
            let us = Identity::of_machine(config, place);
            for pool in ownership::strays(&us, &pools.unwrap_or_default(), is_configured) {
                let (pool_id, account) = (pool.id.clone(), account.clone());
                let key = PoolKey::new(&account, &pool_id);
                self.found.insert(key, PoolRecord { pool_id, account, ..PoolRecord::default() });
            }
        }
    }

    /// Puts what has been found into the ledger, where it is emptied like any pool that has left the config.
    pub fn enrol(&mut self, pools: &mut PoolRecords) {
        // Only the planner takes a pool out, so the ledger has been lost or replaced.
        if self.recorded.iter().any(|key| !pools.contains_key(key)) {
            self.due.clear();
        }
        for (key, record) in std::mem::take(&mut self.found) {
            pools.entry(key).or_insert(record);
        }
    }

    /// Takes note of the ledger's pools as the planner has left them.
    pub fn follow(&mut self, pools: &PoolRecords) {
        self.recorded = pools.keys().cloned().collect();
    }

    /// Some account has yet to be listed for the first time.
    pub fn is_unfinished(&self, config: &Config) -> bool {
        config.accounts.values().any(|account| !self.due.contains_key(&account.endpoint))
    }
}

//! Between listings, one cheap question to each account shows which of its Batch pools have changed.
//!
//! Batch's counts may lag, so they only bring a listing forward. Nothing else is decided from them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use azbatch_core::model::{Account, Census};

use super::ports::Azure;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Batch counts ten pools in a request, so this makes at most 400 requests a minute.
const FOR_EACH_POOL: Duration = Duration::from_millis(15);
const AFTER_AN_ERROR: Duration = Duration::from_secs(20);

/// By endpoint. Times are the monotonic clock's.
#[derive(Default)]
pub struct Glances(BTreeMap<String, Glance>);

struct Glance {
    account: Account,
    due: Duration,
    /// By the pool's id in lower case.
    last: HashMap<String, Census>,
}

impl Glances {
    pub fn watch_only<'a>(&mut self, accounts: impl IntoIterator<Item = &'a Account>) {
        let wanted = BTreeMap::from_iter(accounts.into_iter().map(|account| (&account.endpoint, account)));
        self.0.retain(|endpoint, glance| wanted.get(endpoint) == Some(&&glance.account));
        for (endpoint, account) in wanted {
            let new = || Glance { account: account.clone(), due: Duration::ZERO, last: HashMap::new() };
            self.0.entry(endpoint.clone()).or_insert_with(new);
        }
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.0.values().map(|glance| glance.due).min()
    }

    /// Tells `changed` of each pool whose counts are not those of the last glance, by its endpoint and its id.
    pub fn take(
        &mut self,
        azure: &mut impl Azure,
        now: Duration,
        mut changed: impl FnMut(&str, &str, Census),
    ) {
        for (endpoint, glance) in self.0.iter_mut().filter(|(_, glance)| glance.due <= now) {
            match azure.census(&glance.account) {
                None => {}
                Some(Ok(pools)) => {
                    let news = pools.iter().filter(|(id, census)| glance.last.get(id) != Some(census));
                    news.for_each(|(id, census)| changed(endpoint, id, *census));
                    glance.due = now + SHORTEST_PAUSE.max(FOR_EACH_POOL.saturating_mul(pools.len() as u32));
                    glance.last = pools.into_iter().collect();
                }
                Some(Err(error)) => {
                    log::debug!("cannot count the VMs of {}: {error:#}", glance.account.name);
                    glance.due = now + AFTER_AN_ERROR;
                }
            }
        }
    }
}

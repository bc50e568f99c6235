//! All that the reconciler's loop knows of the world.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use azbatch_core::config::{Config, Source};
use azbatch_core::model::event::Event;
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::orders::Orders;
use azbatch_core::model::starts::Starts;
use azbatch_core::model::{Account, Census, Clock, Place, Slurm, Time};
use azbatch_core::plan::ownership::AccountPool;
use azbatch_state::account_tree::{AccountTree, Parents};
use azbatch_state::corrections::Correction;
use azbatch_state::history::Events;
use azbatch_state::meter::Meter;
use azbatch_state::prices::PriceBook;
use azbatch_state::product::Product;

use super::batch_call::{BatchCall, BatchReply};

/// The machine on which a reconciler runs.
pub trait Host: Clock + Azure + Store {
    /// Reads the config again if it has been saved since. Each save is tried once.
    fn saved_config(&mut self) -> Option<Result<Config>>;
    /// The last config with a pool that has left since.
    fn earlier_config(&self, config: &Config) -> Option<Config>;
    fn place(&mut self, config: &Config) -> Place;
    fn slurm(&self, config: &Config) -> impl Slurm;
    /// Closes `state_dir` if Slurm has PrivateData. This looks now and then, and never waits.
    fn keep_records_private(&mut self, config: &Config);
    /// Starts to ask slurmdbd unless that is under way, and gives the answer if it comes within `patience`.
    fn account_parents(&mut self, config: &Config, patience: Duration) -> Option<Result<Parents>>;
    /// Tells the prologs of waiting jobs how those stand. They end by themselves if this fails.
    fn tell_prologs(&mut self, starts: Starts);
    /// Tells the VM at each address its name. This never waits, and may lose some.
    fn announce(&mut self, names: Vec<(String, IpAddr)>, port: u16);
}

/// Calls run in the background, so that a hung account delays no other.
pub trait Azure {
    /// Each call is answered by exactly one reply.
    fn start(&mut self, call: BatchCall);
    /// Waits up to `patience` for one reply, and gives all that have come.
    fn replies(&mut self, patience: Duration) -> Vec<BatchReply>;
    /// Starts to look up the price unless that is under way, and gives the answer once there is one.
    fn list_price(&mut self, source: &Source, product: &Product, currency: &str) -> Option<Result<f64>>;
    /// The same for the list of an account's pools.
    fn list_pools(&mut self, account: &Account) -> Option<Result<Vec<AccountPool>>>;
    /// The same for the counts of their VMs, by each pool's id in lower case.
    fn census(&mut self, account: &Account) -> Option<Result<Vec<(String, Census)>>>;
}

/// What is kept in `state_dir`.
pub trait Store {
    /// Runs `change` on the current ledger, and saves the result. The inner result is the save's. After a
    /// failed save the changed ledger stays in force, and every later update tries again.
    fn update_ledger<T>(&mut self, change: impl FnOnce(&mut Ledger) -> T) -> Result<(T, Result<()>)>;
    /// The ledger as the last update left it.
    fn ledger(&self) -> &Ledger;
    /// Whether anyone else, such as a hook, has written the ledger since then.
    fn ledger_has_changed(&self) -> bool;

    fn append_history(&mut self, events: Vec<Event>) -> Result<()>;
    fn history(&self) -> impl Events;
    fn read_checkpoint(&self) -> Meter;
    fn write_checkpoint(&mut self, meter: &Meter) -> Result<()>;
    fn read_account_tree(&self) -> Result<AccountTree>;
    fn write_account_tree(&mut self, tree: &AccountTree) -> Result<()>;
    fn read_corrections(&self) -> Result<Vec<Correction>>;
    fn read_orders(&self) -> Result<Orders>;
    fn read_prices(&self) -> Result<PriceBook>;
    fn write_prices(&mut self, book: &PriceBook) -> Result<()>;

    fn lock_status(&self) -> LockStatus;
    /// Asks the file system itself whether the lock is still ours, which costs more than `lock_status`.
    fn confirm_lock(&self) -> bool;
    /// Tells those who watch the reconciler that a round has been completed.
    fn heartbeat(&mut self, now: Time);
}

/// How it stands with the lock that makes this reconciler the only one.
#[derive(Clone, Copy, PartialEq)]
pub enum LockStatus {
    Held,
    /// A `--follow` reconciler is waiting for this one to exit.
    Wanted,
    /// Another reconciler could have started.
    Lost,
}

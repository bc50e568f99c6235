//! The real machine behind the reconciler's ports.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use anyhow::{Result, bail};
use azbatch_core::config::{Config, Source};
use azbatch_core::model::event::{Event, EventKind};
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::orders::Orders;
use azbatch_core::model::starts::Starts;
use azbatch_core::model::{
    Account, Census, Clock, CloudError, Place, Slurm, Time, announcement, boot_output,
};
use azbatch_core::plan::ownership::AccountPool;
use azbatch_state::account_tree::{AccountTree, Parents};
use azbatch_state::corrections::{self, Correction};
use azbatch_state::history::{Events, History};
use azbatch_state::ledger::{LedgerFile, ReconcilerLock};
use azbatch_state::meter::Meter;
use azbatch_state::prices::PriceBook;
use azbatch_state::product::Product;
use azbatch_state::{boot_logs, checkpoint, orders, starts};
use azbatch_sys::clock::SystemClock;
use azbatch_sys::config_file::{self, ConfigFile};

use super::batch_call::{BatchCall, BatchReply};
use super::ports::{Azure, Host, LockStatus, Store};
use super::threads::Threads;

/// A look-up of the controllers' names can be slow, so it is not made in every round.
const PLACE_KEEPS: Duration = Duration::from_secs(30);
const PRIVACY_CHECKED_EVERY: Duration = Duration::from_secs(60);
const LOCK_IS_LOST: &str = "the reconciler's lock has been lost";

pub struct Machine {
    pub config_file: ConfigFile,
    pub lock: Option<ReconcilerLock>,
    /// A dry run changes this copy of the ledger, and writes no file.
    dry_ledger: Option<Ledger>,
    state_dir: PathBuf,
    ledger: LedgerFile,
    history: Arc<Mutex<History>>,
    threads: Threads,
    /// With the time until which it holds, on the monotonic clock.
    place: Option<(Duration, Place)>,
    /// The last look at PrivateData, and when the next is due.
    privacy: Option<(JoinHandle<()>, Duration)>,
    starts_told: Option<Starts>,
}

impl Machine {
    /// Without the lock, it is for a dry run.
    pub fn new(config_file: ConfigFile, config: &Config, lock: Option<ReconcilerLock>) -> Result<Machine> {
        let ledger = LedgerFile::new(&config.state_dir);
        lock.iter().for_each(|_| keep_copy(config));
        Ok(Machine {
            config_file,
            dry_ledger: lock.is_none().then(|| ledger.read()).transpose()?,
            lock,
            state_dir: config.state_dir.clone(),
            ledger,
            history: Arc::new(Mutex::new(History::new(&config.state_dir))),
            threads: Threads::new(),
            place: None,
            privacy: None,
            starts_told: None,
        })
    }
}

/// A folder that cannot be written is reported when the ledger is saved.
fn keep_copy(config: &Config) {
    if let Err(error) = config_file::keep_as_last_good(config) {
        log::debug!("{error:#}");
    }
}

fn locked(history: &Mutex<History>) -> MutexGuard<'_, History> {
    history.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Clock for Machine {
    fn now(&self) -> Time {
        SystemClock.now()
    }

    fn elapsed(&self) -> Duration {
        SystemClock.elapsed()
    }
}

impl Host for Machine {
    fn saved_config(&mut self) -> Option<Result<Config>> {
        let saved = self.config_file.load_if_saved()?;
        (self.place, self.privacy) = (None, None);
        saved.iter().filter(|config| config.state_dir == self.state_dir).for_each(keep_copy);
        Some(saved)
    }

    fn earlier_config(&self, config: &Config) -> Option<Config> {
        config_file::earlier(config)
    }

    fn place(&mut self, config: &Config) -> Place {
        let now = self.elapsed();
        self.place.take_if(|(until, _)| *until <= now);
        self.place.get_or_insert_with(|| (now + PLACE_KEEPS, azbatch_sys::place::look(config))).1.clone()
    }

    fn slurm(&self, config: &Config) -> impl Slurm {
        azbatch_slurm::Client::new(config)
    }

    fn keep_records_private(&mut self, config: &Config) {
        let now = self.elapsed();
        if self.lock.is_some()
            && self.privacy.as_ref().is_none_or(|(last, due)| last.is_finished() && *due <= now)
        {
            let config = config.clone();
            let thread = Builder::new().spawn(move || crate::privacy::guard(&config));
            self.privacy = thread.ok().map(|thread| (thread, now + PRIVACY_CHECKED_EVERY));
        }
    }

    fn account_parents(&mut self, config: &Config, patience: Duration) -> Option<Result<Parents>> {
        self.threads.account_parents(config, patience)
    }

    fn tell_prologs(&mut self, starts: Starts) {
        if self.lock.is_some() && self.starts_told.as_ref().is_none_or(|told| starts.is_news_after(told)) {
            let written =
                starts::write(&self.state_dir, &starts).inspect_err(|error| log::debug!("{error:#}"));
            self.starts_told = written.ok().map(|()| starts);
        }
    }

    /// A lost datagram does no harm: the next round sends it again, and an agent can also ask Slurm.
    fn announce(&mut self, mut names: Vec<(String, IpAddr)>, port: u16) {
        if names.is_empty() {
            return;
        }
        let open = |any: IpAddr| {
            UdpSocket::bind((any, 0)).ok().filter(|socket| socket.set_nonblocking(true).is_ok())
        };
        let (v4, v6) = (open(Ipv4Addr::UNSPECIFIED.into()), open(Ipv6Addr::UNSPECIFIED.into()));
        // When the socket's buffer fills, it must not be the same VMs that miss out each time.
        fastrand::shuffle(&mut names);
        for (name, address) in names {
            if let Some(socket) = if address.is_ipv4() { &v4 } else { &v6 } {
                let _ = socket.send_to(announcement::encode(&name).as_bytes(), (address, port));
            }
        }
    }
}

impl Azure for Machine {
    fn start(&mut self, call: BatchCall) {
        if call.write.is_some() && !self.confirm_lock() {
            return self.threads.fail(&call, CloudError::Conflict(LOCK_IS_LOST.into()));
        }
        let (history, state_dir) = (self.history.clone(), self.state_dir.clone());
        self.threads.start(call, move |mut kind| {
            if let EventKind::StartTaskOutput { vm, output } = &mut kind {
                boot_logs::save(&state_dir, vm, output).unwrap_or_else(|error| log::warn!("{error:#}"));
                *output = boot_output::digest(output);
            }
            drop(locked(&history).append(&[Event { at: SystemClock.now(), kind }]))
        });
    }

    fn replies(&mut self, patience: Duration) -> Vec<BatchReply> {
        self.threads.replies(patience)
    }

    fn list_price(&mut self, source: &Source, product: &Product, currency: &str) -> Option<Result<f64>> {
        self.threads.list_price(&source.account, product, currency)
    }

    fn list_pools(&mut self, account: &Account) -> Option<Result<Vec<AccountPool>>> {
        self.threads.list_pools(account)
    }

    fn census(&mut self, account: &Account) -> Option<Result<Vec<(String, Census)>>> {
        self.threads.census(account)
    }
}

impl Store for Machine {
    fn update_ledger<T>(&mut self, change: impl FnOnce(&mut Ledger) -> T) -> Result<(T, Result<()>)> {
        if self.lock.as_ref().is_some_and(|lock| !lock.confirm()) {
            bail!(LOCK_IS_LOST);
        }
        match &mut self.dry_ledger {
            Some(ledger) => Ok((change(ledger), Ok(()))),
            None => self.ledger.update(change),
        }
    }

    fn ledger(&self) -> &Ledger {
        self.dry_ledger.as_ref().unwrap_or(self.ledger.in_force())
    }

    fn ledger_has_changed(&self) -> bool {
        self.ledger.changed()
    }

    fn append_history(&mut self, events: Vec<Event>) -> Result<()> {
        locked(&self.history).append(&events)
    }

    fn history(&self) -> impl Events {
        History::new(&self.state_dir)
    }

    fn read_checkpoint(&self) -> Meter {
        checkpoint::read(&self.state_dir)
    }

    fn write_checkpoint(&mut self, meter: &Meter) -> Result<()> {
        if self.dry_ledger.is_some() { Ok(()) } else { checkpoint::write(&self.state_dir, meter) }
    }

    fn read_account_tree(&self) -> Result<AccountTree> {
        AccountTree::read(&self.state_dir)
    }

    fn write_account_tree(&mut self, tree: &AccountTree) -> Result<()> {
        if self.dry_ledger.is_some() { Ok(()) } else { tree.write(&self.state_dir) }
    }

    fn read_corrections(&self) -> Result<Vec<Correction>> {
        corrections::read(&self.state_dir)
    }

    fn read_orders(&self) -> Result<Orders> {
        orders::read(&self.state_dir)
    }

    fn read_prices(&self) -> Result<PriceBook> {
        PriceBook::read(&self.state_dir)
    }

    fn write_prices(&mut self, book: &PriceBook) -> Result<()> {
        if self.dry_ledger.is_some() { Ok(()) } else { book.write(&self.state_dir) }
    }

    fn lock_status(&self) -> LockStatus {
        match &self.lock {
            Some(lock) if lock.asked_to_yield() => LockStatus::Wanted,
            Some(lock) if lock.is_intact() => LockStatus::Held,
            _ => LockStatus::Lost,
        }
    }

    fn confirm_lock(&self) -> bool {
        self.lock.as_ref().is_some_and(ReconcilerLock::confirm)
    }

    fn heartbeat(&mut self, now: Time) {
        self.lock.iter().for_each(|lock| lock.beat(now));
    }
}

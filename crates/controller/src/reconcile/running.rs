//! The reconciler's loop, on the real clock.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use azbatch_sys::config_file::ConfigFile;

use super::apply::{SlurmReader, apply};
use super::crew::Crew;
use super::narrate::{self, Repeats};
use super::watch::{Watch, slurm_pause};
use azbatch_core::config::Config;
use azbatch_core::model::event::{Event, EventKind};
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{Clock, announcement};
use azbatch_core::plan::{self, Plan};
use azbatch_state::accounting::Accounting;
use azbatch_state::history::History;
use azbatch_state::ledger::{ReconcilerLock, Store};
use azbatch_sys::clock::SystemClock;

/// How often the ledger is checked for a hook's call. Polling also sees hooks on other hosts.
const POLL: Duration = Duration::from_millis(20);
/// How long a round waits for listings. A slower one gets a round of its own when it comes.
const GATHERING: Duration = Duration::from_millis(300);
const AFTER_AN_ERROR: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Until {
    Replaced,
    Idle,
    /// Nothing is under way, or something stands in the way.
    Settled,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Done,
    Replaced,
    /// The lock's file is no longer the one that hooks see.
    LockLost,
}

pub struct Reconciler {
    config: Config,
    file: ConfigFile,
    /// The config has been read again since the last round.
    config_is_new: bool,
    store: Store,
    history: Arc<Mutex<History>>,
    accounting: Accounting,
    slurm: azbatch_slurm::Client,
    reader: SlurmReader,
    watch: Watch,
    crew: Crew,
    repeats: Repeats,
    idle: bool,
    settled: bool,
    troubles: Vec<String>,
}

impl Reconciler {
    pub fn new((file, config): (ConfigFile, Config)) -> Result<Reconciler> {
        let (mut store, mut watch) = (Store::new(&config.state_dir), Watch::default());
        let (_, saved) = store.update(|ledger| {
            let enrolled = plan::plan(&config, ledger, &watch.observed, SystemClock.now());
            watch.follow(ledger, &enrolled);
        })?;
        watch.observed.store_error = saved.err().map(|error| format!("{error:#}"));
        let history = Arc::new(Mutex::new(History::new(&config.state_dir)));
        let shared = history.clone();
        Ok(Reconciler {
            config_is_new: false,
            accounting: Accounting::new(&config),
            slurm: azbatch_slurm::Client::new(&config),
            crew: Crew::new(move |event| drop(record(&shared, &stamp(vec![event])))),
            config,
            file,
            store,
            history,
            watch,
            reader: SlurmReader::default(),
            repeats: Repeats::default(),
            idle: false,
            settled: false,
            troubles: Vec::new(),
        })
    }

    pub fn into_config(self) -> (ConfigFile, Config) {
        (self.file, self.config)
    }

    pub fn has_news(&self) -> bool {
        self.store.changed()
    }

    pub fn is_idle(&self) -> bool {
        self.idle
    }

    /// What stood in the way in the last round.
    pub fn troubles(&self) -> &[String] {
        &self.troubles
    }

    pub fn run(&mut self, lock: &ReconcilerLock, until: Until) -> Ending {
        loop {
            self.reload_config();
            self.gather();
            let began = Instant::now();
            let pause = match self.round() {
                Ok(pause) => {
                    lock.beat(SystemClock.now());
                    pause
                }
                Err(error) => {
                    self.troubles = vec![format!("{error:#}")];
                    std::thread::sleep(AFTER_AN_ERROR);
                    Duration::ZERO
                }
            };
            self.troubles.iter().for_each(|trouble| self.repeats.warn(trouble));
            let done = match until {
                Until::Replaced => false,
                Until::Idle => self.idle,
                Until::Settled => self.settled || !self.troubles.is_empty(),
            };
            if done && !self.watch.is_waiting() {
                return Ending::Done;
            }
            // However busy the cluster, slurmctld gets a third of its time without us.
            if let Some(ending) = self.rest(lock, (began.elapsed() / 2).min(pause), pause) {
                return ending;
            }
        }
    }

    /// Lists the pools that are due, so that Slurm is read after them.
    fn gather(&mut self) {
        let (now, deadline) = (SystemClock.now(), Instant::now() + GATHERING);
        self.crew.send(self.watch.errands(now));
        while self.watch.awaits_errand_since(now) && Instant::now() < deadline {
            self.absorb(deadline.saturating_duration_since(Instant::now()));
        }
    }

    fn absorb(&mut self, patience: Duration) -> bool {
        self.crew.reports(patience).into_iter().fold(false, |news, report| self.watch.absorb(report) | news)
    }

    /// Waits for a reason to run another round.
    fn rest(&mut self, lock: &ReconcilerLock, least: Duration, most: Duration) -> Option<Ending> {
        let (began, mut news) = (Instant::now(), false);
        loop {
            news |= self.absorb(POLL);
            if lock.asked_to_yield() {
                return Some(Ending::Replaced);
            }
            if !lock.is_intact() {
                return Some(Ending::LockLost);
            }
            let now = SystemClock.now();
            let due = news || self.store.changed() || self.watch.next_due(now).is_some_and(|due| due <= now);
            if began.elapsed() >= if due { least } else { most } {
                return None;
            }
        }
    }

    /// Gives how long Slurm may go unread.
    fn round(&mut self) -> Result<Duration> {
        self.troubles.clear();
        self.watch.observed.slurm = None;
        match self.reader.read(&self.slurm, &self.config.cluster, SystemClock.now()) {
            Ok(view) => self.watch.observed.slurm = Some(view),
            Err(error) => self.troubles.push(format!("{error:#}")),
        }
        self.absorb(Duration::ZERO);
        self.keep_accounts();

        let (config, watch, troubles) = (&self.config, &mut self.watch, &mut self.troubles);
        let config_is_new = std::mem::take(&mut self.config_is_new);
        let (mut plan, saved) = self.store.update(|ledger| {
            if config_is_new {
                plan::cut_cooldowns_short(ledger, SystemClock.now());
            }
            let plan = plan::plan(config, ledger, &watch.observed, SystemClock.now());
            watch.follow(ledger, &plan);
            troubles.extend(pool_troubles(ledger));
            plan
        })?;
        self.watch.observed.store_error = saved.err().map(|error| format!("{error:#}"));
        if let Some(error) = &self.watch.observed.store_error {
            self.troubles.push(error.clone());
            plan.keep_only_releases();
        }
        (self.idle, self.settled) = (plan.idle, plan.waits.is_empty() && plan.slurm.is_empty());
        let pause = slurm_pause(&plan);
        self.act(plan);
        Ok(pause)
    }

    fn keep_accounts(&mut self) {
        let (config, ledger, now) = (&self.config, self.store.in_force(), SystemClock.now());
        self.watch.observed.spending = self.accounting.spending(config, ledger, now);
        let Some(slurm) = &self.watch.observed.slurm else { return };
        let finished = self.accounting.finished_jobs(config, ledger, &slurm.jobs, now);
        if let Err(error) = record(&self.history, &stamp(finished)) {
            self.repeats.warn(&format!("{error:#}"));
        }
    }

    fn act(&mut self, mut plan: Plan) {
        narrate::log(&plan, &mut self.repeats);
        let now = SystemClock.now();
        let events = stamp(std::mem::take(&mut plan.events));
        if let Err(error) = record(&self.history, &events) {
            self.repeats.warn(&format!("{error:#}"));
        }
        self.watch.queue(plan.pools, now);
        self.crew.send(self.watch.writes(now));
        for error in apply(&self.slurm, &plan.slurm) {
            self.repeats.warn(&format!("{error:#}"));
        }
        announce(plan.announce, self.config.agent.port);
    }

    /// A config that no longer loads must not stop VMs from being released, so the last good one stays.
    fn reload_config(&mut self) {
        let Some(loaded) = self.file.load_if_saved() else { return };
        match loaded {
            Ok(config) if config.state_dir != self.config.state_dir => {
                log::warn!("state_dir has changed; move its files and restart the reconciler");
            }
            Ok(config) => {
                log::info!("read {} again", config.path.display());
                (self.slurm, self.reader) = (azbatch_slurm::Client::new(&config), SlurmReader::default());
                (self.config, self.config_is_new) = (config, true);
            }
            Err(error) => log::error!("{error:#}; going on with the config as it was"),
        }
    }
}

pub(super) fn pool_troubles(ledger: &Ledger) -> Vec<String> {
    ledger.pools.values().filter_map(|pool| pool.error.clone()).collect()
}

fn stamp(events: Vec<EventKind>) -> Vec<Event> {
    let at = SystemClock.now();
    events.into_iter().map(|what| Event { at, kind: what }).collect()
}

fn record(history: &Mutex<History>, events: &[Event]) -> Result<()> {
    history.lock().unwrap_or_else(PoisonError::into_inner).append(events)
}

/// Never waits, and minds no loss: the next round sends again, and an agent can also ask Slurm.
fn announce(mut names: Vec<(String, IpAddr)>, port: u16) {
    if names.is_empty() {
        return;
    }
    let open =
        |any: IpAddr| UdpSocket::bind((any, 0)).ok().filter(|socket| socket.set_nonblocking(true).is_ok());
    let (v4, v6) = (open(Ipv4Addr::UNSPECIFIED.into()), open(Ipv6Addr::UNSPECIFIED.into()));
    // When the socket's buffer fills, it must not be the same VMs that miss out each time.
    fastrand::shuffle(&mut names);
    for (name, address) in names {
        if let Some(socket) = if address.is_ipv4() { &v4 } else { &v6 } {
            let _ = socket.send_to(announcement::encode(&name).as_bytes(), (address, port));
        }
    }
}

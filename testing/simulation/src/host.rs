//! The machine on which the real reconciler runs: a clock, a disk, and calls in flight to Azure.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use azbatch_controller::reconcile::batch_call::{BatchCall, BatchReply};
use azbatch_controller::reconcile::ports::{Azure, Host, LockStatus, Store};
use azbatch_core::config::{Config, Source};
use azbatch_core::model::event::Event;
use azbatch_core::model::ledger::{HookCall, Ledger};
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
use batch_sim::VmState;

use crate::batch_port::{CallInFlight, pool_state};
use crate::outside::{LIST_PRICE, Outside};
use crate::slurm_port::SlurmPort;
use crate::units::time_of;

/// What outlives a process.
#[derive(Default)]
pub struct Disk {
    pub ledger: Ledger,
    pub history: Vec<Event>,
    prices: PriceBook,
    checkpoint: Meter,
    account_tree: AccountTree,
    pub backup: Ledger,
}

pub struct SimulatedHost {
    outside: Rc<RefCell<Outside>>,
    pub disk: Disk,
    /// The ledger in force, while it cannot be written.
    unsaved: Option<Ledger>,
    in_flight: Vec<CallInFlight>,
    prices_asked_for: Vec<Product>,
    config_saves_seen: u32,
    pub rounds: u64,
}

impl SimulatedHost {
    pub fn new(outside: Rc<RefCell<Outside>>, disk: Disk) -> SimulatedHost {
        let config_saves_seen = outside.borrow().controller.config_saves;
        let (unsaved, in_flight, prices_asked_for) = Default::default();
        SimulatedHost { outside, disk, unsaved, in_flight, prices_asked_for, config_saves_seen, rounds: 0 }
    }

    /// When a call in flight next sends a request, or is answered.
    pub fn next_reply(&self) -> Option<Time> {
        self.in_flight.iter().map(|call| call.due).min()
    }

    fn move_calls_on(&mut self) {
        for call in &mut self.in_flight {
            call.proceed(&self.outside, &mut self.disk.history);
        }
    }
}

impl Clock for SimulatedHost {
    fn now(&self) -> Time {
        let outside = self.outside.borrow();
        outside.on_controllers_clock(outside.now)
    }

    fn elapsed(&self) -> Duration {
        self.outside.borrow().now.since(Time(0))
    }
}

impl Host for SimulatedHost {
    fn saved_config(&mut self) -> Option<Result<Config>> {
        let outside = self.outside.borrow();
        let saves = outside.controller.config_saves;
        (std::mem::replace(&mut self.config_saves_seen, saves) != saves).then(|| outside.read_config())
    }

    fn earlier_config(&self, _: &Config) -> Option<Config> {
        None
    }

    fn place(&mut self, _: &Config) -> Place {
        let address = self.outside.borrow().controller.moved_to.unwrap_or([10, 0, 0, 4].into());
        Place { host_name: "head".to_owned(), addresses: vec![address], ..Place::default() }
    }

    fn slurm(&self, _: &Config) -> impl Slurm {
        SlurmPort(&self.outside)
    }

    fn keep_records_private(&mut self, _: &Config) {}

    fn account_parents(&mut self, _: &Config, _: Duration) -> Option<Result<Parents>> {
        Some(Ok(self.outside.borrow().controller.account_parents.clone()))
    }

    /// The model has a setting for how long a job takes to start.
    fn tell_prologs(&mut self, _: Starts) {}

    fn announce(&mut self, names: Vec<(String, IpAddr)>, _: u16) {
        self.move_calls_on();
        let mut outside = self.outside.borrow_mut();
        for (_, address) in names {
            if outside.reconciler_lives() {
                outside.deliver_datagram(address);
            }
        }
    }
}

impl Azure for SimulatedHost {
    fn start(&mut self, call: BatchCall) {
        let is_write = call.write.is_some();
        self.in_flight.push(CallInFlight::new(call, &self.outside.borrow()));
        self.outside.borrow_mut().controller.has_work |= is_write;
        // A write has a thread of its own, so either Batch or Slurm may hear of the round first.
        if !is_write || self.outside.borrow_mut().rng.bool() {
            self.move_calls_on();
        }
    }

    fn replies(&mut self, patience: Duration) -> Vec<BatchReply> {
        self.move_calls_on();
        let wake = self.next_reply().into_iter().fold(time_of(self.elapsed() + patience), Time::min);
        self.outside.borrow_mut().advance_to(wake);
        self.move_calls_on();
        let now = time_of(self.elapsed());
        let answered = self.in_flight.extract_if(.., |call| call.reply.is_some() && call.due <= now);
        let replies = Vec::from_iter(answered.filter_map(|call| call.reply));
        self.outside.borrow_mut().controller.has_work |= !replies.is_empty();
        replies
    }

    /// The answer comes in the round after the question.
    fn list_price(&mut self, _: &Source, product: &Product, _: &str) -> Option<Result<f64>> {
        let was_asked = self.prices_asked_for.contains(product);
        self.prices_asked_for.push(product.clone());
        was_asked.then_some(Ok(LIST_PRICE))
    }

    fn list_pools(&mut self, account: &Account) -> Option<Result<Vec<AccountPool>>> {
        let outside = self.outside.borrow();
        let pools = outside.azure.pools(outside.accounts[&account.name]).map(|(_, pool)| AccountPool {
            id: pool.spec.id.clone(),
            state: pool_state(pool),
            subnet_id: None,
        });
        Some(Ok(pools.collect()))
    }

    /// In a run with outages or slow replies this fails, so that the listings are tested by themselves too.
    fn census(&mut self, account: &Account) -> Option<Result<Vec<(String, Census)>>> {
        let outside = self.outside.borrow();
        if outside.witness.history_has_gaps || !outside.setup.slowest_reply.is_zero() {
            return Some(Err(anyhow!("Batch did not answer")));
        }
        let pools = outside.azure.pools(outside.accounts[&account.name]).map(|(key, pool)| {
            let ready =
                outside.azure.vms(key).filter(|vm| matches!(vm.state, VmState::Idle | VmState::Running));
            (pool.spec.id.to_ascii_lowercase(), Census { total: pool.vm_count(), ready: ready.count() })
        });
        Some(Ok(pools.collect()))
    }
}

impl Store for SimulatedHost {
    fn update_ledger<T>(&mut self, change: impl FnOnce(&mut Ledger) -> T) -> Result<(T, Result<()>)> {
        let outside = &mut *self.outside.borrow_mut();
        ensure!(outside.reconciler_lives(), "the process is dead");
        if std::mem::take(&mut outside.controller.ledger_to_back_up) {
            self.disk.backup = self.disk.ledger.clone();
        }
        if std::mem::take(&mut outside.controller.ledger_lost) {
            self.disk.ledger = Ledger::default();
            outside.note_lost_ledger();
        }
        let full = outside.now < outside.controller.disk_full_until;
        let mut ledger = match self.unsaved.take() {
            Some(ledger) => ledger,
            None if full => self.disk.ledger.clone(),
            None => std::mem::take(&mut self.disk.ledger),
        };
        let calls = std::mem::take(&mut outside.slurm.calls);
        if outside.hooks_can_write() {
            ledger.calls.extend(
                calls.into_iter().map(|call| HookCall { at: outside.on_controllers_clock(call.at), ..call }),
            );
        }
        let value = change(&mut ledger);
        let saved = !full || ledger == self.disk.ledger;
        *if saved { &mut self.disk.ledger } else { self.unsaved.insert(Ledger::default()) } = ledger;
        outside.controller.has_work = false;
        self.rounds += 1;
        Ok((value, if saved { Ok(()) } else { Err(anyhow!("No space left on device")) }))
    }

    fn ledger(&self) -> &Ledger {
        self.unsaved.as_ref().unwrap_or(&self.disk.ledger)
    }

    fn ledger_has_changed(&self) -> bool {
        let outside = self.outside.borrow();
        !outside.slurm.calls.is_empty() && outside.hooks_can_write()
    }

    fn append_history(&mut self, events: Vec<Event>) -> Result<()> {
        let mut outside = self.outside.borrow_mut();
        ensure!(!outside.controller.killed, "the process is dead");
        events.iter().for_each(|event| outside.note_event(&event.kind));
        outside.controller.has_work |= !events.is_empty();
        self.disk.history.extend(events);
        Ok(())
    }

    fn history(&self) -> impl Events {
        self.disk.history.as_slice()
    }

    fn read_checkpoint(&self) -> Meter {
        self.disk.checkpoint.clone()
    }

    fn write_checkpoint(&mut self, meter: &Meter) -> Result<()> {
        self.disk.checkpoint = meter.clone();
        Ok(())
    }

    fn read_account_tree(&self) -> Result<AccountTree> {
        Ok(self.disk.account_tree.clone())
    }

    fn write_account_tree(&mut self, tree: &AccountTree) -> Result<()> {
        self.disk.account_tree = tree.clone();
        Ok(())
    }

    fn read_corrections(&self) -> Result<Vec<Correction>> {
        Ok(Vec::new())
    }

    fn read_orders(&self) -> Result<Orders> {
        Ok(self.outside.borrow().controller.orders.clone())
    }

    fn read_prices(&self) -> Result<PriceBook> {
        Ok(self.disk.prices.clone())
    }

    fn write_prices(&mut self, book: &PriceBook) -> Result<()> {
        self.disk.prices = book.clone();
        Ok(())
    }

    fn lock_status(&self) -> LockStatus {
        if self.outside.borrow().controller.lock_lost { LockStatus::Lost } else { LockStatus::Held }
    }

    fn confirm_lock(&self) -> bool {
        self.lock_status() == LockStatus::Held
    }

    fn heartbeat(&mut self, _: Time) {
        let mut outside = self.outside.borrow_mut();
        if !outside.controller.killed {
            outside.note_round(self.unsaved.is_none());
        }
    }
}

//! The model of Batch: no I/O, no clock of its own, one seed.

pub mod account;
pub mod addresses;
mod allocation;
pub mod api_error;
pub mod api_fault;
pub mod boot_fault;
pub mod faults;
pub mod keys;
mod lifecycle;
pub mod pool;
pub mod priority;
pub mod requests;
pub mod sizes;
pub mod switches;
mod timer;
pub mod vm;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::Ipv4Addr;
use std::ops::Bound;
use std::time::Duration;

use account::Account;
use addresses::{Addresses, Subnet};
use api_fault::ApiFault;
use keys::{AccountKey, PoolKey, VmKey};
use pool::{AllocationState, Pool, PoolSpec};
use priority::PerPriority;
use sizes::VmSize;
use switches::{Switches, Timing};
use timer::Timer;
use vm::{Boot, Departure, Vm};

/// Work for the machines behind the VMs.
#[derive(Debug)]
pub(crate) enum Order {
    Boot(Box<Boot>),
    Destroy(VmKey),
}

/// What the world keeps only when real machines stand behind its VMs.
#[derive(Debug, Default)]
struct MachineLink {
    orders: Vec<Order>,
    /// Told to go, and not yet reported gone.
    dying: usize,
}

/// All times are durations since the Unix epoch.
#[derive(Debug)]
pub struct World {
    pub switches: Switches,
    pub sizes: Vec<VmSize>,
    now: Duration,
    rng: fastrand::Rng,
    timing: Timing,
    accounts: Vec<Account>,
    pools: Vec<Pool>,
    vms: Vec<Vm>,
    addresses: Addresses,
    /// Keyed by due time, then by the order in which they were set.
    timers: BTreeMap<(Duration, u64), Timer>,
    timers_set: u64,
    writes: u64,
    api_faults: Vec<ApiFault>,
    /// VMs that wait for a listing to vanish in.
    vanishing: Vec<VmKey>,
    machines: Option<MachineLink>,
}

impl World {
    /// Where a new world's clock stands: the start of 2024.
    pub const START: Duration = Duration::from_secs(1_704_067_200);

    pub fn new(seed: u64, switches: Switches, timing: Timing) -> Self {
        Self {
            switches,
            sizes: VmSize::catalogue(),
            now: Self::START,
            rng: fastrand::Rng::with_seed(seed),
            timing,
            accounts: Vec::new(),
            pools: Vec::new(),
            vms: Vec::new(),
            addresses: Addresses::new(Subnet::LOOPBACK),
            timers: BTreeMap::new(),
            timers_set: 0,
            writes: 0,
            api_faults: Vec::new(),
            vanishing: Vec::new(),
            machines: None,
        }
    }

    pub fn add_account(&mut self, account: Account) -> AccountKey {
        self.accounts.push(account);
        AccountKey(self.accounts.len() - 1)
    }

    /// Adds a pool that is empty and steady, without the checks of [`World::create_pool`].
    pub fn add_pool(&mut self, account: AccountKey, spec: PoolSpec) -> PoolKey {
        self.writes += 1;
        self.pools.push(Pool {
            account,
            size: self.size_named(&spec.vm_size),
            spec,
            created: self.now,
            modified: self.now,
            deleting: false,
            allocation: AllocationState::Steady,
            allocation_since: self.now,
            target: PerPriority::default(),
            resize_timeout: pool::DEFAULT_RESIZE_TIMEOUT,
            resize_errors: Vec::new(),
            resizes: 0,
            removals: 0,
            deleted: false,
            version: self.writes,
            timing: self.timing,
            vms: BTreeSet::new(),
            listed: PerPriority::default(),
            listed_when_last_steady: PerPriority::default(),
            capacity: PerPriority::default(),
            boot_faults: VecDeque::new(),
            retired_ids: PerPriority::default(),
            epoch: 0,
        });
        PoolKey(self.pools.len() - 1)
    }

    /// Changes where addresses come from. There must be no VM yet.
    pub fn set_subnet(&mut self, subnet: Subnet) {
        assert!(self.vms.is_empty(), "the subnet cannot change once VMs have addresses in it");
        self.addresses = Addresses::new(subnet);
    }

    /// Gives one pool a pace of its own, for the stages that begin from now on.
    pub fn set_timing(&mut self, pool: PoolKey, timing: Timing) {
        self.pools[pool.0].timing = timing;
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    /// The earliest time at which something may change unasked.
    pub fn next_event(&self) -> Option<Duration> {
        self.timers.first_key_value().map(|((due, _), _)| *due)
    }

    /// Moves the clock forward to `now`, and lets everything happen that is due by then.
    pub fn advance_to(&mut self, now: Duration) {
        while let Some(entry) = self.timers.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((due, _), timer) = entry.remove_entry();
            self.now = due;
            match timer {
                Timer::Pool { pool, epoch, step } if self.pools[pool.0].epoch == epoch => {
                    self.step_pool(pool, step);
                }
                Timer::Vm { vm, epoch, step } if self.vms[vm.0].epoch == epoch => self.step_vm(vm, step),
                Timer::Eviction(vm) => self.evict(vm),
                Timer::Pool { .. } | Timer::Vm { .. } => {}
            }
        }
        self.now = self.now.max(now);
    }

    pub fn advance_by(&mut self, time: Duration) {
        self.advance_to(self.now + time);
    }

    pub fn account(&self, account: AccountKey) -> &Account {
        &self.accounts[account.0]
    }

    pub fn account_mut(&mut self, account: AccountKey) -> &mut Account {
        &mut self.accounts[account.0]
    }

    pub fn accounts(&self) -> impl Iterator<Item = (AccountKey, &Account)> {
        self.accounts.iter().enumerate().map(|(index, account)| (AccountKey(index), account))
    }

    pub fn pool(&self, pool: PoolKey) -> &Pool {
        &self.pools[pool.0]
    }

    /// Changes a pool's settings as another writer would: its ETag changes too.
    pub fn edit_pool(&mut self, pool: PoolKey, edit: impl FnOnce(&mut PoolSpec)) {
        edit(&mut self.pools[pool.0].spec);
        self.pools[pool.0].size = self.size_named(&self.pools[pool.0].spec.vm_size);
        self.note_write(pool);
    }

    pub fn pools(&self, account: AccountKey) -> impl Iterator<Item = (PoolKey, &Pool)> {
        let all = self.pools.iter().enumerate().map(|(index, pool)| (PoolKey(index), pool));
        all.filter(move |(_, pool)| pool.account == account && !pool.deleted)
    }

    /// Letter case is ignored, as Batch ignores it.
    pub fn find_pool(&self, account: AccountKey, id: &str) -> Option<PoolKey> {
        self.pools(account).find(|(_, pool)| pool.spec.id.eq_ignore_ascii_case(id)).map(|(key, _)| key)
    }

    pub fn vm(&self, vm: VmKey) -> &Vm {
        &self.vms[vm.0]
    }

    /// The VMs that a pool lists, oldest first.
    pub fn vms(&self, pool: PoolKey) -> impl Iterator<Item = &Vm> {
        self.vms_from(pool, VmKey(0))
    }

    pub(crate) fn vms_from(&self, pool: PoolKey, first: VmKey) -> impl Iterator<Item = &Vm> {
        self.pools[pool.0].vms.range((Bound::Included(first), Bound::Unbounded)).map(|vm| &self.vms[vm.0])
    }

    pub fn find_vm(&self, pool: PoolKey, id: &str) -> Option<&Vm> {
        self.vms(pool).find(|vm| vm.id == id)
    }

    /// The listed VM that has this address.
    pub fn vm_at(&self, address: Ipv4Addr) -> Option<&Vm> {
        self.vms.iter().rev().find(|vm| vm.address == address && vm.gone.is_none())
    }

    /// Every VM there has ever been, oldest first.
    pub fn all_vms(&self) -> &[Vm] {
        &self.vms
    }

    /// The VMs that Batch picked for removal because a target was lowered. A careful client leaves
    /// this empty.
    pub fn chosen_by_batch(&self) -> impl Iterator<Item = &Vm> {
        self.vms.iter().filter(|vm| vm.departure == Some(Departure::ChosenByBatch))
    }

    /// The time charged so far for all VMs that a pool has had.
    pub fn billed(&self, pool: PoolKey) -> Duration {
        self.vms.iter().filter(|vm| vm.pool == pool).map(|vm| vm.billed(self.now)).sum()
    }

    /// From now on VMs boot and go through [`Order`]s, and start tasks end only when reported.
    pub(crate) fn link_machines(&mut self) {
        self.machines = Some(MachineLink::default());
    }

    pub(crate) fn take_orders(&mut self) -> Vec<Order> {
        self.machines.as_mut().map(|link| std::mem::take(&mut link.orders)).unwrap_or_default()
    }

    pub(crate) fn machine_destroyed(&mut self) {
        if let Some(link) = &mut self.machines {
            link.dying -= 1;
        }
    }

    fn size_named(&self, name: &str) -> VmSize {
        let known = self.sizes.iter().find(|size| size.name.eq_ignore_ascii_case(name));
        known.cloned().unwrap_or_else(|| VmSize::from_name(name))
    }

    fn note_write(&mut self, pool: PoolKey) {
        self.writes += 1;
        self.pools[pool.0].version = self.writes;
        self.pools[pool.0].modified = self.now;
    }

    fn set_timer(&mut self, delay: Duration, timer: Timer) {
        self.timers_set += 1;
        self.timers.insert((self.now + delay, self.timers_set), timer);
    }
}

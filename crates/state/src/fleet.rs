//! The life of every VM, pieced together from the history.
//!
//! A crash can repeat an event or lose one. So the first report of each step counts, a VM that has
//! ended stays ended, and one whose end was lost ends when it was last heard of.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::fingerprint::fingerprint;
use crate::history::Line;
use crate::product::Product;
use crate::spread::Pot;
use azbatch_core::config::Config;
use azbatch_core::model::event::{Event, EventKind, VmRef};
use azbatch_core::model::ledger::{Ledger, VmStage};
use azbatch_core::model::{Priority, Time};

/// The time of a step that a VM has not reached.
pub const NEVER: Time = Time(i64::MAX);

/// A meter remembers so many VMs that it has finished with.
const OLD_ENDS_KEPT: usize = 200;

/// When one VM reached each step, from its allocation to its end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VmLife {
    /// An index into [`Fleet::products`].
    pub product: usize,
    pub start: Time,
    pub ready: Time,
    pub bound: Time,
    pub registered: Time,
    /// When it stopped being billed, or else was last known to exist.
    pub end: Time,
    /// When its end was recorded. Until then it may have lasted beyond `end`.
    pub closed: Option<Time>,
    /// It never came up.
    pub failed: bool,
    pub node: Option<Box<str>>,
    /// The node's CPUs, MiB and GPUs.
    pub capacity: [f32; 3],
    pub claims: Vec<Claim>,
    /// The payer for a job that it was bought for, and that ended before it could run.
    pub orderer: Option<u32>,
    /// How far a meter has counted it, and what it has counted of the day in which that falls.
    pub counted: Option<Box<(Time, Pot)>>,
}

impl VmLife {
    /// Who pays for the day that starts at `day` if the VM runs no job in it. A node that is kept up for longer is
    /// no longer that job's doing.
    pub fn orderer_on(&self, day: Time) -> Option<u32> {
        self.orderer.filter(|_| day <= self.bound)
    }
}

/// A job's hold on one VM. There may be a million, so times are whole seconds, as Slurm's are.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub job: u32,
    pub started: u32,
    pub ended: u32,
    /// The fraction of the node that the job holds, from 0 to 1.
    pub share: f32,
    /// The number that the reader has given to whoever pays.
    pub payer: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fleet {
    /// VMs that ended before this are not kept.
    since: Time,
    products: Vec<Product>,
    /// VMs are keyed by a hash of their id and allocation time, which takes a tenth of the memory.
    running: BTreeMap<u64, VmLife>,
    /// When each VM ended, so that a repeated event does not bring it back.
    ends: HashMap<u64, Time>,
    /// The latest end that has been dropped from those.
    forgotten: Option<Time>,
    ended: Vec<VmLife>,
}

impl Fleet {
    pub fn new(since: Time) -> Fleet {
        Fleet { since, ..Fleet::default() }
    }

    pub fn read(&mut self, line: Line) {
        if line.is_billing()
            && line.kind != "job_ran"
            && let Some(event) = line.event()
        {
            self.add(&event);
        }
    }

    pub fn add(&mut self, event: &Event) {
        let at = event.at;
        let keep_earliest = |step: &mut Time| *step = at.min(*step);
        match &event.kind {
            EventKind::VmAppeared { vm, size, priority, batch_pool } => {
                // Without an allocation time, a reused id looks like a repeated event. Count it as a new VM.
                if vm.allocated.is_none() {
                    self.ends.remove(&key(&vm.id, None));
                }
                let product = || Product::new(&vm.pool, batch_pool.clone(), size, *priority);
                self.find_or_start(&vm.id, vm.allocated, product, at);
            }
            EventKind::VmReady { vm } => self.change(vm, at, |life| keep_earliest(&mut life.ready)),
            EventKind::Bound { vm, node, cpus, memory_mib, gpus, .. } => self.change(vm, at, |life| {
                keep_earliest(&mut life.bound);
                life.node = Some(node.as_str().into());
                life.capacity = [*cpus as f32, *memory_mib as f32, *gpus as f32];
            }),
            EventKind::Registered { vm, .. } => {
                self.change(vm, at, |life| keep_earliest(&mut life.registered))
            }
            EventKind::VmFailed { vm, .. } => {
                self.change(vm, at, |life| life.failed = life.registered == NEVER)
            }
            EventKind::VmReleased { vm, .. } => self.change(vm, at, |_| ()),
            EventKind::VmEvicted { vm, .. } | EventKind::VmGone { vm, .. } => {
                let since = if let EventKind::VmEvicted { since, .. } = event.kind { since } else { None };
                self.change(vm, at, |life| {
                    life.closed = Some(at);
                    life.end = since.map_or(life.end, |since| since.min(at).max(life.start));
                });
                let key = key(&vm.id, vm.allocated);
                self.ends.entry(key).or_insert(at);
                self.ended.extend(self.running.remove(&key).filter(|life| life.end >= self.since));
            }
            _ => {}
        }
    }

    /// Lets the ledger's VMs run until `now`, and adds those that the history lacks.
    pub fn catch_up(&mut self, config: &Config, ledger: &Ledger, now: Time) {
        for (key, pool) in &ledger.pools {
            for (id, vm) in &pool.vms {
                if self.has_forgotten(id, vm.allocated) {
                    continue;
                }
                let name = config.source_at(key, vm.priority).map_or(&pool.pool_id, |source| &source.name);
                let product = || Product::in_pool(name, pool, vm.priority);
                let Some(life) = self.find_or_start(id, vm.allocated, product, vm.since) else { continue };
                life.end = now.max(life.start);
                if vm.stage == VmStage::Registered && life.node.is_none() {
                    life.node = vm.name.as_deref().map(Box::from);
                    (life.bound, life.registered) = (vm.since, vm.since);
                }
            }
        }
    }

    pub fn products(&self) -> &[Product] {
        &self.products
    }

    pub fn lives(&mut self) -> impl Iterator<Item = &mut VmLife> {
        self.ended.iter_mut().chain(self.running.values_mut())
    }

    pub fn into_lives(mut self) -> Vec<VmLife> {
        self.ended.extend(self.running.into_values().map(|life| VmLife { closed: Some(life.end), ..life }));
        self.ended
    }

    /// Takes out the VMs whose end was recorded before `ended`, and those without an end that were last heard of before `lost`.
    pub fn take_old(&mut self, ended: Time, lost: Time) -> Vec<VmLife> {
        let mut old = Vec::from_iter(self.ended.extract_if(.., |life| life.closed < Some(ended)));
        let lost =
            Vec::from_iter(self.running.iter().filter(|(_, life)| life.end < lost).map(|(key, _)| *key));
        old.extend(lost.iter().filter_map(|key| self.running.remove(key)));
        let mut ends = Vec::from_iter(self.ends.values().copied().filter(|&end| end < ended));
        ends.sort_unstable();
        if let Some(&last) = ends.iter().nth_back(OLD_ENDS_KEPT) {
            self.ends.retain(|_, end| *end > last);
            self.forgotten = self.forgotten.max(Some(last));
        }
        old
    }

    /// An unknown VM that is older than a forgotten end has itself ended, whatever a restored ledger says.
    fn has_forgotten(&self, id: &str, allocated: Option<Time>) -> bool {
        allocated.is_some() && allocated <= self.forgotten && !self.running.contains_key(&key(id, allocated))
    }

    /// The VM's life, which starts now if it is new; `None` if it has ended.
    fn find_or_start(
        &mut self,
        id: &str,
        allocated: Option<Time>,
        product: impl FnOnce() -> Product,
        at: Time,
    ) -> Option<&mut VmLife> {
        let key = key(id, allocated);
        if !self.running.contains_key(&key) && !self.ends.contains_key(&key) {
            let product = product();
            let product = self.products.iter().rposition(|known| *known == product).unwrap_or_else(|| {
                self.products.push(product);
                self.products.len() - 1
            });
            let life = VmLife {
                product,
                // Azure's clock may be ahead of ours, and a VM cannot start after we have seen it.
                start: allocated.unwrap_or(at).min(at),
                ready: NEVER,
                bound: NEVER,
                registered: NEVER,
                end: at,
                closed: None,
                failed: false,
                node: None,
                capacity: [0.0; 3],
                claims: Vec::new(),
                orderer: None,
                counted: None,
            };
            self.running.insert(key, life);
        }
        self.running.get_mut(&key)
    }

    /// Notes that the VM still existed at `at`, and applies `change` to it unless it has ended.
    fn change(&mut self, vm: &VmRef, at: Time, change: impl FnOnce(&mut VmLife)) {
        if self.has_forgotten(&vm.id, vm.allocated) {
            return;
        }
        let life = match self.running.get_mut(&key(&vm.id, vm.allocated)) {
            Some(life) => Some(life),
            None => {
                // The event that gave this VM's size and priority is lost. Assume its pool's newest product.
                let last = self.products.iter().rfind(|product| product.pool == vm.pool).cloned();
                let product =
                    || last.unwrap_or_else(|| Product::new(&vm.pool, None, "", Priority::default()));
                self.find_or_start(&vm.id, vm.allocated, product, at)
            }
        };
        if let Some(life) = life {
            life.end = life.end.max(at);
            change(life);
        }
    }
}

fn key(id: &str, allocated: Option<Time>) -> u64 {
    fingerprint((id, allocated))
}

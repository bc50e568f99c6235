//! The life of every VM, pieced together from the history.
//!
//! A crash can repeat an event or lose one. So the first report of each step counts, a VM that has
//! ended stays ended, and one whose end was lost ends when it was last heard of.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use crate::history::Line;
use crate::prices::{PriceBook, Product, Rate};
use azbatch_core::config::Config;
use azbatch_core::model::event::{Event, EventKind, VmRef};
use azbatch_core::model::ledger::{Ledger, VmStage};
use azbatch_core::model::{PoolKey, Priority, Time};

/// The time of a step that a VM has not reached.
pub const NEVER: Time = Time(i64::MAX);

/// When one VM reached each step, from its allocation to its end.
#[derive(Debug)]
pub struct VmLife {
    /// An index into [`Fleet::products`].
    pub product: usize,
    pub start: Time,
    pub ready: Time,
    pub bound: Time,
    pub registered: Time,
    /// When it stopped being billed, or else was last known to exist.
    pub end: Time,
    /// It never came up.
    pub failed: bool,
    pub node: Option<Box<str>>,
    /// The node's CPUs, MiB and GPUs.
    pub capacity: [f32; 3],
}

#[derive(Default)]
pub struct Fleet {
    /// VMs that ended before this are forgotten.
    since: Time,
    products: Vec<Product>,
    product_indices: HashMap<Product, usize>,
    /// VMs are keyed by a hash of their id and allocation time, which takes a tenth of the memory.
    hasher: RandomState,
    running: HashMap<u64, VmLife>,
    /// Every VM that has ended, so that a repeated event does not bring it back.
    ended_keys: HashSet<u64>,
    ended: Vec<VmLife>,
}

impl Fleet {
    pub fn new(since: Time) -> Fleet {
        Fleet { since, ..Fleet::default() }
    }

    /// Takes in every step of a VM's life, as `cost` needs to tell booting, idling and jobs apart.
    pub fn read(&mut self, line: Line) {
        if line.is_billing()
            && line.kind != "job_ran"
            && let Some(event) = line.event()
        {
            self.add(&event);
        }
    }

    /// Takes in only the starts and ends of VMs, which is quicker and enough for a total.
    pub fn skim(&mut self, line: Line) {
        if matches!(line.kind, "vm_appeared" | "vm_released" | "vm_evicted" | "vm_gone") {
            self.read(line);
        }
    }

    pub fn add(&mut self, event: &Event) {
        let at = event.at;
        let keep_earliest = |step: &mut Time| *step = at.min(*step);
        match &event.kind {
            EventKind::VmAppeared { vm, size, priority } => {
                // Without an allocation time, a reused id looks like a repeated event. Count it as a new VM.
                if vm.allocated.is_none() {
                    self.ended_keys.remove(&self.key(&vm.id, None));
                }
                self.find_or_start(&vm.id, vm.allocated, || Product::new(&vm.pool, size, *priority), at);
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
                self.change(vm, at, |_| ());
                let key = self.key(&vm.id, vm.allocated);
                self.ended_keys.insert(key);
                self.ended.extend(self.running.remove(&key).filter(|life| life.end >= self.since));
            }
            _ => {}
        }
    }

    /// Lets the ledger's VMs run until `now`, and adds those that the history lacks.
    pub fn catch_up(&mut self, config: &Config, ledger: &Ledger, now: Time) {
        for (key, pool) in &ledger.pools {
            for (id, vm) in &pool.vms {
                let product = || {
                    let table = table_of(config, key, vm.priority).unwrap_or(&pool.pool_id);
                    Product::new(table, pool.vm_size.as_deref().unwrap_or_default(), vm.priority)
                };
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

    /// The price of each of [`Fleet::products`].
    pub fn rates(&self, config: &Config, book: &PriceBook) -> Vec<Rate> {
        self.products.iter().map(|product| book.rate(config, product)).collect()
    }

    /// Each VM's product, and the start and end of that part of its life which lies after `since`.
    pub fn billed_spans(&self) -> impl Iterator<Item = (usize, Time, Time)> {
        let lives = self.ended.iter().chain(self.running.values()).filter(|life| life.end >= self.since);
        lives.map(|life| (life.product, life.start.max(self.since), life.end))
    }

    /// Forgets the VMs that ended before `since`.
    pub fn advance(&mut self, since: Time) {
        if since > self.since {
            self.since = since;
            self.ended.retain(|life| life.end >= since);
        }
    }

    pub fn into_lives(mut self) -> Vec<VmLife> {
        self.ended.extend(self.running.into_values());
        self.ended
    }

    fn key(&self, id: &str, allocated: Option<Time>) -> u64 {
        self.hasher.hash_one((id, allocated))
    }

    /// The VM's life, which starts now if it is new; `None` if it has ended.
    fn find_or_start(
        &mut self,
        id: &str,
        allocated: Option<Time>,
        product: impl FnOnce() -> Product,
        at: Time,
    ) -> Option<&mut VmLife> {
        let key = self.key(id, allocated);
        if !self.running.contains_key(&key) && !self.ended_keys.contains(&key) {
            let product = *self.product_indices.entry(product()).or_insert_with_key(|product| {
                self.products.push(product.clone());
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
                failed: false,
                node: None,
                capacity: [0.0; 3],
            };
            self.running.insert(key, life);
        }
        self.running.get_mut(&key)
    }

    /// Notes that the VM still existed at `at`, and applies `change` to it unless it has ended.
    fn change(&mut self, vm: &VmRef, at: Time, change: impl FnOnce(&mut VmLife)) {
        let life = match self.running.get_mut(&self.key(&vm.id, vm.allocated)) {
            Some(life) => Some(life),
            None => {
                // The event that gave this VM's size and priority is lost. Assume its pool's newest product.
                let last = self.products.iter().rfind(|product| product.pool == vm.pool).cloned();
                let product = || last.unwrap_or_else(|| Product::new(&vm.pool, "", Priority::default()));
                self.find_or_start(&vm.id, vm.allocated, product, at)
            }
        };
        if let Some(life) = life {
            life.end = life.end.max(at);
            change(life);
        }
    }
}

/// The `[pools.*]` table that a VM counts toward.
pub fn table_of<'a>(config: &'a Config, key: &PoolKey, priority: Priority) -> Option<&'a String> {
    config
        .node_sets
        .iter()
        .find(|pool| pool.source.key == *key && pool.source.priority == priority)
        .map(|pool| &pool.name)
}

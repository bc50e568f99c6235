//! What each pool holds and costs at this moment.

use std::collections::BTreeMap;

use serde::Serialize;

use super::chores::Chores;
use super::display::Stamp;
use super::forecast::{self, AccountStatus, Month};
use super::out_of_service::{self, OutOfService};
use azbatch_core::config::{Budget, Config, NodeSet, Source};
use azbatch_core::model::ledger::{Ledger, NodeRecord, PoolRecord, SourceRecord, VmRecord, VmStage};
use azbatch_core::model::reasons::Wait;
use azbatch_core::model::{Node, Priority, Time};
use azbatch_core::plan;
use azbatch_state::account_tree::AccountTree;
use azbatch_state::amount::Amount;
use azbatch_state::ledger::Liveness;
use azbatch_state::prices::PriceBook;
use azbatch_state::product::Product;
use azbatch_state::reading::Reading;
use azbatch_state::tally::Tally;

/// All that a status is made from.
pub struct Facts<'a> {
    pub config: &'a Config,
    pub ledger: &'a Ledger,
    /// Slurm's nodes, or why they cannot be read.
    pub nodes: Result<BTreeMap<String, Node>, String>,
    pub book: &'a PriceBook,
    pub reading: Reading,
    pub tree: AccountTree,
    pub tally: Tally,
    pub liveness: Liveness,
    pub now: Time,
}

#[derive(Debug, Serialize)]
pub struct Status {
    pub cluster: String,
    pub at: Stamp,
    pub reconciler: Reconciler,
    /// Why Slurm's nodes cannot be read. The counts are then as the reconciler last saw them.
    pub slurm_error: Option<String>,
    /// How Slurm and Batch differ from the config.
    pub apply_due: Vec<String>,
    pub currency: String,
    #[serde(flatten)]
    pub bill: Bill,
    pub pools: Vec<PoolStatus>,
    /// Those that have a budget.
    pub accounts: Vec<AccountStatus>,
    #[serde(skip)]
    pub tally: Tally,
}

#[derive(Debug, Serialize)]
pub struct Reconciler {
    pub running: bool,
    /// There are VMs, requests, cool-downs, caps or drained nodes to look after.
    pub needed: bool,
    pub last_round: Option<Stamp>,
}

/// A cost is that of the VMs with a price, and absent if none has one. A budget is absent when there is none.
#[derive(Debug, Default, Serialize)]
pub struct Bill {
    pub cost_per_hour: Option<f64>,
    /// What `cost_per_hour` leaves out.
    pub unpriced_vms: u32,
    pub budget_per_hour: Option<f64>,
    #[serde(flatten)]
    pub month: Month,
}

#[derive(Debug, Default, Serialize)]
pub struct PoolStatus {
    pub name: String,
    /// False for a Batch pool that is being emptied after it has left the config.
    pub configured: bool,
    pub vm_size: Option<String>,
    /// Absent if its sources differ in it.
    pub priority: Option<Priority>,
    pub max_nodes: u32,
    /// Its nodes that Slurm has powered up, or is powering up.
    pub wanted: u32,
    #[serde(flatten)]
    pub vms: VmCounts,
    /// How long the oldest VM that nothing needs has been at its present stage.
    pub stray_seconds: u64,
    pub out_of_service: Vec<OutOfService>,
    /// VMs with an old size, image or start task, which are replaced as they come free.
    pub outdated: usize,
    pub cooldown: Option<Cooldown>,
    /// Set while it is passed over because it keeps evicting.
    pub avoided_until: Option<Stamp>,
    /// Why the budget lets it buy nothing.
    pub capped: Option<String>,
    /// Why it cannot be used at present.
    pub error: Option<String>,
    pub last_error: Option<String>,
    /// Absent while that error lasts.
    pub last_error_at: Option<Stamp>,
    pub price_per_hour: Option<f64>,
    #[serde(flatten)]
    pub bill: Bill,
    /// These concern a whole table, and so are empty for one of its `sources`.
    #[serde(flatten)]
    pub chores: Chores,
    /// Empty for a table without `sources`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<PoolStatus>,
}

impl PoolStatus {
    /// Its sources, or itself if it is its own one.
    pub fn suppliers(&self) -> &[PoolStatus] {
        if self.sources.is_empty() { std::slice::from_ref(self) } else { &self.sources }
    }

    pub fn with_sources(&self) -> impl Iterator<Item = &PoolStatus> + Clone {
        [self].into_iter().chain(&self.sources)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct VmCounts {
    pub booting: u32,
    pub ready: u32,
    pub busy: u32,
    pub warm: u32,
    pub leaving: u32,
}

impl VmCounts {
    pub fn by_state(self) -> [(&'static str, u32); 5] {
        let VmCounts { booting, ready, busy, warm, leaving } = self;
        [("booting", booting), ("ready", ready), ("busy", busy), ("warm", warm), ("leaving", leaving)]
    }

    fn total(self) -> u32 {
        self.by_state().iter().map(|(_, count)| count).sum()
    }
}

#[derive(Debug, Serialize)]
pub struct Cooldown {
    pub until: Stamp,
    pub reason: String,
}

impl Facts<'_> {
    pub fn status(self) -> Status {
        let Facts { config, ledger, .. } = self;
        let wanted = self.wanted();
        let drift = self.nodes.iter().flat_map(|nodes| plan::drift::of_nodes(config, nodes));
        let mut apply_due: Vec<_> = drift.map(|(drift, names)| format!("{names}: {drift}")).collect();
        let mut pools = Vec::new();
        for set in &config.node_sets {
            let mut sources =
                Vec::from_iter(set.sources.iter().map(|source| self.source(source, &mut apply_due)));
            let mut status = match sources.pop_if(|only| only.name == set.name) {
                Some(only) => only,
                None => self.sum_of(set, sources),
            };
            let is_its =
                |(name, _): &(&String, _)| config.node_set_of(name).is_some_and(|it| it.id == set.id);
            status.out_of_service = out_of_service::group(self.nodes.iter().flatten().filter(is_its));
            status.chores = Chores::of(config, set, ledger, self.now);
            status.bill = self.bill(cost_of_an_hour([&status]), Some(&products_of(set, ledger)), set.budget);
            pools.push(PoolStatus { wanted: wanted.get(&set.id.0).copied().unwrap_or(0), ..status });
        }
        for (key, record) in &ledger.pools {
            for priority in Priority::BOTH.into_iter().filter(|&kind| config.source_at(key, kind).is_none()) {
                let product = Product::in_pool(&record.pool_id, record, priority);
                let mut status = self.pool(&product, Some(record), 0);
                if config.source_named(&status.name).is_some() {
                    // These go by name, and are on the table's own row.
                    (status.cooldown, status.capped) = (None, None);
                    (status.last_error, status.last_error_at) = (status.error.clone(), None);
                }
                pools.extend(Some(status).filter(|status| status.vms.total() > 0));
            }
        }
        let bill = self.bill(cost_of_an_hour(&pools), None, config.budget);
        let no_nodes = BTreeMap::new();
        Status {
            cluster: config.cluster.clone(),
            at: Stamp(self.now),
            reconciler: Reconciler {
                running: self.liveness.running,
                needed: plan::needs_reconciler(config, ledger, self.nodes.as_ref().unwrap_or(&no_nodes)),
                last_round: self.liveness.last_round.map(Stamp),
            },
            slurm_error: self.nodes.err(),
            apply_due,
            currency: config.currency.clone(),
            bill,
            pools,
            accounts: forecast::accounts(config, &self.reading, self.book, &self.tree, self.now),
            tally: self.tally,
        }
    }

    /// Also notes in `apply_due` how its Batch pool differs from the config.
    fn source(&self, source: &Source, apply_due: &mut Vec<String>) -> PoolStatus {
        let (name, record) = (&source.name, self.ledger.pools.get(&source.key));
        let mut status = self.pool(&Product::of(source, self.ledger), record, self.config[source.owner].warm);
        let staying = (status.vms.total() - status.vms.leaving) as usize;
        match (&status.vm_size, &source.vm_size) {
            (Some(has), Some(wants)) if !has.eq_ignore_ascii_case(wants) => {
                apply_due.push(format!("pool {name} has the size {has}, not {wants}"));
                status.outdated = staying;
            }
            (_, Some(size)) => status.vm_size = Some(size.clone()),
            (_, None) => {}
        }
        if let Some(image) = record.and_then(|record| record.next_image.as_ref()) {
            apply_due.push(format!("pool {name} is to get the image {image}"));
            status.outdated = staying;
        }
        let vms = record.into_iter().flat_map(|pool| pool.vms.values());
        let serving = vms.filter(|vm| vm.priority == source.priority && vm.stage.serves_a_node()).count();
        let waits = |node: &&NodeRecord| matches!(&node.waiting, Some(Wait::Allocation { source, .. } | Wait::SlowAllocation { source, .. } | Wait::Boot { source, .. }) if source == name);
        let wanted = (serving + self.ledger.nodes.values().filter(waits).count()) as u32;
        PoolStatus { configured: true, max_nodes: source.max_vms, wanted, ..status }
    }

    /// A table with `sources`. What concerns only one of them is left to that one's status.
    fn sum_of(&self, set: &NodeSet, sources: Vec<PoolStatus>) -> PoolStatus {
        let sum = |count: fn(VmCounts) -> u32| sources.iter().map(|source| count(source.vms)).sum();
        let size = sources.first().and_then(|source| source.vm_size.clone());
        PoolStatus {
            name: set.name.clone(),
            configured: true,
            vm_size: size.clone().filter(|_| sources.iter().all(|source| source.vm_size == size)),
            priority: set.priority(),
            max_nodes: set.max_nodes,
            vms: VmCounts {
                booting: sum(|it| it.booting),
                ready: sum(|it| it.ready),
                busy: sum(|it| it.busy),
                warm: sum(|it| it.warm),
                leaving: sum(|it| it.leaving),
            },
            sources,
            ..PoolStatus::default()
        }
    }

    /// For the Batch pools and priorities of some products, or else for the cluster.
    fn bill(&self, hour: Amount, of: Option<&[Product]>, budget: Budget) -> Bill {
        let spent = |since| match of {
            Some(products) => products.iter().map(|it| self.reading.spent(self.book, Some(it), since)).sum(),
            None => self.reading.spent(self.book, None, since),
        };
        let (since, hours) = self.reading.recently();
        Bill {
            cost_per_hour: hour.at_least(),
            unpriced_vms: hour.unpriced_hours as u32,
            budget_per_hour: budget.per_hour,
            month: Month::new(
                spent(self.now.start_of_month()),
                (spent(since), hours),
                budget.per_month,
                self.now,
            ),
        }
    }

    /// By index into the config's pools.
    fn wanted(&self) -> BTreeMap<usize, u32> {
        let names: Vec<_> = match &self.nodes {
            Ok(nodes) => nodes.iter().filter(|(_, node)| node.is_live()).map(|(name, _)| name).collect(),
            Err(_) => {
                self.ledger.nodes.iter().filter(|(_, node)| !node.released).map(|(name, _)| name).collect()
            }
        };
        let mut wanted = BTreeMap::new();
        for pool in names.into_iter().filter_map(|name| self.config.node_set_of(name)) {
            *wanted.entry(pool.id.0).or_default() += 1;
        }
        wanted
    }

    fn pool(&self, product: &Product, record: Option<&PoolRecord>, warm: u32) -> PoolStatus {
        let vms = || {
            record.into_iter().flat_map(|pool| pool.vms.values()).filter(|vm| vm.priority == product.priority)
        };
        let mut counts = VmCounts::default();
        for vm in vms() {
            *match vm.stage {
                VmStage::Booting | VmStage::Bound => &mut counts.booting,
                VmStage::Ready => &mut counts.warm,
                VmStage::Registered if self.is_busy(vm) => &mut counts.busy,
                VmStage::Registered => &mut counts.ready,
                VmStage::Failed | VmStage::Leaving => &mut counts.leaving,
            } += 1;
        }
        let spares_in_excess =
            counts.warm > warm && self.ledger.nodes.values().all(|node| node.waiting.is_none());
        let is_stray = |vm: &&VmRecord| match vm.stage {
            _ if vm.kept_until.is_some() => false,
            VmStage::Booting => false,
            VmStage::Ready => spares_in_excess,
            VmStage::Bound | VmStage::Registered => self.node_of(vm).is_some_and(|node| !node.is_live()),
            VmStage::Failed | VmStage::Leaving => true,
        };
        let SourceRecord { cooldown, capped, last_error, last_error_at, evictions, .. } =
            self.ledger.sources.get(&product.pool).cloned().unwrap_or_default();
        let error = record.and_then(|pool| Some(pool.error.as_ref()?.to_string()));
        let price = self.book.rate(&self.config.currency, product).latest();
        PoolStatus {
            name: product.pool.clone(),
            configured: false,
            vm_size: record.and_then(|pool| pool.vm_size.clone()),
            priority: Some(product.priority),
            max_nodes: 0,
            wanted: 0,
            vms: counts,
            stray_seconds: vms()
                .filter(is_stray)
                .map(|vm| self.now.since(vm.since).as_secs())
                .max()
                .unwrap_or(0),
            out_of_service: Vec::new(),
            outdated: vms()
                .filter(|vm| !vm.stage.is_retired() && record.is_some_and(|it| it.has_old_start_task(vm)))
                .count(),
            cooldown: cooldown.map(|cooldown| Cooldown {
                until: Stamp(cooldown.until),
                reason: cooldown.reason.to_string(),
            }),
            avoided_until: evictions
                .filter(|it| it.is_avoided && it.until > self.now)
                .map(|it| Stamp(it.until)),
            capped: capped.map(|cap| cap.to_string()),
            last_error: error.clone().or(last_error.map(|error| error.to_string())),
            last_error_at: last_error_at.filter(|_| error.is_none()).map(Stamp),
            error,
            price_per_hour: price,
            bill: self.bill(
                vms_for_an_hour(counts.total(), price),
                Some(std::slice::from_ref(product)),
                Budget::default(),
            ),
            ..PoolStatus::default()
        }
    }

    fn node_of(&self, vm: &VmRecord) -> Option<&Node> {
        self.nodes.as_ref().ok()?.get(vm.name.as_ref()?)
    }

    fn is_busy(&self, vm: &VmRecord) -> bool {
        let last_seen = || vm.name.as_ref().and_then(|name| self.ledger.nodes.get(name));
        self.node_of(vm).map_or_else(|| last_seen().is_some_and(|node| !node.jobs.is_empty()), Node::has_job)
    }
}

fn products_of(set: &NodeSet, ledger: &Ledger) -> Vec<Product> {
    set.sources.iter().map(|source| Product::of(source, ledger)).collect()
}

fn cost_of_an_hour<'a>(pools: impl IntoIterator<Item = &'a PoolStatus>) -> Amount {
    let sources = pools.into_iter().flat_map(PoolStatus::suppliers);
    sources.map(|source| vms_for_an_hour(source.vms.total(), source.price_per_hour)).sum()
}

fn vms_for_an_hour(count: u32, price: Option<f64>) -> Amount {
    let hours = f64::from(count);
    Amount { hours, known_cost: hours * price.unwrap_or(0.0), unpriced_hours: price.map_or(hours, |_| 0.0) }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::test_config;
    use azbatch_core::model::ledger::{self, Cause};
    use azbatch_core::model::reasons::{Cap, Failure};
    use azbatch_core::model::{Activity, PoolKey, Power};
    use azbatch_state::meter::{Basis, Meter};

    /// `a` has a VM at every stage, `b` cools down and has no price, and `old` has left the config.
    pub fn eventful() -> Status {
        let config = test_config("/state".as_ref(), "");
        let mut ledger = Ledger::default();
        let mut nodes = BTreeMap::new();
        let mut add =
            |pool: &PoolKey, priority, stage, node: Option<(&str, Power, Activity)>| {
                let pool = ledger.pools.entry(pool.clone()).or_default();
                pool.account = config.node_sets[0].sources[0].account.clone();
                pool.pool_id = if priority == Priority::Spot { "a" } else { "old" }.into();
                let vm =
                    VmRecord { stage, priority, name: node.map(|node| node.0.into()), ..VmRecord::default() };
                pool.vms.insert(format!("{priority}{}", pool.vms.len()), vm);
                nodes.extend(node.map(|(name, power, activity)| {
                    (name.into(), Node { power, activity, ..Node::default() })
                }));
            };
        let a = &config.node_sets[0].sources[0].key;
        add(a, Priority::Spot, VmStage::Booting, None);
        add(a, Priority::Spot, VmStage::Ready, None);
        add(a, Priority::Spot, VmStage::Bound, Some(("a-0", Power::PoweringUp, Activity::Busy)));
        add(a, Priority::Spot, VmStage::Registered, Some(("a-1", Power::On, Activity::Busy)));
        add(a, Priority::Spot, VmStage::Registered, Some(("a-2", Power::On, Activity::Idle)));
        add(a, Priority::Spot, VmStage::Leaving, Some(("a-3", Power::PoweringDown, Activity::Idle)));
        add(
            &PoolKey::new(&config.node_sets[0].sources[0].account, "old"),
            Priority::Dedicated,
            VmStage::Leaving,
            None,
        );
        let cooldown = ledger::Cooldown {
            since: Time(0),
            until: Time(660_000),
            cause: Cause::Quota,
            reason: Failure::Error { message: "no \"quota\"".into() },
        };
        ledger.sources.entry("b".into()).or_default().cooldown = Some(cooldown);
        let (mut book, now) = (PriceBook::default(), Time(60_000));
        book.note_config(&config, &ledger, now);
        let basis = Basis { config: &config, ledger: &ledger, book: &book, running: &[], now };
        let facts = Facts {
            config: &config,
            ledger: &ledger,
            nodes: Ok(nodes),
            book: &book,
            reading: Meter::default().reading(basis),
            tree: AccountTree::default(),
            tally: Tally::default(),
            liveness: Liveness::default(),
            now,
        };
        facts.status()
    }

    #[test]
    fn every_vm_is_counted_once_and_what_has_a_price_is_still_summed() {
        let mut text = Vec::new();
        eventful().write_table(&mut text).unwrap();
        let expected = "\
POOL  SIZE  PRIORITY   WANTED  BOOTING  READY  BUSY  WARM  LEAVING   COST/H
a     -     spot          3/4        2      1     1     1        1    12.00
b     -     dedicated     0/4        0      0     0     0        0     0.00
old   -     dedicated     0/0        0      0     0     0        1  unknown

b: cooling down for another 10m: no \"quota\"
old: this Batch pool has left the config as a source of dedicated VMs, so it is being emptied
`slurm-azbatch apply` is due: b-[0-3]: not in Slurm
Cost: at least 12.00 USD an hour, at least 0.20 USD this month; 0.0167 VM hours have no price
Forecast: 8928.00 USD this month at the recent 12.00 an hour
Reconciler: NOT RUNNING, with work to do; start slurm-azbatch.service
";
        assert_eq!(String::from_utf8(text).unwrap(), expected);
    }

    #[test]
    fn a_cap_or_a_node_that_we_drained_needs_a_reconciler() {
        let needed = |capped: Option<f64>, reason: &str| {
            let mut ledger = Ledger::default();
            ledger.sources.entry("a".into()).or_default().capped =
                capped.map(|limit| Cap::Monthly { node_set: None, limit });
            let node = Node { drained: true, reason: Some(reason.into()), ..Node::default() };
            let facts = Facts {
                config: &test_config("/state".as_ref(), ""),
                ledger: &ledger,
                nodes: Ok([("a-0".into(), node)].into()),
                book: &PriceBook::default(),
                reading: Reading::default(),
                tree: AccountTree::default(),
                tally: Tally::default(),
                liveness: Liveness::default(),
                now: Time(0),
            };
            facts.status().reconciler.needed
        };
        assert!(needed(Some(8.0), "maintenance"));
        assert!(needed(None, "azbatch: the budget is spent"));
        assert!(!needed(None, "maintenance"));
    }
}

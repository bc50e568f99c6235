//! Everything but the reconciler: Azure, Slurm, the agents, the disk and the script.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::Duration;

use batch_sim::{Account, AccountKey, PoolSpec, Switches, Timing, World};

use super::agents::Agents;
use super::happening::Happening;
use super::slurm::{ModelNode, Settings, Slurmctld};
use super::trace::Trace;
use super::witness::Witness;
use crate::units::{minutes, seconds, time_of};
use azbatch_core::config::Config;
use azbatch_core::genconf::{Hardware, ShapedSet, needed_resume_timeout, shaped_sets};
use azbatch_core::model::{Node, Power, Priority, Time};

/// A node of the site's own, which has been drained by its administrator.
pub const ON_PREMISES: &str = "onprem-0";

/// Three ways to reach the same accounts.
const DOMAINS: [&str; 3] = ["invalid", "privatelink.invalid", "INVALID/"];

/// With this, the config leaves `suspend_time` out.
pub const DEFAULT_SUSPEND_TIME: Duration = minutes(15);

/// What Azure lists for an hour of any VM.
pub const LIST_PRICE: f64 = 1.0;

#[derive(Clone, Debug)]
pub struct Setup {
    pub seed: u64,
    /// The config's `[pools.*]` tables. Each names its `vm_size`, and its account: `east` or `west`.
    pub pools: String,
    pub switches: Switches,
    pub timing: Timing,
    pub slurm: Settings,
    /// The longest that a call to Azure or Slurm takes, while the world moves on.
    pub latency: Duration,
    /// The longest that each of Batch's replies takes besides.
    pub slowest_reply: Duration,
    /// The longest that the reconciler is left asleep while nothing changes. Its own pace is one second;
    /// more makes it late for its time-outs, and a run quicker.
    pub nap: Duration,
    /// The reconciler exits when idle, and hooks start it.
    pub detached: bool,
    pub traced: bool,
}

impl Setup {
    /// Slurm as gen-conf sets it up, and Azure at its usual pace.
    pub fn new(pools: &str) -> Setup {
        Setup {
            seed: 1,
            pools: pools.to_owned(),
            switches: Switches::default(),
            timing: Timing::realistic(),
            slurm: Settings {
                suspend_time: minutes(2),
                resume_timeout: Duration::ZERO,
                suspend_timeout: minutes(60),
                configuring: seconds(15),
                keeps_reasons: true,
                exempts_drained: false,
            },
            latency: Duration::from_millis(50),
            slowest_reply: Duration::ZERO,
            nap: seconds(2),
            detached: false,
            traced: true,
        }
    }
}

/// The Batch side of a source. It outlives its table.
#[derive(Clone)]
pub struct Set {
    pub name: String,
    pub table: String,
    pub pool: batch_sim::PoolKey,
    pub priority: batch_sim::Priority,
}

/// What is wrong, or about to be, on the machine that runs the reconciler.
#[derive(Default)]
pub struct Controller {
    /// The reconciler is killed when it has made so many more calls, and started again so much later.
    pub kill_after: Option<(u32, Duration)>,
    pub killed: bool,
    pub restart_at: Time,
    pub ledger_lost: bool,
    pub ledger_to_back_up: bool,
    pub ledger_to_restore: bool,
    pub lock_lost: bool,
    /// How far its clock is ahead of the true time, in milliseconds.
    pub clock_error: i64,
    /// Someone runs `slurm-azbatch reconcile`.
    pub started_by_hand: bool,
    pub disk_full_until: Time,
    pub slurm_down_until: Time,
    pub hooks_lost_until: Time,
    pub refused_until: Time,
    pub config_saves: u32,
    pub orders: azbatch_core::model::orders::Orders,
    /// What slurmdbd says of each account.
    pub account_parents: azbatch_state::account_tree::Parents,
    /// Chooses how the config spells its endpoints.
    pub spelling: usize,
    pub config_has_a_typo: bool,
    /// Since its last round began, the reconciler has recorded or asked for something, or had a reply.
    pub has_work: bool,
    /// Slurm's version when its nodes were last read.
    pub slurm_seen: u64,
    pub has_reached_slurm: bool,
    /// The machine has this address in place of its first one.
    pub moved_to: Option<std::net::IpAddr>,
}

pub struct Outside {
    pub now: Time,
    pub rng: fastrand::Rng,
    pub setup: Setup,
    /// The last config that was saved without a mistake, and the tables that it was made from.
    pub config: Config,
    tables: toml::Table,
    pub azure: World,
    /// By the names of their tables.
    pub accounts: BTreeMap<String, AccountKey>,
    pub sets: Vec<Set>,
    pub slurm: Slurmctld,
    pub agents: Agents,
    pub controller: Controller,
    pub listings_skip_until: Time,
    /// Earliest first.
    pub script: VecDeque<(Time, Happening)>,
    /// What happens just before the reconciler's next write: between its reading and its acting.
    pub ambushes: Vec<Happening>,
    pub witness: Witness,
    pub trace: Trace,
}

/// The config with these `[pools.*]` tables, all in one partition.
fn parse_config(tables: &toml::Table, domain: &str, suspend_time: Duration) -> Config {
    let names = Vec::from_iter(tables["pools"].as_table().expect("there are pools").keys());
    let idle = match suspend_time == DEFAULT_SUSPEND_TIME {
        true => String::new(),
        false => format!("slurm.suspend_time = '{}s'\n", suspend_time.as_secs()),
    };
    let text = format!(
        "cluster = 'demo'\n{idle}slurm.controllers = ['head']\npartitions.p.pools = {names:?}\n\
         batch.east.endpoint = 'https://east.{domain}'\nbatch.west.endpoint = 'https://west.{domain}'\n{tables}"
    );
    Config::parse(&text, Path::new("/azbatch.toml")).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

impl Outside {
    pub fn new(mut setup: Setup) -> Outside {
        let tables = setup.pools.parse().expect("the pools are TOML");
        let config = parse_config(&tables, DOMAINS[0], setup.slurm.suspend_time);
        let mut azure = World::new(setup.seed, setup.switches, setup.timing);
        let now = time_of(azure.now());
        let accounts: BTreeMap<_, _> = (config.accounts.keys())
            .map(|name| (name.clone(), azure.add_account(Account::new(name))))
            .collect();
        let site =
            Node { power: Power::On, drained: true, reason: Some("fan".to_owned()), ..Node::default() };
        let mut nodes = vec![ModelNode {
            name: ON_PREMISES.to_owned(),
            shown: site,
            on_premises: true,
            ..ModelNode::default()
        }];
        let (mut sets, mut hardware) = (Vec::new(), Vec::new());
        for source in config.sources() {
            let (account, size) = (accounts[&source.account.name], source.vm_size.as_deref().unwrap());
            let pool = azure.find_pool(account, &source.pool_id).unwrap_or_else(|| {
                let mut spec = PoolSpec::new(&source.pool_id, size);
                spec.inter_node_communication = config[source.owner].inter_node.unwrap_or(false);
                azure.add_pool(account, spec.with_start_task("node-agent"))
            });
            let priority = match source.priority {
                Priority::Dedicated => batch_sim::Priority::Dedicated,
                Priority::Spot => batch_sim::Priority::Spot,
            };
            sets.push(Set { name: source.name.clone(), table: source.table.clone(), pool, priority });
            hardware.push(Hardware::of_size(size, &[]));
        }
        let declared = shaped_sets(&config, &hardware, &mut Vec::new()).expect("gen-conf accepts the config");
        for ShapedSet { node_set: table, shape, weight, .. } in declared.into_iter().flatten() {
            let shown = Node {
                cpus: shape.cpus,
                memory_mib: 1024,
                partitions: "p".to_owned(),
                features: table.name.clone(),
                ..Node::default()
            };
            let node = |name| ModelNode { name, shown: shown.clone(), weight, ..ModelNode::default() };
            nodes.extend(table.node_names().map(node));
        }
        if setup.slurm.resume_timeout.is_zero() {
            setup.slurm.resume_timeout = needed_resume_timeout(&config, &config.node_sets);
        }
        Outside {
            now,
            rng: fastrand::Rng::with_seed(!setup.seed),
            config,
            tables,
            azure,
            accounts,
            sets,
            slurm: Slurmctld::new(setup.slurm, nodes, now),
            agents: Agents::default(),
            controller: Controller::default(),
            listings_skip_until: now,
            script: VecDeque::new(),
            ambushes: Vec::new(),
            witness: Witness::default(),
            trace: Trace::new(now, setup.traced),
            setup,
        }
    }

    pub fn set(&self, name: &str) -> &Set {
        self.sets.iter().find(|set| set.name == name).unwrap_or_else(|| panic!("there is no pool {name}"))
    }

    pub fn vms_of<'a>(&'a self, set: &'a Set) -> impl Iterator<Item = &'a batch_sim::Vm> {
        self.azure.vms(set.pool).filter(|vm| vm.priority == set.priority)
    }

    /// An administrator saves the config with this change.
    pub fn edit_config(&mut self, change: impl FnOnce(&mut toml::Table)) {
        change(&mut self.tables);
        self.config = parse_config(
            &self.tables,
            DOMAINS[self.controller.spelling % DOMAINS.len()],
            self.setup.slurm.suspend_time,
        );
        (self.controller.config_has_a_typo, self.controller.has_work) = (false, true);
        self.controller.config_saves += 1;
    }

    pub fn read_config(&self) -> anyhow::Result<Config> {
        anyhow::ensure!(!self.controller.config_has_a_typo, "the config has a typo");
        Ok(self.config.clone())
    }

    /// A true time as the controller's clock shows it.
    pub fn on_controllers_clock(&self, time: Time) -> Time {
        Time(time.0 + self.controller.clock_error)
    }

    pub fn hooks_can_write(&self) -> bool {
        self.now >= self.controller.hooks_lost_until.max(self.controller.disk_full_until)
    }

    pub fn slurm_answers(&self) -> bool {
        self.now >= self.controller.slurm_down_until
    }

    /// Changes whenever a listing of the pool would.
    pub fn fingerprint(&self, pool: batch_sim::PoolKey) -> u64 {
        let mut hasher = DefaultHasher::new();
        let state = self.azure.pool(pool);
        let latest = self.azure.vms(pool).map(|vm| vm.state_since).max();
        (state.allocation_since, state.modified, state.vm_count(), latest).hash(&mut hasher);
        hasher.finish()
    }

    pub fn next_event(&self) -> Option<Time> {
        let with_slurm = [self.slurm.next_event(), self.agents.next_event()].into_iter().flatten().min();
        let with_slurm = with_slurm.map(|due| due.max(self.controller.slurm_down_until));
        let others = [self.azure.next_event().map(time_of), self.script.front().map(|(due, _)| *due)];
        others.into_iter().chain([with_slurm]).flatten().min()
    }

    /// Lets everything happen that is due by `then`, and checks the invariants after each step.
    pub fn advance_to(&mut self, then: Time) {
        while let Some(due) = self.next_event().filter(|due| *due <= then) {
            self.set_clock(due);
            while self.script.front().is_some_and(|(due, _)| *due <= self.now) {
                let Some((_, happening)) = self.script.pop_front() else { break };
                self.bring_about(happening);
            }
            self.notice_stopped_vms();
            if self.slurm_answers() && self.slurm.next_event().is_some_and(|due| due <= self.now) {
                self.slurm.pass();
            }
            self.run_agents();
            self.check_step();
        }
        self.set_clock(then);
    }

    fn set_clock(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.slurm.now = self.now;
        self.azure.advance_to(self.now.since(Time(0)));
    }

    pub fn note(&mut self, who: &str, what: std::fmt::Arguments) {
        self.trace.note(self.now, who, what);
    }
}

impl Outside {
    /// Counts a step of the reconciler, and says whether it lives to take it.
    pub fn reconciler_lives(&mut self) -> bool {
        let controller = &mut self.controller;
        match &mut controller.kill_after {
            Some((0, down_for)) => {
                (controller.killed, controller.restart_at) = (true, self.now + *down_for);
                (controller.kill_after, self.witness.history_has_gaps) = (None, true);
                self.note("us", format_args!("KILLED"));
            }
            Some((calls, _)) => *calls -= 1,
            None => {}
        }
        !self.controller.killed
    }

    pub fn spring_ambush(&mut self) {
        if let Some(happening) = self.ambushes.pop() {
            self.bring_about(happening);
        }
    }

    pub fn let_time_pass(&mut self) {
        // Most calls are quick, and a few take all the time that they may.
        let latency = self.setup.latency.mul_f64(self.rng.f64().powi(4));
        self.advance_to(self.now + latency);
    }
}

//! The faults, and how each one ends.

use std::collections::BTreeMap;
use std::time::Duration;

use batch_sim::{Account, ApiFault, BootFault, Failure, NameValue, Operation, Priority, Timing, Vm};
use fastrand::Rng;
use testbed::{Cluster, STATE_DIR};

use crate::site::{self, ALLOCATION_TIMEOUT, BOOT_TIMEOUT, FOLDER, POOLS, attempt, now};
use crate::users;
use crate::verdict::{Hit, Target};
use crate::watch::{Node, Watch};

type Fault = fn(&mut Faults, &mut Watch) -> Option<String>;

/// Each gives a line for the diary, or nothing if it finds nothing to hit.
pub const ALL: [(&str, Fault); 26] = [
    ("slow replies", |it, _| it.slow_replies()),
    ("throttling", |it, _| it.outage(&[Failure::Throttled])),
    ("outage", |it, _| {
        it.outage(&[Failure::Unavailable, Failure::Internal, Failure::TimedOut, Failure::Hang])
    }),
    ("lost reply", |it, _| it.lost_reply()),
    ("slow allocation", |it, _| it.slow_pool(|timing| &mut timing.allocation)),
    ("slow removal", |it, _| it.slow_pool(|timing| &mut timing.removal)),
    ("shifted page", |it, _| it.shifted_page()),
    ("stock-out", |it, _| it.stock_out()),
    ("quota", |it, _| it.quota()),
    ("eviction", |it, _| it.eviction()),
    ("failed boot", |it, _| it.failed_boots()),
    ("unusable VM", |it, _| it.unusable_vm()),
    ("pool edit", |it, _| it.pool_edit()),
    ("reconfigure", |it, _| it.as_root(&["scontrol", "reconfigure"])),
    ("slurmctld restart", |it, _| it.restart()),
    ("cancellation", |it, watch| users::cancel_any(it.up()?, watch, &mut it.rng)),
    ("Prolog", |it, _| it.shell(&format!("touch {FOLDER}/fail-prolog"))),
    ("Epilog", |it, _| it.shell(&format!("touch {FOLDER}/fail-epilog"))),
    ("health drain", |it, watch| {
        it.drain(watch, "NHC: check_fs_mount", |node| !node.state.contains("POWER"))
    }),
    ("administrator's drain", |it, watch| it.maintenance(watch)),
    ("kill -9", |it, _| it.kill_reconcilers()),
    ("lost ledger", |it, _| it.shell(&format!("rm {STATE_DIR}/ledger.toml"))),
    ("restored ledger", |it, _| it.restore_ledger()),
    ("deleted lock", |it, _| it.shell(&format!("rm {STATE_DIR}/reconciler.lock"))),
    ("deleted ledger lock", |it, _| it.shell(&format!("rm {STATE_DIR}/ledger.lock"))),
    ("respelt config", |it, _| it.respell()),
];

const MAINTENANCE: &str = "new cable";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Timing(&'static str),
    Capacity(&'static str),
    Boots(&'static str),
    Quota,
    Outage,
    StartSlurmctld,
    StartReconciler,
    /// With the tries that are left, since a drain is out of sight while its node powers down.
    Resume(String, u8),
}

pub struct Faults<'a> {
    cluster: &'a Cluster,
    rng: Rng,
    pub hits: Vec<Hit>,
    /// When the quota was last raised, or will be.
    pub quota_until: u64,
    /// With the time at which each is due.
    pub endings: BTreeMap<Ending, u64>,
}

impl<'a> Faults<'a> {
    pub fn new(cluster: &'a Cluster, rng: Rng) -> Self {
        Self { cluster, rng, hits: Vec::new(), quota_until: 0, endings: BTreeMap::new() }
    }

    /// The cluster, unless its slurmctld has been stopped.
    pub fn up(&self) -> Option<&'a Cluster> {
        (!self.endings.contains_key(&Ending::StartSlurmctld)).then_some(self.cluster)
    }

    /// Ends the faults that are due, and gives lines for the diary.
    pub fn end_due(&mut self, watch: &Watch) -> Vec<String> {
        let due: Vec<_> =
            self.endings.iter().filter(|(_, at)| **at <= now()).map(|(it, _)| it.clone()).collect();
        for ending in &due {
            self.endings.remove(ending);
            self.end(ending, watch);
        }
        due.iter().map(|ending| format!("over: {ending:?}")).collect()
    }

    fn end(&mut self, ending: &Ending, watch: &Watch) {
        let (cluster, account) = (self.cluster, self.cluster.account("main"));
        let in_pool = |id| (cluster.pool(id), cluster.sim().world());
        match ending {
            Ending::Timing(id) => {
                let (pool, mut world) = in_pool(id);
                world.set_timing(pool, site::usual_timing());
            }
            Ending::Capacity(id) => {
                let (pool, mut world) = in_pool(id);
                world.set_capacity(pool, None);
            }
            Ending::Boots(id) => {
                let (pool, mut world) = in_pool(id);
                world.clear_boot_faults(pool);
            }
            Ending::Quota => cluster.sim().world().account_mut(account).quota = Account::new("ample").quota,
            Ending::Outage => cluster.sim().world().clear_api_faults(),
            Ending::StartSlurmctld => cluster.start_slurmctld(),
            Ending::StartReconciler => cluster.start_follower(),
            Ending::Resume(name, tries) => {
                let shown = watch
                    .nodes
                    .iter()
                    .any(|it| it.name == *name && it.is("DRAIN") && it.reason == MAINTENANCE);
                let resume = ["scontrol", "update", &format!("NodeName={name}"), "State=RESUME"];
                let resumed = shown && self.up().is_some() && attempt(cluster, "root", &resume).is_ok();
                if !resumed && *tries > 0 {
                    self.endings.insert(Ending::Resume(name.clone(), tries - 1), now() + 5);
                }
            }
        }
    }

    /// Draws how long a fault lasts. One that is already under way is not begun again.
    fn lasting(&mut self, ending: Ending, most: u64) -> Option<u64> {
        let seconds = self.rng.u64(most / 5..=most);
        (!self.endings.contains_key(&ending)).then(|| self.endings.insert(ending, now() + seconds))?;
        Some(seconds)
    }

    fn any_pool(&mut self) -> &'static str {
        POOLS[self.rng.usize(..POOLS.len())]
    }

    fn any_vm(&mut self, suits: impl Fn(&Vm) -> bool) -> Option<Vm> {
        let vms = POOLS.iter().flat_map(|pool| self.cluster.vms(pool));
        self.rng
            .choice(vms.filter(|vm| vm.powered && vm.departure.is_none() && suits(vm)).collect::<Vec<_>>())
    }

    fn as_root(&self, words: &[&str]) -> Option<String> {
        Some(attempt(self.up()?, "root", words).err().unwrap_or_default())
    }

    fn shell(&self, script: &str) -> Option<String> {
        attempt(self.cluster, "root", &["sh", "-ec", script]).ok()
    }

    fn slow_replies(&mut self) -> Option<String> {
        let seconds = self.lasting(Ending::Outage, 40)?;
        let delay = Duration::from_millis(self.rng.choice([100, 500, 1500, 3000, 20_000])?);
        self.cluster.sim().world().inject(ApiFault::new(Failure::SlowReply(delay)));
        Some(format!("{delay:?} each, for {seconds} s"))
    }

    fn outage(&mut self, failures: &[Failure]) -> Option<String> {
        let (seconds, failure) = (self.lasting(Ending::Outage, 40)?, *self.rng.choice(failures)?);
        self.cluster.sim().world().inject(ApiFault::new(failure));
        self.hits.push(Hit::once(Target::Supply(None), now()..=now() + seconds + ALLOCATION_TIMEOUT));
        Some(format!("{failure:?} for {seconds} s"))
    }

    fn lost_reply(&mut self) -> Option<String> {
        let seconds = self.lasting(Ending::Outage, 30)?;
        for write in [Operation::Resize, Operation::RemoveNodes, Operation::StopResize] {
            self.cluster.sim().world().inject(ApiFault::new(Failure::LostReply).on(write));
        }
        Some(format!("to every write for {seconds} s"))
    }

    fn slow_pool(&mut self, stage: fn(&mut Timing) -> &mut Duration) -> Option<String> {
        let (id, mut timing) = (self.any_pool(), site::usual_timing());
        let (seconds, takes) =
            (self.lasting(Ending::Timing(id), 40)?, self.rng.u64(5..=3 * ALLOCATION_TIMEOUT));
        *stage(&mut timing) = Duration::from_secs(takes);
        let pool = self.cluster.pool(id);
        self.cluster.sim().world().set_timing(pool, timing);
        // A pool that is only busy with a removal is no reason to give a job up.
        if timing.allocation.as_secs() >= ALLOCATION_TIMEOUT {
            self.shortage(id, seconds, takes);
        }
        Some(format!("{takes} s in {id}, for {seconds} s"))
    }

    fn shortage(&mut self, pool: &'static str, seconds: u64, delay: u64) {
        self.hits.push(Hit::shortage(Some(pool), now(), seconds, delay));
    }

    /// The oldest VM of a pool goes between two pages, so that the listing misses one that stays.
    fn shifted_page(&mut self) -> Option<String> {
        let page = self.cluster.sim().services().page_size;
        let pools = POOLS.iter().map(|pool| self.cluster.vms(pool)).filter(|vms| vms.len() > page);
        let vm = self.rng.choice(pools.collect::<Vec<_>>())?.swap_remove(0);
        self.cluster.sim().world().vanish_between_pages(vm.key);
        Some(format!("vm{} at {} is to vanish", vm.key.0, vm.address))
    }

    fn stock_out(&mut self) -> Option<String> {
        let id = self.any_pool();
        let (seconds, most, pool) =
            (self.lasting(Ending::Capacity(id), 60)?, self.rng.u32(..3), self.cluster.pool(id));
        self.cluster.sim().world().set_capacity(pool, Some(most));
        self.shortage(id, seconds, ALLOCATION_TIMEOUT);
        Some(format!("{id} may have {most} VMs for {seconds} s"))
    }

    fn quota(&mut self) -> Option<String> {
        let (seconds, cores) = (self.lasting(Ending::Quota, 40)?, 8 * self.rng.u32(..6));
        let account = self.cluster.account("main");
        let mut world = self.cluster.sim().world();
        let quota = &mut world.account_mut(account).quota;
        (quota.dedicated_cores, quota.spot_cores) = (cores, cores);
        self.quota_until = now() + seconds;
        self.hits.push(Hit::shortage(None, now(), seconds, ALLOCATION_TIMEOUT));
        Some(format!("{cores} cores for {seconds} s"))
    }

    fn eviction(&mut self) -> Option<String> {
        let (vm, notice) = (self.any_vm(|vm| vm.priority == Priority::Spot)?, self.rng.choice([0, 5, 30])?);
        self.cluster.sim().world().evict_with_notice(vm.key, Duration::from_secs(notice));
        self.hits.push(Hit::once(Target::Vm(vm.key), now()..=now() + notice + 10));
        Some(format!("vm{} at {}, in {notice} s", vm.key.0, vm.address))
    }

    fn failed_boots(&mut self) -> Option<String> {
        let (id, count) = (self.any_pool(), self.rng.usize(1..=4));
        let seconds = self.lasting(Ending::Boots(id), 40)?;
        let fault =
            self.rng.choice([BootFault::StartTaskFails, BootFault::StartTaskHangs, BootFault::Unusable])?;
        let pool = self.cluster.pool(id);
        self.cluster.sim().world().fail_boots(pool, fault, count);
        let during = now()..=now() + seconds + BOOT_TIMEOUT + ALLOCATION_TIMEOUT;
        self.hits.push(Hit { target: Target::Supply(Some(id)), during, requeues: count as u64 });
        Some(format!("{fault:?}, {count} times in {id}"))
    }

    /// It keeps running, so a job that has started on it must finish.
    fn unusable_vm(&mut self) -> Option<String> {
        let vm = self.any_vm(|_| true)?;
        self.cluster.sim().world().make_unusable(vm.key);
        self.hits.push(Hit::once(Target::Unusable(vm.key), now()..=now() + BOOT_TIMEOUT));
        Some(format!("vm{} at {}", vm.key.0, vm.address))
    }

    fn pool_edit(&mut self) -> Option<String> {
        let (id, edit) = (self.any_pool(), self.rng.usize(..4));
        let tag = NameValue { name: format!("tag{}", self.rng.u32(..)), value: "finance".into() };
        let pool = self.cluster.pool(id);
        self.cluster.sim().world().edit_pool(pool, |spec| match (edit, &mut spec.start_task) {
            (0, _) => spec.metadata.insert(0, tag),
            (1, _) => spec.metadata = vec![tag],
            (2, Some(task)) => task.environment_settings.push(tag),
            _ => _ = spec.other.insert("displayName".into(), tag.name.into()),
        });
        Some(format!("{id}: {}", ["metadata added", "metadata replaced", "start task", "display name"][edit]))
    }

    fn restart(&mut self) -> Option<String> {
        let seconds = self.lasting(Ending::StartSlurmctld, 8)?;
        self.cluster.stop_slurmctld();
        Some(format!("away for {seconds} s"))
    }

    fn drain(&mut self, watch: &Watch, reason: &str, suits: fn(&Node) -> bool) -> Option<String> {
        let nodes = watch.nodes.iter().filter(|node| !node.is("DRAIN") && !node.is("DOWN") && suits(node));
        let name = &self.rng.choice(nodes.collect::<Vec<_>>())?.name;
        self.as_root(&[
            "scontrol",
            "update",
            &format!("NodeName={name}"),
            "State=DRAIN",
            &format!("Reason={reason}"),
        ])?;
        self.hits.push(Hit::once(Target::Drain(name.clone()), now() - 1..=now() + BOOT_TIMEOUT));
        Some(name.clone())
    }

    fn maintenance(&mut self, watch: &Watch) -> Option<String> {
        let name = self.drain(watch, MAINTENANCE, |_| true)?;
        self.lasting(Ending::Resume(name.clone(), 6), 60);
        Some(name)
    }

    fn kill_reconcilers(&mut self) -> Option<String> {
        let seconds = self.lasting(Ending::StartReconciler, 5)?;
        let killed =
            self.cluster.reconciler_pids().into_iter().filter(|&pid| self.cluster.head().signal(pid, "KILL"));
        Some(format!("{} reconcilers, for {seconds} s", killed.count()))
    }

    pub fn back_up_ledger(&self) {
        self.shell(&format!("cp -p {STATE_DIR}/ledger.toml {FOLDER}/ledger.backup"));
    }

    fn restore_ledger(&self) -> Option<String> {
        self.shell(&format!("cd {STATE_DIR}; cp -p {FOLDER}/ledger.backup restored; mv restored ledger.toml"))
    }

    fn respell(&mut self) -> Option<String> {
        let config = site::respelt_config(self.cluster, &mut self.rng);
        self.cluster.write_config(&config);
        let respelt = ["cluster", "state_dir", "endpoint", "pool_id"];
        let lines = config.lines().filter(|line| respelt.iter().any(|key| line.starts_with(key)));
        Some(lines.collect::<Vec<_>>().join(", "))
    }
}

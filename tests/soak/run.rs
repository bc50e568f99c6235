//! The stages of a soak, and its report.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use batch_sim::Departure;
use fastrand::Rng;
use testbed::{Cluster, STATE_DIR};

use crate::faults::{self, Ending, Faults};
use crate::site::{BOOT_TIMEOUT, COOLDOWN, FOLDER, POOLS, attempt, clock, now};
use crate::users;
use crate::verdict::{self, Hit, Target};
use crate::watch::{self, Watch};

/// Nothing may stand still for longer than the longest cool-down and a boot.
const LONGEST_STANDSTILL: u64 = 32 * COOLDOWN + BOOT_TIMEOUT;
const LONGEST_STAGE: u64 = 15 * 60;
const LONGEST_SILENCE: u64 = 30;
const MOST_QUEUED: usize = 30;
const PROBLEMS_SHOWN: usize = 15;

pub struct Run<'a> {
    cluster: &'a Cluster,
    rng: Rng,
    faults: Faults<'a>,
    watch: Watch,
    counts: BTreeMap<&'static str, usize>,
    problems: Vec<String>,
    folder: PathBuf,
    diary: File,
}

impl<'a> Run<'a> {
    pub fn new(cluster: &'a Cluster, mut rng: Rng, folder: &str) -> Self {
        let folder = PathBuf::from(folder);
        _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).expect("Cargo's folder is writable");
        let diary = File::create(folder.join("diary")).expect("Cargo's folder is writable");
        println!("The diary is {}/diary", folder.display());
        let (faults, counts) =
            (Faults::new(cluster, rng.fork()), faults::ALL.map(|(name, _)| (name, 0)).into());
        let run = Self {
            cluster,
            rng,
            faults,
            watch: Watch::default(),
            counts,
            problems: Vec::new(),
            folder,
            diary,
        };
        let switches = cluster.sim().world().switches;
        run.note(&format!("{switches:?}"));
        run
    }

    /// Faults are dealt from a shuffled deck, so that even a short run meets nearly all of them.
    pub fn suffer(&mut self, seconds: u64) {
        let (began, mut deck, mut jobs_rng) = (now(), Vec::new(), self.rng.fork());
        let (mut next_fault, mut next_job) = (began + 10, began - 30);
        while now() < began + seconds {
            self.tick();
            // The last minute of every four is quiet, so that nodes also power down.
            let busy = (now() - began) % 240 < 180 && self.watch.unfinished().count() < MOST_QUEUED;
            while next_job <= now() && self.faults.up().is_some() {
                next_job += jobs_rng.u64(1..10);
                if busy {
                    let submitted = users::submit_any(self.cluster, &mut self.watch, &mut jobs_rng);
                    self.note_submission(submitted);
                }
            }
            if next_fault <= now() {
                if deck.is_empty() {
                    deck.extend(faults::ALL);
                    self.rng.shuffle(&mut deck);
                }
                let (name, fault) = deck.pop().expect("the deck was filled");
                if let Some(detail) = fault(&mut self.faults, &mut self.watch) {
                    self.note(&format!("FAULT {name}: {detail}"));
                    *self.counts.entry(name).or_default() += 1;
                    next_fault = now() + self.rng.u64(1..8);
                }
                if self.rng.u8(..10) == 0 || self.counts.values().sum::<usize>() == 1 {
                    self.faults.back_up_ledger();
                }
            }
        }
    }

    pub fn settle(&mut self) {
        self.note("the faults end");
        self.cluster.sh(&format!("rm -f {FOLDER}/fail-prolog {FOLDER}/fail-epilog"));
        self.cluster.sim().world().clear_vanishing();
        self.faults.endings.values_mut().for_each(|due| *due = 0);
        self.wait_until("every fault has ended", |run| run.faults.endings.is_empty());
        self.finish_jobs("every job has ended");
    }

    pub fn try_every_node(&mut self) {
        if let Err(error) = attempt(self.cluster, "root", &["scontrol", "reconfigure"]) {
            self.problems.push(format!("the last reconfigure failed: {error}"));
        }
        self.faults
            .hits
            .iter_mut()
            .for_each(|hit| hit.during = *hit.during.start()..=now().min(*hit.during.end()));
        self.tick();
        let (began, names) = (now(), Vec::from_iter(self.watch.nodes.iter().map(|node| node.name.clone())));
        for name in &names {
            let submitted = users::submit(self.cluster, &mut self.watch, &format!("--nodelist={name}"), 0, 0);
            self.note_submission(submitted);
        }
        self.finish_jobs("a job has run on every node");
        let mut ends = watch::records(self.cluster);
        ends.retain(|record| record.event == "end" && record.at >= began);
        let unused = names.iter().filter(|name| !ends.iter().any(|end| end.node == **name));
        self.problems.extend(unused.map(|name| format!("node {name} ran no job after the reconfigure")));
    }

    /// Waits for the jobs and then for the pools. Jobs that are stuck are cancelled, so that the later checks still count.
    fn finish_jobs(&mut self, what: &str) {
        if !self.wait_until(what, |run| run.watch.unfinished().next().is_none()) {
            let stuck = self.watch.jobs.iter_mut().filter(|(_, job)| !job.is_over());
            for (name, job) in stuck {
                self.problems.push(format!("job {name} was stuck: {} ({})", job.state, job.reason));
                job.cancelled = true;
            }
            _ = attempt(self.cluster, "root", &["scancel", "--user=alice"]);
        }
        self.wait_until("every pool is empty and every node is off", |run| {
            run.pools() == [(0, 0, true); POOLS.len()]
                && run.watch.nodes.iter().all(|node| node.is("POWERED_DOWN"))
        });
    }

    /// How many VMs each pool lists and wants, and whether it is steady.
    fn pools(&self) -> [(usize, u32, bool); POOLS.len()] {
        POOLS.map(|id| {
            let (key, world) = (self.cluster.pool(id), self.cluster.sim().world());
            let pool = world.pool(key);
            (pool.vm_count(), pool.target.dedicated + pool.target.spot, pool.is_steady())
        })
    }

    fn wait_until(&mut self, what: &str, done: impl Fn(&Self) -> bool) -> bool {
        let (began, mut moved, mut seen) = (now(), now(), Default::default());
        while now() < (moved + LONGEST_STANDSTILL).min(began + LONGEST_STAGE) {
            self.tick();
            if done(self) {
                println!("After {} s {what}", now() - began);
                return true;
            }
            let state = (self.pools(), Vec::from_iter(self.watch.jobs.values().map(|job| job.state.clone())));
            if state != seen {
                (seen, moved) = (state, now());
            }
        }
        let problem = format!("gave up at {} waiting until {what}", clock(now()));
        let state = self.describe(
            "sinfo -hN -O 'NodeList:8,StateComplete:50,NodeAddr:14,Reason:'; squeue -r; slurm-azbatch status",
        );
        println!("{problem}\nVMs, target and steadiness of {POOLS:?}: {:?}\n{state}", self.pools());
        self.note(&format!("{problem}\n{state}"));
        self.problems.push(problem);
        false
    }

    fn tick(&mut self) {
        sleep(Duration::from_secs(1));
        self.faults.end_due(&self.watch).iter().for_each(|line| self.note(line));
        let killed = self.faults.endings.contains_key(&Ending::StartReconciler);
        if !killed
            && now().is_multiple_of(5)
            && !self.cluster.head().succeeds(&["systemctl", "is-active", "reconciler"])
        {
            self.note("the reconciler has ended, and is restarted as its unit would be");
            self.cluster.start_follower();
        }
        let Some(cluster) = self.faults.up() else { return };
        let before = self.watch.nodes.clone();
        self.watch.look(cluster);
        for node in self.watch.nodes.iter().filter(|node| !before.contains(node)) {
            let vm = node.vm.map(|vm| format!("vm{}", vm.0)).unwrap_or_default();
            self.note(&format!("  {} {} {vm} {}", node.name, node.state, node.reason));
        }
        self.release_jobs();
    }

    /// An administrator releases the jobs that Slurm holds after a failed Prolog, or we for want of quota.
    fn release_jobs(&self) {
        for (name, job) in self.watch.unfinished().filter(|(_, job)| job.held) {
            let since = job.placements.iter().rev().nth(1).map_or(0, |placement| placement.since);
            let prolog = watch::records(self.cluster).iter().any(|it| it.event == "prolog" && it.at >= since);
            if prolog || (since.saturating_sub(BOOT_TIMEOUT)..now()).contains(&self.faults.quota_until) {
                let outcome = attempt(self.cluster, "root", &["scontrol", "release", name]);
                self.note(&format!("job {name} is released from {}: {outcome:?}", job.reason));
            }
        }
    }

    /// Prints the summary, and says whether all was well.
    pub fn report(mut self) -> bool {
        let (records, mut hits) = (watch::records(self.cluster), std::mem::take(&mut self.faults.hits));
        for record in &records {
            match &*record.event {
                "prolog" => {
                    hits.push(Hit::once(Target::Prolog(record.node.clone()), record.at..=record.at + 10))
                }
                "epilog" => {
                    hits.push(Hit::once(Target::Drain(record.node.clone()), record.at..=record.at + 10))
                }
                _ => {}
            }
        }
        let vms = self.cluster.sim().world().all_vms().to_vec();
        for vm in &vms {
            match (vm.departure, vm.gone) {
                (Some(Departure::Vanished), Some(at)) => {
                    hits.push(Hit::once(Target::Vm(vm.key), at.as_secs()..=at.as_secs() + 10))
                }
                (Some(Departure::ChosenByBatch), _) => {
                    self.problems.push(format!("Batch was left to choose vm{}, {}", vm.key.0, vm.id))
                }
                _ => {}
            }
        }
        if self.watch.longest_wait > LONGEST_SILENCE {
            self.problems.push(format!("slurmctld was silent for {} s", self.watch.longest_wait));
        }
        let jobs = &self.watch.jobs;
        for (name, job) in jobs {
            let problems = verdict::judge(name, job, &records, &hits);
            if !problems.is_empty() {
                self.note(&format!(
                    "job {name}: {job:?}\n{}",
                    self.describe(&format!("slurm-azbatch why {name}"))
                ));
            }
            self.problems.extend(problems);
        }

        let count = |event: &str| records.iter().filter(|record| record.event == event).count();
        let counts = Vec::from_iter(self.counts.iter().map(|(name, count)| format!("{name} {count}")));
        println!("Faults: {}", counts.join(", "));
        let skipped = self.cluster.sim().services().entries_skipped();
        println!(
            "Listings skipped {skipped} VMs; {} Prologs and {} Epilogs failed",
            count("prolog"),
            count("epilog")
        );
        println!(
            "Jobs: {}, with {} cancellations, {} requeues, {} starts and {} ends",
            jobs.len(),
            jobs.values().filter(|job| job.cancelled).count(),
            jobs.values().map(|job| job.placements.len().saturating_sub(1)).sum::<usize>(),
            count("start"),
            count("end"),
        );
        let booted = vms.iter().filter(|vm| vm.booted.is_some()).count();
        println!("VMs: {} bought and {booted} booted, for {} nodes", vms.len(), self.watch.nodes.len());
        println!(
            "Longest wait for slurmctld: {} s\nProblems: {}",
            self.watch.longest_wait,
            self.problems.len()
        );
        self.problems.iter().take(PROBLEMS_SHOWN).for_each(|problem| println!("  {problem}"));
        self.problems.iter().for_each(|problem| self.note(&format!("PROBLEM {problem}")));
        if !self.problems.is_empty() {
            self.keep_evidence();
        }
        self.problems.is_empty()
    }

    fn keep_evidence(&self) {
        self.describe(&format!("cp -r /etc/slurm {STATE_DIR} {FOLDER}"));
        let (logs, shared) = (self.cluster.head().log_dir().parent(), self.cluster.network().shared_dir());
        _ = Command::new("cp").arg("-r").args(logs).arg(shared.join("soak/.")).arg(&self.folder).status();
        let requests = self.cluster.sim().requests().into_iter().filter(|it| it.operation.is_some());
        let lines = requests.map(|it| {
            let (request, at) = (&it.request, clock(it.at.as_secs()));
            format!(
                "{at} {} {} {:?} {}\n",
                request.method,
                request.path,
                it.status,
                String::from_utf8_lossy(&request.body)
            )
        });
        fs::write(self.folder.join("requests"), lines.collect::<String>()).expect("the folder is writable");
        println!(
            "The diary, Batch's requests, state_dir and every host's logs are in {}",
            self.folder.display()
        );
    }

    fn describe(&self, script: &str) -> String {
        attempt(self.cluster, "root", &["sh", "-c", &format!("exec 2>&1; {script}; true")])
            .unwrap_or_else(|error| error)
    }

    fn note_submission(&mut self, outcome: Result<String, String>) {
        match outcome {
            Ok(line) => self.note(&line),
            Err(error) => self.problems.push(format!("at {} {error}", clock(now()))),
        }
    }

    fn note(&self, line: &str) {
        writeln!(&self.diary, "{} {line}", clock(now())).expect("the diary is writable");
    }
}

//! What Slurm shows, remembered over time, and what the jobs recorded.

use std::collections::{BTreeMap, BTreeSet};

use batch_sim::VmKey;
use testbed::Cluster;

use crate::site::{FOLDER, attempt, now};

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub state: String,
    pub reason: String,
    pub vm: Option<VmKey>,
}

impl Node {
    pub fn is(&self, flag: &str) -> bool {
        self.state.split('+').any(|part| part.trim_end_matches('*') == flag)
    }
}

/// One attempt to run a job: the time between two of its requeues.
#[derive(Debug, Default)]
pub struct Placement {
    pub since: u64,
    pub until: u64,
    /// Empty if it was over too soon to be seen.
    pub nodes: BTreeSet<String>,
    pub vms: BTreeSet<VmKey>,
}

/// A job, a task of an array, or all parts of a heterogeneous job.
#[derive(Debug, Default)]
pub struct Job {
    pub state: String,
    pub reason: String,
    pub held: bool,
    pub cancelled: bool,
    /// One more than its requeues.
    pub placements: Vec<Placement>,
}

impl Job {
    pub fn is_over(&self) -> bool {
        ["COMPLETED", "CANCELLED", "FAILED", "NODE_FAIL", "TIMEOUT", "BOOT_FAIL", "UNLISTED"]
            .contains(&&*self.state)
    }
}

/// A line that a job, the Prolog or the Epilog wrote.
pub struct Record {
    pub event: String,
    pub job: String,
    pub requeues: usize,
    pub at: u64,
    pub node: String,
}

pub fn records(cluster: &Cluster) -> Vec<Record> {
    let text = cluster.head().read(&format!("{FOLDER}/runs")).expect("the file was made");
    text.lines().map(|line| Record::parse(line).unwrap_or_else(|| panic!("a job wrote {line:?}"))).collect()
}

impl Record {
    pub fn parse(line: &str) -> Option<Self> {
        let [event, job, requeues, at, node] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
        let (requeues, at) = (requeues.parse().ok()?, at.parse().ok()?);
        Some(Self { event: event.into(), job: job.into(), requeues, at, node: node.into() })
    }
}

#[derive(Default)]
pub struct Watch {
    pub nodes: Vec<Node>,
    pub jobs: BTreeMap<String, Job>,
    /// The longest that one look has taken, which is how long slurmctld has kept a user waiting.
    pub longest_wait: u64,
    last_look: u64,
    hostlists: BTreeMap<String, Vec<String>>,
}

impl Watch {
    /// Changes nothing if slurmctld does not answer.
    pub fn look(&mut self, cluster: &Cluster) {
        let began = now();
        let nodes = ["sinfo", "-hN", "-O", "NodeList:|,StateComplete:|,NodeAddr:|,Reason:"];
        let jobs = [
            "squeue",
            "-hr",
            "-tall",
            "-O",
            "JobArrayID:|,State:|,RestartCnt:|,NodeList:|,PriorityLong:|,Reason:",
        ];
        let answers =
            attempt(cluster, "root", &nodes).and_then(|nodes| Ok((nodes, attempt(cluster, "root", &jobs)?)));
        self.longest_wait = self.longest_wait.max(now() - began);
        let Ok((nodes, jobs)) = answers else { return };
        let node = |line| {
            let [name, state, address, reason] = fields(line);
            let vm = address.parse().ok().and_then(|address| Some(cluster.sim().world().vm_at(address)?.key));
            Node { name: name.into(), state: state.to_uppercase(), reason: reason.into(), vm }
        };
        self.nodes = nodes.lines().map(node).collect();
        let listed: BTreeSet<_> = jobs.lines().map(|line| self.note_job(cluster, line)).collect();
        // A task of an array that is cancelled while it pends leaves no record.
        for (_, job) in
            self.jobs.iter_mut().filter(|(name, job)| !job.is_over() && !listed.contains(&&***name))
        {
            job.state = "UNLISTED".into();
        }
        self.last_look = began;
    }

    /// Gives the job's name.
    fn note_job<'a>(&mut self, cluster: &Cluster, line: &'a str) -> &'a str {
        let [id, state, requeues, hostlist, priority, reason] = fields(line);
        let (name, part) = id.split_once('+').unwrap_or((id, "0"));
        let job = self.jobs.entry(name.to_owned()).or_default();
        if job.is_over() && job.state != "UNLISTED" {
            return name;
        }
        if part == "0" {
            (job.state, job.reason, job.held) =
                (state.into(), reason.into(), state == "PENDING" && priority == "0");
        }
        let requeues: usize = requeues.parse().expect("squeue prints a number");
        if let Some(latest) = job.placements.last_mut() {
            latest.until = now();
        }
        while job.placements.len() <= requeues {
            job.placements.push(Placement { since: self.last_look, until: now(), ..Placement::default() });
        }
        let placement = &mut job.placements[requeues];
        if state == "PENDING" && placement.nodes.is_empty() {
            placement.since = self.last_look;
        }
        // A job that is completing after a requeue still shows its former nodes.
        if !hostlist.is_empty() && !["PENDING", "COMPLETING"].contains(&state) {
            let expand = || {
                cluster.run(&["scontrol", "show", "hostnames", hostlist]).lines().map(String::from).collect()
            };
            let names = self.hostlists.entry(hostlist.to_owned()).or_insert_with(expand);
            placement.nodes.extend(names.iter().cloned());
            placement.vms.extend(
                self.nodes.iter().filter(|node| names.contains(&node.name)).filter_map(|node| node.vm),
            );
        }
        name
    }

    pub fn unfinished(&self) -> impl Iterator<Item = (&String, &Job)> {
        self.jobs.iter().filter(|(_, job)| !job.is_over())
    }
}

fn fields<const N: usize>(line: &str) -> [&str; N] {
    let parts: Vec<_> = line.splitn(N, '|').map(str::trim).collect();
    parts.try_into().unwrap_or_else(|_| panic!("Slurm printed {line:?}"))
}

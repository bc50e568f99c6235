//! Other nodes' addresses. slurmctld is asked only for a name that a program here looks up.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use anyhow::Result;
use azbatch_core::model::Power;

use super::controller::Controller;
use super::naming::ListedNode;
use super::this_vm::held_name;

const NODE_LASTS: Duration = Duration::from_secs(5);
const STRANGER_LASTS: Duration = Duration::from_secs(60);
/// After so many questions within `NODE_LASTS`, one listing of all nodes costs slurmctld less than the rest.
const BURST: usize = 16;
/// The C library waits 5 s for a name server.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Peer {
    At(Ipv4Addr),
    /// A cloud node without a VM. What the site's DNS knows of it can only be a former VM's address.
    Gone,
    /// The name is for the site's DNS to answer.
    Stranger,
}

impl Peer {
    fn of(node: &ListedNode) -> Peer {
        match node.address {
            _ if node.cloud && (node.power != Power::On || node.down) => Peer::Gone,
            Some(IpAddr::V4(address)) => Peer::At(address),
            _ => Peer::Stranger,
        }
    }
}

pub(super) struct Peers<'a> {
    controller: Controller<'a>,
    /// A job's nodes keep their VMs while it runs, so what is known holds only until another job starts here.
    jobs: BTreeSet<String>,
    known: HashMap<String, (Peer, Instant)>,
    questions: Vec<Instant>,
    listed: Option<Instant>,
    failed: Option<Instant>,
}

impl<'a> Peers<'a> {
    pub fn new(controller: Controller<'a>) -> Self {
        Peers {
            controller,
            jobs: BTreeSet::new(),
            known: HashMap::new(),
            questions: Vec::new(),
            listed: None,
            failed: None,
        }
    }

    /// `asked` is when the program asked, which may have been before slurmctld last kept us waiting in vain.
    pub fn find(&mut self, name: &str, asked: Instant) -> Peer {
        let jobs = jobs_here();
        if !jobs.is_subset(&self.jobs) {
            (self.known, self.listed) = (HashMap::new(), None);
        }
        self.jobs = jobs;
        let is_fresh = |&(peer, learnt): &(Peer, Instant)| {
            learnt.elapsed() < if peer == Peer::Stranger { STRANGER_LASTS } else { NODE_LASTS }
        };
        let is_listed = self.listed.is_some_and(|listed| listed.elapsed() < NODE_LASTS);
        if !(is_listed || self.known.get(name).is_some_and(is_fresh) || self.failed > Some(asked))
            && let Err(error) = self.ask(name)
        {
            log::warn!("cannot ask Slurm where {name} is: {error:#}");
            self.failed = Some(Instant::now());
        }
        // While slurmctld is away, running jobs go on with what they have been told.
        let usable = self.known.get(name).filter(|known| is_fresh(known) || !self.jobs.is_empty());
        usable.map_or(Peer::Stranger, |&(peer, _)| peer)
    }

    fn ask(&mut self, name: &str) -> Result<()> {
        self.questions.retain(|asked| asked.elapsed() < NODE_LASTS);
        self.questions.push(Instant::now());
        if self.questions.len() > BURST {
            let (nodes, now) = (self.controller.all_nodes()?, Instant::now());
            self.known = nodes.iter().map(|node| (node.name.clone(), (Peer::of(node), now))).collect();
            self.listed = Some(now);
        } else {
            let peer = self.controller.node_within(name, PATIENCE)?.as_ref().map_or(Peer::Stranger, Peer::of);
            self.known
                .retain(|_, (peer, learnt)| *peer != Peer::Stranger || learnt.elapsed() < STRANGER_LASTS);
            self.known.insert(name.to_owned(), (peer, Instant::now()));
        }
        Ok(())
    }
}

/// Each step has a socket `NODE_JOB.STEP` in slurmd's spool folder, into which /run/slurm/conf leads.
fn jobs_here() -> BTreeSet<String> {
    let prefix = format!("{}_", held_name().unwrap_or_default());
    let files = fs::read_dir("/run/slurm/conf/..").into_iter().flatten().flatten();
    let job = |file: fs::DirEntry| {
        Some(file.file_name().to_str()?.strip_prefix(&prefix)?.split_once('.')?.0.to_owned())
    };
    files.filter_map(job).collect()
}

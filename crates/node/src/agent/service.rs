//! The service: waits for a name, then keeps slurmd running for as long as that name is this VM's.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use log::{info, warn};

use super::controller::Controller;
use super::handover::Settings;
use super::listener::Listener;
use super::naming::{self, Claim, ListedNode};
use super::slurmd::{BootTime, Slurmd};
use super::this_vm::{NAME_FILE, held_name, own_addresses};
use super::{gpus, health, name_server, notices, warm_start};
use crate::host::files;

const ROUND: Duration = Duration::from_secs(1);
/// The shortest and longest wait between listings of all nodes. These are costly for slurmctld, and only
/// needed when datagrams are lost. A VM that stays unnamed is probably warm, so it asks ever less often.
const LISTINGS: Range<Duration> = Duration::from_secs(20)..Duration::from_secs(160);
const RESTARTS: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(60);
/// A VM that has been up for longer than this was not bought for the request that it is given.
const YOUNG: Duration = Duration::from_secs(15 * 60);
/// How long Slurm has to accept a slurmd that reports the true boot time.
const TRIAL: Duration = Duration::from_secs(5);

pub fn serve() -> Result<()> {
    // The other threads need them for as long as the process lives.
    let settings: &Settings = Box::leak(Box::new(Settings::load()?));
    let listener = Listener::bind(settings.port)?;
    let mut service = Service::new(settings)?;
    // Jobs of one node need no other node's name, so this does not stop the service.
    if let Err(error) = name_server::start(settings) {
        warn!("programs here will not find other nodes by name: {error:#}");
    }
    let controller: &Controller = Box::leak(Box::new(Controller::new(settings)?));
    thread::spawn(|| notices::watch(settings, controller));
    if let Some(interval) = settings.health.interval {
        thread::spawn(move || health::watch(settings, controller, interval));
    }
    loop {
        let began = Instant::now();
        let announced = listener.names(ROUND)?;
        if let Err(error) = service.round(announced.into_iter().collect()) {
            warn!("{error:#}");
        }
        thread::sleep(ROUND.saturating_sub(began.elapsed()));
    }
}

struct Service<'a> {
    settings: &'a Settings,
    controller: Controller<'a>,
    slurmd: Option<(Slurmd, Instant)>,
    listing: Backoff,
    restart: Backoff,
    /// Set while the running slurmd reports the true boot time, and may yet be ignored for that. It is when
    /// Slurm was first seen to wait for the node.
    trial: Option<Instant>,
}

impl<'a> Service<'a> {
    fn new(settings: &'a Settings) -> Result<Self> {
        let slurmd = held_name().and_then(|name| Slurmd::adopt(&name));
        match &slurmd {
            Some(slurmd) => info!("slurmd runs already as {}", slurmd.name),
            None => info!("waiting for a name on UDP port {}", settings.port),
        }
        Ok(Service {
            settings,
            controller: Controller::new(settings)?,
            slurmd: slurmd.map(|slurmd| (slurmd, Instant::now())),
            listing: Backoff::new(LISTINGS),
            restart: Backoff::new(RESTARTS),
            trial: None,
        })
    }

    fn round(&mut self, mut names: Vec<String>) -> Result<()> {
        self.notice_exit()?;
        let held = held_name();
        names.retain(|name| Some(name) != held.as_ref());
        self.end_trial()?;
        if self.slurmd.is_none() {
            names.extend(held.filter(|_| self.restart.is_due()));
            if names.is_empty() && self.listing.is_due() {
                names.extend(self.find_in_full_listing()?);
            }
        }
        for name in names {
            match self.claim(&name)? {
                Some((node, claim)) => return self.take_name(&node, claim),
                None => info!("Slurm does not show {name} as this VM's name"),
            }
        }
        Ok(())
    }

    /// Replaces a slurmd that Slurm has ignored.
    fn end_trial(&mut self) -> Result<()> {
        let due = self.slurmd.as_ref().filter(|(_, started)| started.elapsed() >= TRIAL);
        let Some(((slurmd, _), requested)) = due.zip(self.trial) else { return Ok(()) };
        let claim = self.claim(&slurmd.name)?;
        self.trial = None;
        let Some((node, Claim::FirstStart)) = claim else { return Ok(()) };
        info!("Slurm still waits for {}, so this VM may have booted before it was asked for", node.name);
        if let Some((ignored, _)) = self.slurmd.take() {
            ignored.stop();
        }
        self.start_warm(&node, requested)
    }

    fn notice_exit(&mut self) -> Result<()> {
        let ended = self.slurmd.take_if(|(slurmd, _)| !slurmd.is_running());
        if let Some((slurmd, started)) = ended {
            warn!("slurmd has ended; it is started again if {} is still this VM's name", slurmd.name);
            if started.elapsed() > RESTARTS.end {
                self.restart = Backoff::new(RESTARTS);
            }
            self.report_missing_gpus(&slurmd.name)?;
        }
        Ok(())
    }

    fn report_missing_gpus(&self, name: &str) -> Result<()> {
        let gres_conf = fs::read_to_string(gpus::GRES_CONF).unwrap_or_default();
        let Some(reason) = gpus::shortage(&gres_conf, name, Path::exists) else { return Ok(()) };
        warn!("{reason}");
        match self.claim(name)? {
            Some((node, Claim::Restart)) if !node.drained => self.controller.drain(name, &reason),
            Some((_, Claim::Restart)) | None => Ok(()),
            // Draining a node that is powering up would cost its job a requeue, which another VM can spare it.
            Some((node, _)) => {
                self.controller.set_complaint(name, node.address.map(|address| (address, &*reason)))
            }
        }
    }

    fn find_in_full_listing(&self) -> Result<Option<String>> {
        let addresses = own_addresses()?;
        let mut nodes = self.controller.all_nodes()?.into_iter();
        Ok(nodes.find(|node| naming::claim(node, &addresses, None).is_some()).map(|node| node.name))
    }

    fn claim(&self, name: &str) -> Result<Option<(ListedNode, Claim)>> {
        let Some(node) = self.controller.node(name)? else { return Ok(None) };
        Ok(naming::claim(&node, &own_addresses()?, held_name().as_deref()).map(|claim| (node, claim)))
    }

    fn take_name(&mut self, node: &ListedNode, claim: Claim) -> Result<()> {
        let requested = Instant::now();
        // It has fallen sick while it waited. The reconciler gives the node another VM, and the job keeps its place.
        if let Some((address, sickness)) =
            node.address.zip(health::sickness()).filter(|_| claim == Claim::FirstStart)
        {
            return self.controller.set_complaint(&node.name, Some((address, &sickness)));
        }
        if let Some((old, _)) = self.slurmd.take() {
            info!("Slurm has given this VM the name {}, so {} ends", node.name, old.name);
            old.stop();
        }
        files::ensure(Path::new(NAME_FILE), format!("{}\n", node.name).as_bytes(), 0o644)?;
        // A failure is only a warning, because slurmd gets its name as an argument.
        if let Err(error) = set_host_name(node) {
            warn!("cannot set the host name to {}: {error:#}", node.name);
        }
        let uptime = nix::sys::sysinfo::sysinfo()?.uptime();
        self.trial = (claim == Claim::FirstStart && uptime < YOUNG).then_some(requested);
        if claim == Claim::FirstStart && self.trial.is_none() {
            return self.start_warm(node, requested);
        }
        // The true boot time costs no wait, except in the first seconds of a boot.
        thread::sleep(warm_start::MARGIN.saturating_sub(uptime));
        self.slurmd = Some((Slurmd::start(self.settings, node, BootTime::True)?, Instant::now()));
        Ok(())
    }

    fn start_warm(&mut self, node: &ListedNode, requested: Instant) -> Result<()> {
        // If slurmctld is away for the moment, slurmd waits for it.
        let is_awaited = || matches!(self.claim(&node.name), Ok(Some((_, Claim::FirstStart))) | Err(_));
        let slurmd = warm_start::start(self.settings, &self.controller, node, requested, is_awaited)?;
        self.slurmd = slurmd.map(|slurmd| (slurmd, Instant::now()));
        Ok(())
    }
}

/// Slurm, MPI and sudo all look the new name up, even while slurmctld is away.
fn set_host_name(node: &ListedNode) -> Result<()> {
    let entry = node.address.map(|address| format!("{address} {}", node.name));
    files::keep_first(Path::new("/etc/hosts"), entry.as_slice())?;
    Ok(nix::unistd::sethostname(&node.name)?)
}

/// Falls due at doubling intervals, each jittered so that VMs that booted together do not ask together.
struct Backoff {
    interval: Duration,
    longest: Duration,
    due: Instant,
}

impl Backoff {
    fn new(Range { start: first, end: longest }: Range<Duration>) -> Backoff {
        Backoff { interval: first, longest, due: Instant::now() + jittered(first) }
    }

    fn is_due(&mut self) -> bool {
        let due = Instant::now() >= self.due;
        if due {
            self.interval = self.longest.min(self.interval * 2);
            self.due = Instant::now() + jittered(self.interval);
        }
        due
    }
}

fn jittered(interval: Duration) -> Duration {
    interval.mul_f64(0.5 + fastrand::f64())
}

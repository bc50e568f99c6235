//! Installs what the image lacks, with apt or dnf. Installing starts no daemon.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::files;
use super::slurm_offers::{self, Accepts};
use super::tool::Tool;
use azbatch_sys::process;

/// A VM that has just booted is often updating itself, and holds the package manager's locks meanwhile.
const LOCK_PATIENCE: Duration = Duration::from_secs(20 * 60);
/// What apt, dpkg and rpm say of a lock that another holds. dnf waits for its own.
const LOCKED: [&str; 4] =
    ["Could not get lock", "locked by another process", "transaction lock", "Could not run transaction"];

/// Stands in for /etc/apt/preferences while a Slurm that the image bars is installed.
const PREFERENCES: &str = "/run/azbatch-apt-preferences";

/// A bare VM needs packages at several steps, and one update serves them all.
static LISTS_ARE_FRESH: AtomicBool = AtomicBool::new(false);

/// A program, and the packages that bring it.
#[derive(Clone, Copy, Debug)]
pub struct Package {
    program: &'static str,
    apt: &'static str,
    dnf: &'static str,
}

impl Package {
    pub(crate) const IP: Self = Self::new("ip", "iproute2", "iproute");
    pub const MUNGE: Self = Self::new("munged", "munge", "munge");
    pub const NFS_CLIENT: Self = Self::new("mount.nfs", "nfs-common", "nfs-utils");
    pub(crate) const NFTABLES: Self = Self::new("nft", "nftables", "nftables");
    pub const SLURM_CLIENT: Self = Self::new("sinfo", "slurm-client", "slurm");
    pub(crate) const SLURMD: Self = Self::new("slurmd", "slurmd", "slurm-slurmd");

    pub const fn new(program: &'static str, apt: &'static str, dnf: &'static str) -> Self {
        Self { program, apt, dnf }
    }

    fn is_missing(&self) -> bool {
        process::find(self.program).is_err()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    Apt,
    Dnf,
}

impl Manager {
    pub fn detect() -> Result<Self> {
        match (process::find("apt-get"), process::find("dnf")) {
            (Ok(_), _) => Ok(Self::Apt),
            (_, Ok(_)) => Ok(Self::Dnf),
            _ => bail!("this machine has neither apt-get nor dnf; put the software in its image"),
        }
    }

    /// Installs packages, each given by its name or as the absolute path of a file.
    pub fn install(self, packages: &[impl AsRef<OsStr>]) -> Result<()> {
        self.update();
        self.install_with(&[], packages)
    }

    /// One dead repository fails apt's update, though the others may have all that we need.
    fn update(self) {
        if self == Self::Apt {
            // Nobody reads the packages' descriptions here, so their translations are not fetched.
            let outcome = when_unlocked(|| apt().args(["-oAcquire::Languages=none", "update"]).run());
            LISTS_ARE_FRESH
                .store(outcome.inspect_err(|error| log::warn!("{error:#}")).is_ok(), Ordering::Relaxed);
        }
    }

    fn install_with(self, options: &[String], packages: &[impl AsRef<OsStr>]) -> Result<()> {
        let install = || match self {
            Self::Apt => without_starting_daemons(|| apt_install(options, packages)),
            Self::Dnf => dnf_install(packages),
        };
        for seconds in [1, 4] {
            match when_unlocked(install) {
                Err(error) if !is_locked(&error) => log::warn!("trying again in {seconds} s: {error:#}"),
                outcome => return outcome,
            }
            sleep(Duration::from_secs(seconds));
            self.update();
        }
        when_unlocked(install)
    }
}

/// Installs what a compute node needs: only munge if Slurm is in `slurm_dir` or in one of the usual places.
pub(crate) fn ensure_slurm_node(slurm_dir: Option<&Path>, accepts: Accepts) -> Result<()> {
    let is_installed = |name| azbatch_slurm::find_program(None, name).is_some();
    if slurm_dir.is_some() || ["slurmd", "sinfo"].into_iter().all(is_installed) {
        return ensure(&[Package::MUNGE]);
    }
    provide(&[Package::MUNGE, Package::SLURM_CLIENT, Package::SLURMD], accepts)
}

pub fn ensure(packages: &[Package]) -> Result<()> {
    provide(packages, None)
}

fn provide(packages: &[Package], accepts: Accepts) -> Result<()> {
    let missing: Vec<&Package> = packages.iter().filter(|package| package.is_missing()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let programs = missing.iter().map(|package| package.program).collect::<Vec<_>>().join(", ");
    log::info!("installing {programs}");
    let install = || {
        let manager = Manager::detect()?;
        let names = missing.iter().map(|p| if manager == Manager::Apt { p.apt } else { p.dnf }.to_owned());
        let (mut slurm, others): (Vec<_>, Vec<_>) = names.partition(|name| name.starts_with("slurm"));
        if !LISTS_ARE_FRESH.load(Ordering::Relaxed) {
            manager.update();
        }
        let options = match manager {
            _ if slurm.is_empty() => Vec::new(),
            Manager::Apt => choose_with_apt(&mut slurm, accepts)?,
            Manager::Dnf => {
                choose_with_dnf(&mut slurm, accepts);
                Vec::new()
            }
        };
        manager.install_with(&options, &[others, slurm].concat())
    };
    install().with_context(|| format!("cannot install {programs}"))
}

/// Leaves apt's own choice if that will do. Otherwise it gives the options with which apt takes ours.
fn choose_with_apt(slurm: &mut [String], accepts: Accepts) -> Result<Vec<String>> {
    let policy = Tool::new("apt-cache").args(["policy", &slurm[0]]).run()?;
    let candidate = policy.lines().find_map(|line| line.trim().strip_prefix("Candidate: "));
    if candidate.is_some_and(|version| slurm_offers::is_accepted(version, accepts)) {
        return Ok(Vec::new());
    }
    let listing =
        Tool::new("apt-cache").args(["madison", &slurm[0], &slurm_offers::schedmd_name(&slurm[0])]).run()?;
    let Some(offer) = slurm_offers::choose(&slurm_offers::from_apt(&listing), accepts) else {
        return Ok(Vec::new());
    };
    log::info!("choosing Slurm {}", offer.version);
    if !offer.is_distributions {
        slurm.iter_mut().for_each(|name| *name = slurm_offers::schedmd_name(name));
    }
    // The first pin that fits a package counts, and apt reads this file before the image's folder of them.
    let ours = format!("Package: slurm* libslurm*\nPin: version {}\nPin-Priority: 999\n\n", offer.version);
    let sites = fs::read("/etc/apt/preferences").unwrap_or_default();
    files::ensure(Path::new(PREFERENCES), &[ours.as_bytes(), &sites].concat(), 0o644)?;
    Ok(vec![format!("-oDir::Etc::Preferences={PREFERENCES}")])
}

/// Adds a version to each name, which outweighs the priority of any repository.
fn choose_with_dnf(slurm: &mut [String], accepts: Accepts) {
    // Enterprise Linux has Slurm only in EPEL. Fedora has no such package and needs none.
    if let Err(error) = when_unlocked(|| dnf_install(&["epel-release"])) {
        log::warn!("going on without EPEL: {error:#}");
    }
    let listing =
        dnf().args(["repoquery", "--quiet", "--queryformat=%{version} %{repoid}\n", &slurm[0]]).run();
    let listing = listing.inspect_err(|error| log::warn!("{error:#}")).unwrap_or_default();
    if let Some(offer) = slurm_offers::choose(&slurm_offers::from_dnf(&listing), accepts) {
        log::info!("choosing Slurm {}", offer.version);
        slurm.iter_mut().for_each(|name| *name += &format!("-{}", offer.version));
    }
}

fn dnf() -> Tool {
    Tool::new("dnf").args(["-y", "--setopt=exit_on_lock=False"])
}

fn dnf_install(packages: &[impl AsRef<OsStr>]) -> Result<()> {
    dnf().args(["install", "--setopt=install_weak_deps=False"]).args(packages).run().map(drop)
}

fn apt() -> Tool {
    let tool = Tool::new("apt-get").env("DEBIAN_FRONTEND", "noninteractive");
    // Otherwise Ubuntu restarts every daemon whose libraries were updated on the way.
    let tool = tool.env("NEEDRESTART_SUSPEND", "1");
    tool.args(["-q", "-y", "-oAcquire::Retries=3", "-oDpkg::Options::=--force-confold"])
}

fn apt_install(options: &[String], packages: &[impl AsRef<OsStr>]) -> Result<()> {
    // An installation that was cut short blocks every later one until it is finished.
    Tool::new("dpkg").env("DEBIAN_FRONTEND", "noninteractive").args(["--configure", "-a"]).succeeds()?;
    apt()
        .args(options)
        .args(["install", "--no-install-recommends", "--reinstall"])
        .args(packages)
        .run()
        .map(drop)
}

/// apt's own time-out covers only dpkg's lock, and not those of its lists and its downloads.
fn when_unlocked<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error) if is_locked(&error) && began.elapsed() < LOCK_PATIENCE => {
                log::info!("waiting for another program's lock: {}", error.root_cause());
                sleep(Duration::from_secs(2) + began.elapsed() / 50);
            }
            outcome => return outcome,
        }
    }
}

fn is_locked(error: &anyhow::Error) -> bool {
    let said = error.root_cause().to_string();
    LOCKED.iter().any(|words| said.contains(words))
}

/// Debian starts a daemon as it installs it, which for munged would be with a key of its own making.
fn without_starting_daemons(install: impl FnOnce() -> Result<()>) -> Result<()> {
    const REFUSE_ALL: &[u8] = b"#!/bin/sh\n# Present while slurm-azbatch installs packages.\nexit 101\n";
    let policy = Path::new("/usr/sbin/policy-rc.d");
    if fs::read(policy).is_ok_and(|sites_own| sites_own != REFUSE_ALL) {
        return install();
    }
    files::ensure(policy, REFUSE_ALL, 0o755)?;
    let outcome = install();
    fs::remove_file(policy).with_context(|| format!("cannot remove {}", policy.display()))?;
    outcome
}

//! Installs what the image lacks, with apt or dnf. Installing starts no daemon.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::tool::Tool;
use super::{files, systemd};
use azbatch_sys::process;

/// A program, and the packages that bring it.
#[derive(Clone, Copy, Debug)]
pub struct Package {
    program: &'static str,
    apt: &'static str,
    dnf: &'static str,
}

impl Package {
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
        match self {
            Self::Apt => without_starting_daemons(|| patiently(|| apt_install(packages))),
            Self::Dnf => patiently(|| dnf_install(packages)),
        }
    }
}

/// Installs what a compute node needs: only munge if Slurm is in `slurm_dir` or in one of the usual places.
pub(crate) fn ensure_slurm_node(slurm_dir: Option<&Path>) -> Result<()> {
    let is_installed = |name| azbatch_slurm::find_program(None, name).is_some();
    if slurm_dir.is_some() || ["slurmd", "sinfo"].into_iter().all(is_installed) {
        return ensure(&[Package::MUNGE]);
    }
    let lacked_slurmd = Package::SLURMD.is_missing();
    ensure(&[Package::MUNGE, Package::SLURM_CLIENT, Package::SLURMD])?;
    // At the next boot the distribution's own service would start slurmd without a name.
    if lacked_slurmd { systemd::disable("slurmd.service") } else { Ok(()) }
}

pub fn ensure(packages: &[Package]) -> Result<()> {
    let missing: Vec<&Package> = packages.iter().filter(|package| package.is_missing()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let programs = missing.iter().map(|package| package.program).collect::<Vec<_>>().join(", ");
    log::info!("installing {programs}");
    let install = || {
        let manager = Manager::detect()?;
        let names: Vec<_> =
            missing.iter().map(|p| if manager == Manager::Apt { p.apt } else { p.dnf }).collect();
        if manager == Manager::Dnf && names.iter().any(|name| name.starts_with("slurm")) {
            enable_epel();
        }
        manager.install(&names)
    };
    install().with_context(|| format!("cannot install {programs}"))
}

/// Enterprise Linux has Slurm only in EPEL. Fedora has no such package and needs none.
fn enable_epel() {
    if let Err(error) = dnf_install(&["epel-release"]) {
        log::warn!("going on without EPEL: {error:#}");
    }
}

fn dnf_install(packages: &[impl AsRef<OsStr>]) -> Result<()> {
    Tool::new("dnf")
        .args(["install", "-y", "--setopt=install_weak_deps=False"])
        .args(packages)
        .run()
        .map(drop)
}

fn apt_install(packages: &[impl AsRef<OsStr>]) -> Result<()> {
    let apt = || {
        let options = ["DPkg::Lock::Timeout=300", "Acquire::Retries=3", "Dpkg::Options::=--force-confold"];
        let tool = Tool::new("apt-get").env("DEBIAN_FRONTEND", "noninteractive");
        // Otherwise Ubuntu restarts every daemon whose libraries were updated on the way.
        tool.env("NEEDRESTART_SUSPEND", "1")
            .args(["-q", "-y"])
            .args(options.map(|option| format!("-o{option}")))
    };
    // One dead repository fails the update, though the others may have all that we need.
    if let Err(error) = apt().arg("update").run() {
        log::warn!("{error:#}");
    }
    // An installation that was cut short blocks every later one until it is finished.
    Tool::new("dpkg").env("DEBIAN_FRONTEND", "noninteractive").args(["--configure", "-a"]).succeeds()?;
    apt().args(["install", "--no-install-recommends", "--reinstall"]).args(packages).run().map(drop)
}

/// A VM that has just booted is often updating itself, and holds the package manager's locks.
fn patiently(attempt: impl Fn() -> Result<()>) -> Result<()> {
    for seconds in [1, 4] {
        match attempt() {
            Ok(()) => return Ok(()),
            Err(error) => log::warn!("trying again in {seconds} s: {error:#}"),
        }
        sleep(Duration::from_secs(seconds));
    }
    attempt()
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

//! The file server's data disks, striped into one file system.
//!
//! btrfs stripes by itself. For ext4 and XFS several disks become an mdadm array first.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::disk_plan::{Content, LABEL, Plan, plan};
use super::service;
use super::steps::Step;
use crate::servers::layout::STORE;
use azbatch_core::config::deploy::Filesystem;
use azbatch_node::host::mounts::{self, Mount};
use azbatch_node::host::packages::{self, Package};
use azbatch_node::host::tool::Tool;

/// Where Azure's udev rules link a data disk: on SCSI sizes, and on NVMe ones.
const LUN_PREFIXES: [&str; 2] = ["/dev/disk/azure/scsi1/lun", "/dev/disk/azure/data/by-lun/"];
const ARRAY: &str = "/dev/md/azbatch";

const BTRFS: Package = Package::new("mkfs.btrfs", "btrfs-progs", "btrfs-progs");
const MDADM: Package = Package::new("mdadm", "mdadm", "mdadm");

/// Mounts the disks' file system, making it if they are blank. Gives its line for fstab.
pub fn ensure(count: u32, filesystem: Filesystem, step: Step) -> Result<Mount> {
    ensure_on((0..count).map(find).collect::<Result<_>>()?, filesystem, step)
}

fn ensure_on(disks: Vec<PathBuf>, filesystem: Filesystem, step: Step) -> Result<Mount> {
    let mut found = plan_for(&disks)?;
    let needs_array = disks.len() > 1 && filesystem != Filesystem::Btrfs;
    if found == Plan::Create && !needs_array {
        step("formatting the blank disks");
        format(&disks, filesystem)?;
        found = plan_for(&disks)?;
    }
    match found {
        Plan::Keep { kind, uuid, new } => attach(&disks, &new, kind, &uuid, step),
        Plan::Create if !needs_array => bail!("the disks are still blank after formatting"),
        Plan::Create | Plan::Assemble => {
            start_array(&disks, found == Plan::Create, step)?;
            ensure_on(vec![ARRAY.into()], filesystem, step)
        }
    }
}

fn find(lun: u32) -> Result<PathBuf> {
    let links = LUN_PREFIXES.map(|prefix| PathBuf::from(format!("{prefix}{lun}")));
    service::retry_for(Duration::from_secs(120), || {
        let link = links.iter().find(|link| link.exists()).cloned();
        link.with_context(|| {
            format!("data disk {lun} is at neither {links:?}; the image needs Azure's udev rules")
        })
    })
}

fn plan_for(disks: &[PathBuf]) -> Result<Plan> {
    let probe = |disk: &PathBuf| {
        let content = probe(disk).with_context(|| format!("cannot tell what is on {}", disk.display()))?;
        Ok((disk.clone(), content))
    };
    plan(&disks.iter().map(probe).collect::<Result<Vec<_>>>()?)
}

fn probe(disk: &Path) -> Result<Content> {
    const NO_SIGNATURE: i32 = 2;
    let output = Tool::new("blkid").args(["--probe", "--output", "export"]).arg(disk).output()?;
    if output.status.code() != Some(NO_SIGNATURE) {
        return Ok(Content::from_signature(&output.success()?));
    }
    // blkid says the same of a disk that it cannot read, and of data in a format that it does not know.
    Ok(if ends_are_zero(disk)? { Content::Blank } else { Content::Foreign("data of an unknown kind".into()) })
}

fn ends_are_zero(disk: &Path) -> Result<bool> {
    const SAMPLE: u64 = 4 << 20;
    let mut file = File::open(disk)?;
    let last = file.seek(SeekFrom::End(0))?.saturating_sub(SAMPLE);
    let mut sample = vec![0; SAMPLE as usize];
    for offset in [0, last] {
        file.read_exact_at(&mut sample, offset)?;
        if sample.iter().any(|&byte| byte != 0) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// No mkfs is given its force flag, so btrfs and XFS check once more that the disks hold no data.
fn format(disks: &[PathBuf], filesystem: Filesystem) -> Result<()> {
    let (package, tool) = match filesystem {
        Filesystem::Btrfs if disks.len() > 1 => {
            (BTRFS, Tool::new("mkfs.btrfs").args(["-d", "raid0", "-m", "raid1"]))
        }
        Filesystem::Btrfs => (BTRFS, Tool::new("mkfs.btrfs")),
        Filesystem::Ext4 => {
            (Package::new("mkfs.ext4", "e2fsprogs", "e2fsprogs"), Tool::new("mkfs.ext4").args(["-m", "0"]))
        }
        Filesystem::Xfs => (Package::new("mkfs.xfs", "xfsprogs", "xfsprogs"), Tool::new("mkfs.xfs")),
    };
    packages::ensure(&[package])?;
    tool.args(["-L", LABEL]).args(disks).run().map(drop)
}

/// udev assembles the array at later boots. `--homehost=any` keeps its name on a new VM.
fn start_array(disks: &[PathBuf], create: bool, step: Step) -> Result<()> {
    packages::ensure(&[MDADM])?;
    let mdadm =
        Tool::new("mdadm").args([if create { "--create" } else { "--assemble" }, ARRAY, "--homehost=any"]);
    if create {
        step("striping the blank disks");
        let devices = format!("--raid-devices={}", disks.len());
        mdadm.args(["--level=0", "--metadata=1.2", "--name", LABEL, &devices]).args(disks).run()?;
    } else if !Path::new(ARRAY).exists() {
        mdadm.args(disks).run()?;
    }
    Ok(())
}

fn attach(disks: &[PathBuf], new: &[PathBuf], kind: String, uuid: &str, step: Step) -> Result<Mount> {
    let members: Vec<_> =
        disks.iter().filter(|disk| !new.contains(disk)).map(|disk| disk.to_string_lossy()).collect();
    // udev may not have told the kernel of every disk of a btrfs yet.
    let hints = members.iter().filter(|_| kind == "btrfs").map(|disk| format!(",device={disk}"));
    let options = format!("noatime{}", hints.collect::<String>());
    let now = Mount { source: members[0].to_string(), target: STORE.into(), kind, options };
    mounts::ensure(&now)?;
    if !new.is_empty() {
        step("adding the new disks");
        packages::ensure(&[BTRFS])?;
        Tool::new("btrfs").args(["device", "add"]).args(new).arg(STORE).run()?;
    }
    Ok(Mount { source: format!("UUID={uuid}"), options: "noatime,nofail".into(), ..now })
}

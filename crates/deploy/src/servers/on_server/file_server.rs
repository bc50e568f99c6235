//! The NFS server: disks, folders, homes, what compute nodes run, and the exports.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::steps::{Step, run_site_script, write_to_fstab};
use super::{disks, homes, service};
use crate::servers::layout::{self, CONTROL_EXPORT, SHARED_EXPORT};
use crate::servers::order::{FileServer, Order};
use azbatch_node::host::files::{self, ROOT};
use azbatch_node::host::mounts::{self, Mount};
use azbatch_node::host::packages::{self, Package};
use azbatch_node::host::systemd;
use azbatch_node::host::tool::Tool;
use azbatch_sys::process;

const UNIT: &str = "nfs-server.service";

pub fn set_up(order: &Order, server: &FileServer, step: Step) -> Result<()> {
    step("checking the data disks");
    let store = disks::ensure(server.disks, server.filesystem, step)?;
    make_folders()?;
    let options = format!("bind,nofail,x-systemd.requires-mounts-for={}", layout::STORE);
    let view = Mount {
        source: SHARED_EXPORT.into(),
        target: order.shared_folder.clone(),
        kind: "none".into(),
        options,
    };
    mounts::ensure(&view)?;
    write_to_fstab(&[store, view])?;

    homes::ensure_all(&order.shared_folder.join(layout::HOMES), &order.members)?;
    publish_for_nodes(server)?;

    step("exporting the folders");
    packages::ensure(&[Package::new("rpc.nfsd", "nfs-kernel-server", "nfs-utils")])?;
    files::ensure(Path::new("/etc/exports.d/slurm-azbatch.exports"), server.exports.as_bytes(), 0o644)?;
    // The default of 8 or 16 threads is too few for a cluster.
    files::ensure(Path::new("/etc/nfs.conf.d/slurm-azbatch.conf"), b"[nfsd]\nthreads=64\n", 0o644)?;
    service::amend(UNIT, &format!("[Unit]\nRequiresMountsFor={}\n", layout::STORE))?;
    systemd::enable(UNIT)?;
    // Never a restart, which would stall every client for the grace period.
    systemd::ensure_started(UNIT)?;
    Tool::new("exportfs").arg("-ra").run()?;
    run_site_script(order, step)
}

fn make_folders() -> Result<()> {
    let slurm = (layout::SLURM_ID, layout::SLURM_ID);
    let (shared, control) = (Path::new(SHARED_EXPORT), Path::new(CONTROL_EXPORT));
    // Sticky, so that nobody can swap our folders in it for their own. The site may change that.
    if !shared.join(layout::HOMES).exists() {
        files::ensure_folder(shared, 0o1777, ROOT)?;
    }
    let folders = [
        (shared.join(layout::HOMES), 0o755, ROOT),
        (shared.join(layout::FOR_NODES), 0o755, ROOT),
        (control.to_owned(), 0o755, ROOT),
        (control.join(layout::SECRETS), 0o700, ROOT),
        (control.join(layout::SLURM_STATE), 0o700, slurm),
        (control.join(layout::OUR_STATE), 0o755, slurm),
    ];
    folders.iter().try_for_each(|(path, mode, owner)| files::ensure_folder(path, *mode, *owner))
}

/// Compute nodes have none of our software until they have mounted the shared folder.
fn publish_for_nodes(server: &FileServer) -> Result<()> {
    let folder = Path::new(SHARED_EXPORT).join(layout::FOR_NODES);
    let installed = process::sibling(layout::AGENT)?;
    let agent = fs::read(&installed).with_context(|| format!("cannot read {}", installed.display()))?;
    publish(&folder.join(layout::AGENT), &agent)?;
    server.for_nodes.iter().try_for_each(|(name, text)| publish(&folder.join(name), text.as_bytes()))?;
    homes::ensure(&folder.join(layout::NODE_ADMIN_HOME), &server.node_admin)
}

/// Replacing a file makes it stale for a node that is reading it, so that is done only for a change.
fn publish(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) { Ok(()) } else { files::ensure(path, content, 0o755) }
}

//! A controller. The primary also makes the secrets and Slurm's files, and keeps the accounts.

use std::path::Path;

use anyhow::Result;

use super::steps::{Step, mount_permanently, run_site_script};
use super::{database, pools, secrets, service, slurm};
use crate::servers::layout::{CONFIG_FILE, SLURM_ID};
use crate::servers::order::{Controller, Order};
use azbatch_node::host::packages::{self, Package};
use azbatch_node::host::{files, munge, systemd};

const SLURMCTLD: &str = "slurmctld.service";
const RECONCILER: &str = "slurm-azbatch.service";

const PACKAGES: [Package; 4] = [
    Package::MUNGE,
    Package::SLURM_CLIENT,
    Package::NFS_CLIENT,
    Package::new("slurmctld", "slurmctld", "slurm-slurmctld"),
];

pub fn set_up(order: &Order, controller: &Controller, step: Step) -> Result<()> {
    let is_primary = controller.slurm_files.is_none();
    step(if is_primary { "installing Slurm and MariaDB" } else { "installing Slurm" });
    packages::ensure(&[&PACKAGES[..], if is_primary { &database::PACKAGES } else { &[] }].concat())?;
    secrets::close_metadata(&controller.vault, Some(SLURM_ID))?;
    step("mounting the shared folder and Slurm's state");
    mount_permanently(&order.mounts)?;
    let get_key = if is_primary { secrets::establish_munge_key } else { secrets::fetch_munge_key };
    munge::ensure(&get_key(&controller.vault, step)?)?;
    // Before Slurm starts, since the settings may name a prolog or a plugin that the script brings.
    run_site_script(order, step)?;

    files::ensure_folder(Path::new("/var/log/slurm"), 0o750, (SLURM_ID, SLURM_ID))?;
    files::ensure(Path::new(CONFIG_FILE), controller.config.as_bytes(), 0o644)?;
    match &controller.slurm_files {
        Some(copies) => slurm::install(copies)?,
        None => slurm::write_first_files()?,
    }
    if is_primary {
        step("starting MariaDB and slurmdbd");
        database::set_up(order, step)?;
        if !systemd::is_active(SLURMCTLD)? {
            slurm::forget_cluster_id(&order.cluster)?;
        }
        pools::attach(step)?;
    }

    step("starting slurmctld and the reconciler");
    for unit in [SLURMCTLD, RECONCILER] {
        service::amend(unit, &after_the_mounts(order))?;
    }
    service::run_with_settings(RECONCILER, &controller.config)?;
    match &controller.slurm_files {
        Some(copies) => service::run_with_settings(SLURMCTLD, &copies.values().cloned().collect::<String>())?,
        None => {
            systemd::enable(SLURMCTLD)?;
            slurm::apply(step)?;
        }
    }
    step("waiting until sinfo answers");
    slurm::wait_until_sinfo_answers()
}

/// Makes a unit wait for its mounts. If slurmctld started on an empty folder, it would forget every job.
fn after_the_mounts(order: &Order) -> String {
    let lines =
        order.mounts.iter().map(|mount| format!("RequiresMountsFor=\"{}\"\n", mount.target.display()));
    format!("[Unit]\n{}\n[Service]\nRestart=always\nRestartSec=10\n", lines.collect::<String>())
}

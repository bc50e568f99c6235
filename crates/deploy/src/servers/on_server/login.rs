//! A login node: the shared folder, Slurm's commands, and no way to the machine's identity.

use anyhow::Result;

use super::steps::{Step, mount_permanently, run_site_script};
use super::{secrets, slurm};
use crate::servers::order::{Login, Order};
use azbatch_node::host::munge;
use azbatch_node::host::packages::{self, Package};

pub fn set_up(order: &Order, login: &Login, step: Step) -> Result<()> {
    step("installing Slurm's commands");
    packages::ensure(&[Package::MUNGE, Package::SLURM_CLIENT, Package::NFS_CLIENT])?;
    // Before the homes appear, since they hold the keys that let users in.
    secrets::close_metadata(&login.vault, None)?;
    step("mounting the shared folder");
    mount_permanently(&order.mounts)?;
    munge::ensure(&secrets::fetch_munge_key(&login.vault, step)?)?;
    slurm::install(&login.slurm_files)?;
    run_site_script(order, step)?;
    step("waiting until sinfo answers");
    slurm::wait_until_sinfo_answers()
}

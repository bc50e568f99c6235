//! Slurm's own files, which the primary controller makes and the other machines are given.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::service;
use super::steps::Step;
use crate::servers::layout::{CONFIG_FILE, CONTROL_MOUNT, PROGRAM, RECORDS, SLURM_STATE};
use crate::servers::order::SlurmFiles;
use azbatch_core::genconf::File;
use azbatch_node::host::files;
use azbatch_node::host::tool::Tool;
use azbatch_sys::process;

const FOLDER: &str = "/etc/slurm";
const NAMES: [&str; 4] = ["slurm.conf", "gres.conf", "topology.conf", "cgroup.conf"];

/// Puts ours in place of any files that the packages brought. From then on, [`apply`] changes them.
pub fn write_first_files() -> Result<()> {
    if fs::read(Path::new(FOLDER).join("slurm.conf")).is_ok_and(|bytes| !File::is_the_sites(&bytes)) {
        return Ok(());
    }
    let aside = tempfile::tempdir_in(RECORDS).context("cannot make a folder for gen-conf")?;
    let gen_conf = Tool::new(process::sibling("gen-conf")?);
    gen_conf.args(["--config", CONFIG_FILE, "--write"]).arg(aside.path()).run()?;
    install(&read(aside.path())?)
}

/// Leaves slurmctld running on the config, and tells of the jobs for which something is left to do.
pub fn apply(step: Step) -> Result<()> {
    let words = ["--config", CONFIG_FILE, "apply", "--yes", "--quiet", "--skip-missing-pools"];
    Tool::new(PROGRAM).args(words).run()?.lines().for_each(step);
    Ok(())
}

pub fn generated_files() -> Result<SlurmFiles> {
    let files = read(Path::new(FOLDER))?;
    ensure!(files.contains_key("slurm.conf"), "there is no slurm.conf in {FOLDER}");
    Ok(files)
}

fn read(folder: &Path) -> Result<SlurmFiles> {
    let present = NAMES.into_iter().filter(|name| folder.join(name).exists());
    let read = |name: &str| {
        let text = fs::read_to_string(folder.join(name));
        Ok((name.to_owned(), text.with_context(|| format!("cannot read {name} in {}", folder.display()))?))
    };
    present.map(read).collect()
}

pub fn install(slurm_files: &SlurmFiles) -> Result<()> {
    let mut wanted = NAMES.into_iter().filter_map(|name| Some((name, slurm_files.get(name)?)));
    wanted.try_for_each(|(name, text)| files::ensure(&Path::new(FOLDER).join(name), text.as_bytes(), 0o644))
}

/// From 24.11 on, Slurm's state holds the id that the database gave the cluster, and slurmctld exits if
/// a new or restored database has another. Without the file it asks again. Another cluster's state stays refused.
pub fn forget_cluster_id(cluster: &str) -> Result<()> {
    let path = Path::new(CONTROL_MOUNT).join(SLURM_STATE).join("clustername");
    let text = fs::read_to_string(&path).unwrap_or_default();
    if text.split_once('|').is_some_and(|(name, _)| name.eq_ignore_ascii_case(cluster)) {
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}

pub fn wait_until_sinfo_answers() -> Result<()> {
    service::wait_for_answer("slurmctld.service", || Tool::new("sinfo").arg("--summarize").run())
}

//! Runs Slurm's clients so that they reach one cluster and print in a form that we can read.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::programs::{TIME_LIMIT, program};
use azbatch_core::config::Config;
use azbatch_sys::process;

/// Variables with which a person filters or restyles the clients' output. A filter would make a
/// part of the cluster look like all of it.
const PREFERENCES: [&str; 7] =
    ["SCONTROL_", "SINFO_", "SQUEUE_", "SACCT_", "SCANCEL_", "SLURM_CLUSTERS", "SLURM_JOB"];

/// The way to one cluster. The default finds the programs and slurm.conf without our config.
#[derive(Clone, Debug, Default)]
pub struct Client {
    bin_dir: Option<PathBuf>,
    /// Set where the clients would not find it by themselves.
    pub(crate) slurm_conf: Option<PathBuf>,
}

impl Client {
    /// Uses `$SLURM_CONF`, or else the slurm.conf beside our config, or else Slurm's own default.
    pub fn new(config: &Config) -> Self {
        let beside = config.path.with_file_name("slurm.conf");
        let unset = env::var_os("SLURM_CONF").is_none_or(|path| path.is_empty());
        Self {
            bin_dir: config.slurm.bin_dir.clone(),
            slurm_conf: (unset && beside.is_file()).then_some(beside),
        }
    }

    /// Takes the programs from this folder, whatever the config says.
    pub fn with_bin_dir(self, folder: PathBuf) -> Self {
        Self { bin_dir: Some(folder), ..self }
    }

    pub fn with_slurm_conf(self, file: PathBuf) -> Self {
        Self { slurm_conf: Some(file), ..self }
    }

    /// One of Slurm's clients, set to reach this cluster. It reads times as UTC and prints them as
    /// seconds since the epoch.
    pub fn command(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(program(self.bin_dir.as_deref(), name)?);
        for (variable, _) in env::vars_os() {
            if PREFERENCES.iter().any(|prefix| variable.as_encoded_bytes().starts_with(prefix.as_bytes())) {
                command.env_remove(variable);
            }
        }
        command.env("TZ", "UTC0").env("SLURM_TIME_FORMAT", "%s").env("LC_ALL", "C");
        command.envs(self.slurm_conf.iter().map(|path| ("SLURM_CONF", path)));
        Ok(command)
    }

    /// The running controller's settings, as `scontrol show config` names and prints them.
    pub fn settings(&self) -> Result<BTreeMap<String, String>> {
        let output = process::capture(self.command("scontrol")?.args(["show", "config"]), None, TIME_LIMIT)?;
        // It ends by pinging every controller, and may fail for one that is down.
        let text = if output.stdout.contains("\nClusterName ") { output.stdout } else { printed(output)? };
        let mut settings = BTreeMap::new();
        for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
            settings.entry(key.trim().to_owned()).or_insert_with(|| value.trim().to_owned());
        }
        Ok(settings)
    }

    pub(crate) fn scontrol(&self, arguments: &[&str]) -> Result<String> {
        printed(process::capture(self.command("scontrol")?.args(arguments), None, TIME_LIMIT)?)
    }
}

/// What scontrol printed, or else its complaint, some of which go to standard output.
fn printed(mut output: process::Output) -> Result<String> {
    if !output.status.success() && output.stderr.trim().is_empty() {
        output.stderr = std::mem::take(&mut output.stdout);
    }
    output.success()
}

//! What the start task leaves for the service: its settings, and the unit that runs it.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::options::ControllerHost;
use crate::host::mounts::Mount;
use crate::host::{files, systemd, tool};

pub(super) const UNIT: &str = "azbatch-node.service";

/// Emptied by a reboot. So the service cannot run before the start task has succeeded on this boot.
const RUNTIME_DIR: &str = "/run/azbatch-node";
const SETTINGS: &str = "settings.json";

/// Batch wipes its own folders, and a process that runs from them can block the next start task.
const SAFE_COPY: &str = "/usr/local/libexec/slurm-azbatch/node-agent";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Settings {
    pub cluster: String,
    pub controllers: Vec<ControllerHost>,
    pub controller_port: u16,
    pub port: u16,
    pub slurm_bin_dir: Option<PathBuf>,
    pub slurmd_args: Vec<String>,
    pub metadata_url: String,
    /// False only if Batch says that the VM is dedicated.
    pub evictable: bool,
    pub eviction_signal: Option<String>,
    /// The names of those whom the start task has added.
    #[serde(default)]
    pub users: Vec<String>,
    pub users_file: Option<PathBuf>,
    #[serde(default)]
    pub health: HealthSettings,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct HealthSettings {
    /// Without one, nothing is checked.
    pub interval: Option<Duration>,
    pub mounts: Vec<Mount>,
    pub inter_node: bool,
    pub script: Option<PathBuf>,
}

impl Settings {
    pub fn slurm_program(&self, name: &str) -> Result<PathBuf> {
        azbatch_slurm::find_program(self.slurm_bin_dir.as_deref(), name).with_context(|| {
            match &self.slurm_bin_dir {
                Some(bin) => format!("there is no {name} in {} or the sbin beside it", bin.display()),
                None => format!("there is no {name} in {}", tool::search_path()),
            }
        })
    }

    pub fn load() -> Result<Settings> {
        let path = runtime_file(SETTINGS);
        let text = fs::read_to_string(&path).with_context(|| {
            format!("cannot read {}; `node-agent start` must succeed first on each boot", path.display())
        })?;
        serde_json::from_str(&text).with_context(|| format!("cannot read {}", path.display()))
    }
}

pub(super) fn runtime_file(name: &str) -> PathBuf {
    Path::new(RUNTIME_DIR).join(name)
}

/// Starts the service. One that runs already is left alone, and keeps the settings that it has read.
pub(super) fn start_service(settings: &Settings, program: &str) -> Result<()> {
    systemd::install_unit(UNIT, &unit(program))?;
    files::ensure(&runtime_file(SETTINGS), &serde_json::to_vec_pretty(settings)?, 0o644)?;
    systemd::ensure_started(UNIT)
}

/// A path of this program that outlives the start task, and that systemd and PAM read as one word.
pub(super) fn lasting_program() -> Result<String> {
    let program = env::current_exe().context("cannot find this program's own path")?;
    let batch_root = env::var_os("AZ_BATCH_NODE_ROOT_DIR").and_then(|root| fs::canonicalize(root).ok());
    if !batch_root.is_some_and(|root| program.starts_with(root)) {
        return plain(&program);
    }
    let content = fs::read(&program).with_context(|| format!("cannot read {}", program.display()))?;
    files::ensure(Path::new(SAFE_COPY), &content, 0o755)?;
    Ok(SAFE_COPY.into())
}

fn unit(program: &str) -> String {
    include_str!("azbatch-node.service").replace("@PROGRAM@", program)
}

fn plain(program: &Path) -> Result<String> {
    let program = program.to_string_lossy();
    let plain = program.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.+@~=,".contains(&byte));
    ensure!(plain, "systemd would misread the path {program:?}; move node-agent to a plainer one");
    Ok(program.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_waits_for_this_boots_settings() {
        let condition = format!("ConditionPathExists={}\n", runtime_file(SETTINGS).display());
        assert!(unit("/opt/node-agent").contains(&condition));
    }

    #[test]
    fn a_path_cannot_become_syntax_in_the_unit() {
        for path in ["/my opt/node-agent", "/opt/%n", "/opt/a\nUser=b", "/opt/$X"] {
            assert!(plain(Path::new(path)).is_err(), "{path:?}");
        }
    }
}

//! The slurmctld of this machine: finding it, asking it, and starting it anew.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use azbatch_core::config::Config;
use azbatch_core::genconf::FileKind;
use azbatch_node::host::systemd;
use azbatch_slurm::Client;
use azbatch_slurm::folder::Folder;
use azbatch_sys::process;

const UNIT: &str = "slurmctld.service";
const TIME_TO_STOP: Duration = Duration::from_secs(120);

/// Whether the config names this machine as a controller.
pub(crate) fn is_controller(config: &Config) -> bool {
    let short = |name: &str| name.split(['.', '(']).next().unwrap_or_default().to_ascii_lowercase();
    let own = short(&nix::unistd::gethostname().unwrap_or_default().to_string_lossy());
    config.slurm.controllers.iter().any(|name| short(name) == own || short(name) == "localhost")
}

/// The slurmctld that runs here. One in a container or another network is not this machine's.
pub(crate) fn pid() -> Option<Pid> {
    let network = |process: &Path| fs::read_link(process.join("ns/net")).ok();
    let ours = network(Path::new("/proc/self"));
    let is_it = |process: &PathBuf| {
        let stat = fs::read_to_string(process.join("stat")).unwrap_or_default();
        stat.contains(" (slurmctld) ")
            && !stat.contains(") Z ")
            && network(process).is_none_or(|it| Some(it) == ours)
    };
    let processes = fs::read_dir("/proc").ok()?.filter_map(|entry| Some(entry.ok()?.path()));
    processes
        .filter(is_it)
        .filter_map(|path| path.file_name()?.to_str()?.parse().ok())
        .min()
        .map(Pid::from_raw)
}

/// The way to slurmctld. Where `gen-conf >` has emptied slurm.conf, a stand-in says where that is.
pub(crate) fn client(config: &Config, folder: &Folder) -> Result<(Client, Option<NamedTempFile>)> {
    if folder.read(FileKind::Slurm)?.is_some_and(|bytes| !bytes.is_empty()) {
        return Ok((Client::new(config).with_slurm_conf(folder.path(FileKind::Slurm)), None));
    }
    let mut text = format!("ClusterName={}\nSlurmUser={}\n", config.cluster, config.slurm.user());
    text.extend(config.slurm.controllers.iter().map(|host| format!("SlurmctldHost={host}\n")));
    text.extend(config.slurm.settings.get("SlurmctldPort").map(|port| format!("SlurmctldPort={port}\n")));
    let file = NamedTempFile::new().context("cannot make a temporary file")?;
    fs::write(&file, text)?;
    Ok((Client::new(config).with_slurm_conf(file.path().to_owned()), Some(file)))
}

/// How slurmctld is started here. This is noted while it runs, so that it can be started again if it dies.
pub(super) enum Starter {
    Systemd,
    ByHand { program: PathBuf, arguments: Vec<u8> },
}

impl Starter {
    pub fn find(config: &Config) -> Result<Starter> {
        let managed = match pid() {
            Some(_) => systemd::is_active(UNIT).unwrap_or(false),
            None => {
                Path::new("/run/systemd/system").exists()
                    || Path::new("/etc/systemd/system").join(UNIT).exists()
            }
        };
        if managed {
            return Ok(Starter::Systemd);
        }
        let program = azbatch_slurm::find_program(config.slurm.bin_dir.as_deref(), "slurmctld");
        let arguments =
            pid().and_then(|pid| fs::read(format!("/proc/{pid}/cmdline")).ok()).unwrap_or_default();
        Ok(Starter::ByHand {
            program: program.context("cannot find slurmctld; set [slurm] `bin_dir`")?,
            arguments,
        })
    }

    /// Starts it, after stopping any that runs.
    pub fn restart(&self, folder: &Folder) -> Result<()> {
        let Starter::ByHand { program, arguments } = self else {
            // Several failed starts in a row would make systemd refuse the next.
            systemd::reset_failed(UNIT);
            return systemd::restart(UNIT);
        };
        if let Some(old) = pid() {
            kill(old, Signal::SIGTERM).context("cannot stop slurmctld")?;
            let asked = Instant::now();
            while pid() == Some(old) {
                ensure!(asked.elapsed() < TIME_TO_STOP, "slurmctld does not stop");
                sleep(Duration::from_millis(100));
            }
        }
        // `-c` would make it forget every job.
        let words = arguments.split(|&byte| byte == 0).skip(1).filter(|word| !word.is_empty());
        let words = words.map(|word| match word {
            [b'-', flags @ ..] if flags.iter().all(|flag| b"cDiRrsv".contains(flag)) => {
                word.iter().copied().filter(|&flag| flag != b'c').collect()
            }
            _ => word.to_vec(),
        });
        let mut command = Command::new(program);
        words.filter(|word| word != b"-").for_each(|word| _ = command.arg(OsStr::from_bytes(&word)));
        process::spawn_detached(command.env("SLURM_CONF", folder.path(FileKind::Slurm))).map(drop)
    }
}

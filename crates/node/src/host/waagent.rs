//! Azure's guest agent. On the HPC images it restarts networking when the host name changes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::files;

const KEY: &str = "Provisioning.MonitorHostName";

pub(crate) fn stop_watching_host_name() -> Result<()> {
    let is_on = |line: &str| {
        let setting = line.split_once('=').map(|(key, value)| (key.trim(), value.trim_matches([' ', '"'])));
        setting.is_some_and(|(key, value)| key == KEY && value.starts_with(['y', 'Y']))
    };
    let switch_off = |line: &str| if is_on(line) { format!("{KEY}=n") } else { line.to_owned() };
    if files::edit(Path::new("/etc/waagent.conf"), |lines| lines.into_iter().map(switch_off).collect())? {
        // Its daemon starts a new worker, which reads the file. Restarting the whole service could take
        // along what it has started, such as Batch's own agent.
        for worker in workers() {
            let _ = kill(worker, Signal::SIGTERM);
        }
    }
    Ok(())
}

fn workers() -> impl Iterator<Item = Pid> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|process| {
        let pid = Pid::from_raw(process.file_name().to_str()?.parse().ok()?);
        let words = fs::read_to_string(process.path().join("cmdline")).ok()?;
        (words.contains("\0-run-exthandlers\0") && process.metadata().ok()?.uid() == 0).then_some(pid)
    })
}

//! GPUs and InfiniBand, as the kernel shows them below `root`. The vendors' tools would take far more time.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::agent::gpus;

const DRIVERS: [&str; 2] = ["nvidia", "amdgpu"];
/// NVIDIA's errors after which a GPU needs a reset. Others, such as 13, 31 and 43, are faults of a program.
const FATAL_XIDS: [(&str, &str); 8] = [
    ("48", "an uncorrectable memory error"),
    ("64", "a failed remapping of memory"),
    ("74", "an NVLink error"),
    ("79", "fallen off the bus"),
    ("95", "an uncontained memory error"),
    ("119", "a firmware time-out"),
    ("120", "a firmware error"),
    ("140", "an unrecovered memory error"),
];

pub fn gpus_work(root: &Path, node: Option<&str>) -> Result<()> {
    let gres_conf =
        fs::read_to_string(root.join(gpus::GRES_CONF.trim_start_matches('/'))).unwrap_or_default();
    if let Some((found, wanted)) = node.and_then(|node| gpus::missing(&gres_conf, node, Path::exists)) {
        bail!("only {found} of {wanted} GPUs are there");
    }
    let devices = DRIVERS.iter().flat_map(|driver| entries(&root.join("sys/bus/pci/drivers").join(driver)));
    let configs = Vec::from_iter(devices.filter_map(|it| Some((File::open(it.join("config")).ok()?, it))));
    for (config, device) in &configs {
        // A device that does not answer reads as all ones.
        let mut vendor = [0; 2];
        let is_gone = Read::read_exact(&mut &*config, &mut vendor).is_ok() && vendor == [0xff; 2];
        ensure!(!is_gone, "GPU {} has fallen off the bus", name_of(device));
    }
    if configs.is_empty() {
        return Ok(());
    }
    let log = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(root.join("dev/kmsg"));
    let mut lines = log.into_iter().flat_map(|log| BufReader::new(log).lines().map_while(Result::ok));
    lines.find_map(|line| fatal_error(&line)).map_or(Ok(()), |error| bail!(error))
}

/// Reads a line such as `3,901,5,-;NVRM: Xid (PCI:0001:00:00): 79, pid=7, GPU has fallen off the bus.`
fn fatal_error(line: &str) -> Option<String> {
    let (_, message) = line.split_once(';')?;
    if message.starts_with("amdgpu") && message.contains("GPU reset") && message.contains("failed") {
        return Some("a GPU could not be reset".into());
    }
    let (gpu, rest) = message.strip_prefix("NVRM: Xid (")?.split_once("): ")?;
    let (xid, meaning) = FATAL_XIDS.iter().find(|(xid, _)| rest.split(',').next() == Some(xid))?;
    Some(format!("GPU {gpu} has {meaning} (Xid {xid})"))
}

/// A VM without InfiniBand passes, since inter-node communication does not need any.
pub fn infiniband_is_up(root: &Path) -> Result<()> {
    for adapter in entries(&root.join("sys/class/infiniband")) {
        for port in entries(&adapter.join("ports")) {
            let read = |file| fs::read_to_string(port.join(file)).unwrap_or_default();
            let state = read("state");
            let state = state.rsplit(':').next().unwrap_or_default().trim();
            let is_down = read("link_layer").trim() == "InfiniBand" && state != "ACTIVE";
            ensure!(!is_down, "InfiniBand port {} of {} is {state}", name_of(&port), name_of(&adapter));
        }
    }
    Ok(())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(check: impl Fn(&Path) -> Result<()>, files: &[(&str, &[u8])]) -> String {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in files.iter().map(|(path, content)| (root.path().join(path), content)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        check(root.path()).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_gpu_is_sick_if_it_is_gone_or_has_a_fault_of_its_own() {
        let with = |vendor: &[u8], gres: &str, log: &str| {
            let files = [
                ("sys/bus/pci/drivers/nvidia/0001:00:00.0/config", vendor),
                ("run/slurm/conf/gres.conf", gres.as_bytes()),
                ("dev/kmsg", log.as_bytes()),
            ];
            finding(|root| gpus_work(root, Some("g-0")), &files)
        };
        let (nvidia, xid) =
            (b"\xde\x10", |xid| format!("4,9,5,-;NVRM: Xid (PCI:0001:00:00): {xid}, pid=7\n"));
        assert_eq!(with(nvidia, "Name=gpu File=/dev/null", &(xid(31) + &xid(480))), "");
        assert_eq!(
            with(nvidia, "", &(xid(13) + &xid(48))),
            "GPU PCI:0001:00:00 has an uncorrectable memory error (Xid 48)"
        );
        assert_eq!(with(b"\xff\xff", "", ""), "GPU 0001:00:00.0 has fallen off the bus");
        assert_eq!(with(nvidia, "Name=gpu File=/dev/null,/dev/absent", ""), "only 1 of 2 GPUs are there");
    }

    #[test]
    fn only_infiniband_ports_must_be_active() {
        let with = |layer: &str, state: &str| {
            let files = [
                ("sys/class/infiniband/mlx5_0/ports/1/link_layer", layer.as_bytes()),
                ("sys/class/infiniband/mlx5_0/ports/1/state", state.as_bytes()),
            ];
            finding(infiniband_is_up, &files)
        };
        assert_eq!(with("InfiniBand\n", "1: DOWN\n"), "InfiniBand port 1 of mlx5_0 is DOWN");
        assert_eq!([with("InfiniBand\n", "4: ACTIVE\n"), with("Ethernet\n", "1: DOWN\n")], ["", ""]);
    }
}

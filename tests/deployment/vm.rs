//! Fresh VMs and their data disks.

use std::fs::File;
use std::net::Ipv4Addr;
use std::process::Command;

use testbed::{Host, METADATA, Network, Slurm, stdout_of};

/// Boots a server that runs sshd and has no Slurm, and on which nothing is shared yet.
pub fn boot(network: &Network, name: &str, address: impl Into<Ipv4Addr>) -> Host {
    let host = network.boot(Slurm::Bare, name, address);
    host.sh(&format!("cd /; umount --lazy /shared; chmod 755 /shared; ip route add {METADATA} dev eth0"));
    host.write("/etc/dpkg/dpkg.cfg", "log=/dev/null\n");
    host.run(&["systemctl", "start", "ssh.service"]);
    // This machine's kernel may have no NFS server.
    let no_kernel = "[Service]\nExecStart=\nExecStart=/bin/true\n";
    host.write("/etc/systemd/system/nfs-server.service.d/no-kernel.conf", no_kernel);
    host
}

/// A blank loop device, which goes away with its last user, however the test ends.
pub struct Disk {
    device: String,
    _keep_attached: File,
}

impl Disk {
    pub fn blank() -> Self {
        let image = tempfile::NamedTempFile::new().unwrap();
        image.as_file().set_len(1 << 30).unwrap();
        let losetup = || Command::new("/sbin/losetup");
        let device = stdout_of(losetup().args(["--find", "--show"]).arg(image.path()));
        let _keep_attached = File::open(&device).unwrap();
        // On a device that is open, this only asks for it to be detached once it no longer is.
        stdout_of(losetup().args(["--detach", &device]));
        Self { device, _keep_attached }
    }
}

/// Shows the disks to a file server as Azure does.
pub fn attach(host: &Host, disks: &[&Disk]) {
    let folder = "/dev/disk/azure/scsi1";
    host.sh(&format!("rm -rf {folder}; mkdir -p {folder}"));
    for (lun, Disk { device, .. }) in disks.iter().enumerate() {
        let numbers = stdout_of(Command::new("stat").args(["--format=0x%t 0x%T", device]));
        host.sh(&format!(
            "[ -e {device} ] || mknod -m 600 {device} b {numbers}; ln -s {device} {folder}/lun{lun}"
        ));
    }
}

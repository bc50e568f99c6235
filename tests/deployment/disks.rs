//! The file server's set-up on loop devices.

use std::process::Output;

use serde_json::json;
use testbed::{Host, Network, binaries};

use crate::vm::{self, Disk};

const LUN: &str = "/dev/disk/azure/scsi1/lun";

fn set_up(server: &Host, disks: &[&Disk], filesystem: &str) -> Output {
    vm::attach(server, disks);
    let role = json!({
        "disks": disks.len(), "filesystem": filesystem, "exports": "", "for_nodes": {},
        "node_admin": { "user": "boss:64031:64031:/shared/.azbatch/admin", "ssh_keys": [] },
    });
    let order = json!({
        "cluster": "lab", "shared_folder": "/shared", "hosts": [], "members": [], "mounts": [],
        "administrator": "azadmin", "admits_users": false,
        "role": { "FileServer": role },
    });
    server.write("/root/order", order.to_string());
    let line =
        concat!("cd /; slurm-azbatch machine set-up --sender ", env!("CARGO_PKG_VERSION"), " </root/order");
    server.command("sh").args(["-c", line]).output().unwrap()
}

#[track_caller]
fn assert_set_up(server: &Host, disks: &[&Disk], filesystem: &str) {
    let output = set_up(server, disks, filesystem);
    assert!(output.status.success(), "{output:?}");
}

#[track_caller]
fn assert_refused(server: &Host, disks: &[&Disk], cause: &str) {
    let fingerprints = || server.sh(&format!("for disk in {LUN}*; do head -c 8M $disk | cksum; done"));
    vm::attach(server, disks);
    let before = fingerprints();
    let output = set_up(server, disks, "btrfs");
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    assert_eq!(fingerprints(), before);
}

fn unmount(server: &Host) {
    server.sh("umount --lazy /shared /srv/azbatch");
}

#[test]
fn no_disk_is_touched_when_one_holds_someone_elses_data() {
    let network = Network::new(Some(binaries!()));
    let server = vm::boot(&network, "fs", [10, 0, 1, 4]);
    let (blank, used) = (Disk::blank(), Disk::blank());
    vm::attach(&server, &[&used]);
    server.sh(&format!("echo 'a raw backup' | dd of={LUN}0 bs=1M seek=1023 conv=fsync status=none"));
    assert_refused(&server, &[&blank, &used], "lun1 holds data of an unknown kind");
    server.sh(&format!("mkswap --quiet {LUN}1"));
    assert_refused(&server, &[&blank, &used], "lun1 holds swap that slurm-azbatch did not make");
}

#[test]
fn data_survives_a_new_run_another_file_system_in_the_config_and_a_new_disk() {
    let network = Network::new(Some(binaries!()));
    let server = vm::boot(&network, "fs", [10, 0, 1, 4]);
    let kind = || server.run(&["findmnt", "--noheadings", "--output=FSTYPE", "/srv/azbatch"]);
    for filesystem in ["ext4", "xfs"] {
        let disk = Disk::blank();
        assert_set_up(&server, &[&disk], filesystem);
        server.write("/shared/thesis", filesystem);
        unmount(&server);
        assert_refused(&server, &[&disk, &Disk::blank()], "only btrfs can grow");
        assert_set_up(&server, &[&disk], "btrfs");
        assert_eq!((&*kind(), server.read("/shared/thesis").as_deref()), (filesystem, Some(filesystem)));
        unmount(&server);
    }

    let disks = [Disk::blank(), Disk::blank(), Disk::blank()];
    assert_set_up(&server, &[&disks[0], &disks[1]], "btrfs");
    assert!(server.sh("btrfs filesystem df /srv/azbatch").contains("Data, RAID0"));
    server.write("/shared/thesis", "striped");
    assert_set_up(&server, &disks.each_ref(), "btrfs");
    assert!(server.sh("btrfs filesystem show /srv/azbatch").contains("Total devices 3"));

    // As at a boot, when udev has linked the file system's UUID to one of its disks.
    unmount(&server);
    let uuid = server.sh(&format!("blkid --probe --output value --match-tag UUID {LUN}0"));
    server.sh(&format!("cd /; mkdir /dev/disk/by-uuid; ln -s {LUN}0 /dev/disk/by-uuid/{uuid}; mount --all"));
    assert_eq!(server.read("/shared/thesis").as_deref(), Some("striped"));
}

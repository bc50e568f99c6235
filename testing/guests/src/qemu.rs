//! A machine's hardware, and QEMU's command line for it.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use testbed::{Host, METADATA, stdout_of};

const CACHE: &str = "/var/cache/slurm-azbatch-tests/guests";

/// The first of these spare the emulated processor. The rest keep a busy host from looking like a fault.
const KERNEL_OPTIONS: &str = "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 \
    mitigations=off init_on_alloc=0 cryptomgr.notests audit=0 apparmor=0 \
    systemd.show_status=0 systemd.log_color=0 systemd.setenv=SYSTEMD_COLORS=0 \
    systemd.journald.forward_to_console=1 systemd.journald.max_level_console=info \
    no_timer_check tsc=reliable nowatchdog rcupdate.rcu_cpu_stall_suppress=1 systemd.service_watchdogs=0 \
    systemd.default_timeout_start_sec=900 systemd.default_device_timeout_sec=900";

/// A disk that `scripts/build-guest-images` makes. Each has sshd, sudo and Open MPI, and none the product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    /// No Slurm, munge, NFS or firewall tool, but apt offers them.
    Bare,
    /// Debian's slurmd, enabled, munge with a key of its own, and systemd-resolved.
    Node,
    /// Debian's slurmctld, munge and NFS server, enabled, and MariaDB and slurmdbd, disabled.
    Server,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub image: Image,
    pub address: Ipv4Addr,
    /// A second address, which stands for a public one.
    pub public_address: Option<Ipv4Addr>,
    pub cores: u32,
    pub threads_per_core: u32,
    pub memory_mib: u64,
    /// How many blank disks of 1 GiB it has under `/dev/disk/azure/scsi1`.
    pub data_disks: usize,
}

impl Machine {
    pub fn new(name: &str, image: Image, address: impl Into<Ipv4Addr>) -> Self {
        Self {
            name: name.to_owned(),
            image,
            address: address.into(),
            public_address: None,
            cores: 1,
            threads_per_core: 1,
            memory_mib: 3072,
            data_disks: 0,
        }
    }

    /// `id` names its files and its port on the bridge.
    pub(crate) fn make_disks(&self, host: &Host, id: &str) {
        let image = format!("{CACHE}/disks/{:?}.raw", self.image).to_lowercase();
        assert!(Path::new(&image).exists(), "this test needs {image}: run `make test-machines`");
        let create = |arguments: &[&str]| {
            stdout_of(tool(host, "qemu-img").args(["create", "-f", "qcow2"]).args(arguments));
        };
        create(&["-F", "raw", "-b", &image, &format!("{id}-root.qcow2")]);
        (0..self.data_disks).for_each(|lun| create(&[&format!("{id}-lun{lun}.qcow2"), "1G"]));
    }

    /// It takes the monitor's commands on its input, and writes the guest's console to its error output.
    pub(crate) fn qemu(&self, host: &Host, id: &str, public_key: &str) -> Command {
        let Self { name, address, cores, threads_per_core: threads, .. } = self;
        let public = self.public_address.map(|address| address.to_string()).unwrap_or_default();
        let identity = format!(
            "guest.name={name} guest.address={address} guest.public={public} guest.metadata={METADATA} \
             guest.key={public_key}"
        );
        // The hardware address follows from the IP address, so that neighbours need not notice its reuse.
        let [a, b, c, d] = address.octets();
        let mut qemu = tool(host, "qemu-system-x86_64");
        qemu.args(["-nodefaults", "-no-user-config", "-display", "none", "-monitor", "stdio"])
            .args(
                ["qemu", "seabios"]
                    .map(|it| ["-L".into(), format!("{CACHE}/layers/tools/upper/usr/share/{it}")])
                    .concat(),
            )
            .args([
                "-accel",
                "tcg,thread=single",
                "-machine",
                "q35,sata=off,smbus=off",
                "-cpu",
                "Nehalem,+rdrand",
            ])
            .args(["-smp", &format!("cores={cores},threads={threads}"), "-m", &self.memory_mib.to_string()])
            .args(["-kernel", &format!("{CACHE}/disks/kernel"), "-initrd", &format!("{CACHE}/disks/initrd")])
            .args(["-append", &format!("{KERNEL_OPTIONS} {identity}")])
            .args(["-chardev", "file,id=console,path=/dev/stderr,append=on", "-serial", "chardev:console"])
            .args(["-netdev", &format!("tap,id=net,ifname={id},script=no,downscript=no")])
            .args([
                "-device",
                &format!("virtio-net-pci,netdev=net,romfile=,mac=02:00:{a:02x}:{b:02x}:{c:02x}:{d:02x}"),
            ]);
        for disk in ["root".to_owned()].into_iter().chain((0..self.data_disks).map(|lun| format!("lun{lun}")))
        {
            qemu.args(["-drive", &format!("if=none,id={disk},file={id}-{disk}.qcow2,cache=unsafe")]);
            qemu.args(["-device", &format!("virtio-blk-pci,drive={disk},serial={disk}")]);
        }
        qemu
    }
}

/// QEMU is of another Debian release than this machine may be, so it runs through that release's loader.
fn tool(host: &Host, program: &str) -> Command {
    let [tools, bare] =
        ["tools/upper", "bare"].map(|layer| format!("{CACHE}/layers/{layer}/usr/lib/x86_64-linux-gnu"));
    let mut command = host.command(&format!("{bare}/ld-linux-x86-64.so.2"));
    command
        .args(["--library-path", &format!("{tools}:{bare}")])
        .env("QEMU_MODULE_DIR", format!("{tools}/qemu"));
    command.arg(format!("{CACHE}/layers/tools/upper/usr/bin/{program}"));
    command
}

//! The private network that guests are on, and the simulated Azure that they reach there.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use batch_sim::{AccountKey, Server};
use testbed::{Host, METADATA, Network, Slurm};

use crate::guest::{Guest, KEY};
use crate::qemu::Machine;

/// Where every service of the simulator but the metadata service answers.
pub const AZURE: &str = "https://10.8.0.1:8443";
const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 8, 0, 1);

pub struct Lab {
    /// It runs QEMU, and has the guests' disks in its `/shared`.
    host: Arc<Host>,
    network: Network,
    logs: PathBuf,
    started: AtomicUsize,
}

impl Lab {
    /// Empties the folder `logs`, which then gets each guest's journal and start tasks as they are written.
    pub fn new(logs: &Path) -> Arc<Self> {
        let _ = fs::remove_dir_all(logs);
        fs::create_dir_all(logs).expect("the folder of logs can be made");
        let network = Network::new(None);
        let host = network.boot(Slurm::Installed, "lab", ADDRESS);
        host.sh(&format!(
            "mkdir /dev/net; mknod /dev/net/tun c 10 200
             ip link add name bridge address 02:00:00:00:00:01 up type bridge
             ip address flush dev eth0; ip link set eth0 master bridge
             ip address add {ADDRESS}/8 dev bridge; ip address add {METADATA}/32 dev bridge
             ssh-keygen -q -t ed25519 -N '' -f {KEY}"
        ));
        Arc::new(Self { host: Arc::new(host), network, logs: logs.to_owned(), started: AtomicUsize::new(0) })
    }

    /// Makes a guest and powers it on, without waiting for it.
    pub fn start(&self, machine: Machine) -> Guest {
        let serial = self.started.fetch_add(1, Ordering::Relaxed);
        let guest = Guest::new(machine, serial, self.host.clone(), &self.logs);
        guest.power_on();
        guest
    }

    /// Serves an account at [`AZURE`], and the metadata service at [`METADATA`].
    pub fn serve(&self, sim: &Server, account: AccountKey) {
        let bind = |address, port| {
            self.host.on_network(|| TcpListener::bind((address, port))).expect("the port is free")
        };
        sim.listen_tls(account, bind(ADDRESS, 8443)).expect("the simulator can listen");
        sim.listen(account, bind(METADATA, 80)).expect("the simulator can listen");
    }

    /// Hosts on it reach the guests. They suit whatever needs no boot, such as an administrator's computer.
    pub fn network(&self) -> &Network {
        &self.network
    }
}

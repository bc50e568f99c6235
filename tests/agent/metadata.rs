//! The stand-in for the metadata service is closed to users.

use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrIn, connect, setsockopt, socket, sockopt};
use nix::unistd::{Uid, setfsuid};
use testbed::{MUNGE_KEY, Slurm, stdout_of};

use crate::rig::{EVENTS, Rig};

/// A script that says whether the metadata stand-in answers it.
fn probe(rig: &Rig) -> String {
    let address = rig.metadata.address();
    let request = format!(
        "exec 3<>/dev/tcp/{}/{} && printf 'GET {EVENTS} HTTP/1.0\\r\\n\\r\\n' >&3",
        address.ip(),
        address.port()
    );
    format!(
        "if timeout 20 bash -c \"{request} && grep -q Events <&3\" 2>/dev/null; then echo open; else echo closed; fi"
    )
}

fn for_alice(rig: &Rig) -> String {
    rig.vm.run_as("alice", &["sh", "-c", &probe(rig)])
}

/// Connects as `curl --interface eth0` does.
fn is_open_through_eth0(rig: &Rig, uid: u32) -> bool {
    let SocketAddr::V4(address) = rig.metadata.address() else { panic!("the stand-in has an IPv4 address") };
    rig.vm.on_network(|| {
        setfsuid(Uid::from_raw(uid));
        let socket = socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).unwrap();
        setsockopt(&socket, sockopt::BindToDevice, &"eth0".into()).unwrap();
        connect(socket.as_raw_fd(), &SockaddrIn::from(address)).is_ok()
    })
}

#[test]
fn a_job_reaches_neither_the_metadata_address_nor_the_munge_key() {
    let rig = Rig::new(Slurm::main());
    assert_eq!(for_alice(&rig), "open");
    rig.join(&[]);
    let script = format!("{}; cat /etc/munge/munge.key {MUNGE_KEY} 2>&1 | grep -c denied", probe(&rig));
    let job = rig.cluster.sbatch(&[], &script);
    rig.cluster.wait_for_job(job, "COMPLETED");
    assert_eq!(rig.cluster.job_output(job), "closed\n2\n");
    assert_eq!(rig.vm.sh(&probe(&rig)), "open");
}

#[test]
fn the_address_is_closed_before_any_user_is_added_and_stays_so_when_the_task_fails() {
    let rig = Rig::new(Slurm::main());
    let fails_early = ["--mount", "/absent /data none bind", "--user", "bob:5151"];
    rig.assert_fails(&mut rig.start_task(&fails_early), &["failed to mount"]);
    assert!(!rig.vm.succeeds(&["id", "bob"]));
    assert_eq!(for_alice(&rig), "closed");
}

#[test]
fn the_address_stays_closed_when_the_firewall_is_emptied_and_when_the_routing_rules_are() {
    let rig = Rig::new(Slurm::main());
    for wipe in ["nft flush ruleset", "for n in 1 2 3; do ip rule delete priority $n; done"] {
        stdout_of(&mut rig.start_task(&[]));
        rig.vm.sh(wipe);
        assert_eq!([for_alice(&rig), rig.vm.sh(&probe(&rig))], ["closed", "open"], "{wipe}");
        assert_eq!([4242, 0].map(|uid| is_open_through_eth0(&rig, uid)), [false, true], "{wipe}");
    }
}

//! Closing the stand-in metadata address, with each of the two firewall tools.

use std::net::TcpListener;

use testbed::{Host, METADATA, Network, Slurm, binaries};

use crate::vm;

fn is_open_to(host: &Host, uid: u32) -> bool {
    let connect = format!("exec 3<>/dev/tcp/{METADATA}/80");
    host.succeeds(&["setpriv", "--reuid", &uid.to_string(), "bash", "-c", &connect])
}

#[test]
fn only_root_and_the_excepted_user_get_through_with_nft_or_iptables() {
    let network = Network::new(Some(binaries!()));
    let azure = network.boot(Slurm::Bare, "azure", [10, 0, 0, 1]);
    azure.run(&["ip", "address", "add", &format!("{METADATA}/32"), "dev", "eth0"]);
    let _service = azure.on_network(|| TcpListener::bind((METADATA, 80))).unwrap();

    for (address, has_iptables, list_rules) in [(4, false, "nft list ruleset"), (5, true, "iptables-save")] {
        let host = vm::boot(&network, "vm", [10, 0, 2, address]);
        if has_iptables {
            host.sh("apt-get -qq install --no-install-recommends iptables 2>&1");
        }
        assert!(is_open_to(&host, 2001));
        for _ in 0..2 {
            host.sh(&format!("slurm-azbatch machine close-metadata {METADATA} --except-uid 64030"));
        }
        assert_eq!([0, 64030, 2001].map(|uid| is_open_to(&host, uid)), [true, true, false], "{list_rules}");
        assert_eq!(host.sh(list_rules).matches(&METADATA.to_string()).count(), 2, "one for each chain");
        host.sh(if has_iptables { "iptables --flush" } else { "nft flush ruleset" });
        assert_eq!([0, 64030, 2001].map(|uid| is_open_to(&host, uid)), [true, true, false], "after a flush");
        assert_eq!(host.succeeds(&["nft", "--version"]), !has_iptables);
    }
}

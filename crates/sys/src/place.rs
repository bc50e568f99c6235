//! This machine's name and addresses.

use std::net::{IpAddr, ToSocketAddrs};

use azbatch_core::config::Config;
use azbatch_core::model::Place;

/// What cannot be found out is left empty.
pub fn look(config: &Config) -> Place {
    let look_up = |host: &str| (host, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip()).collect();
    let names = config.slurm.hosts().map(|(_, host)| host).filter(|host| host.parse::<IpAddr>().is_err());
    Place {
        host_name: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
        addresses: own_addresses(),
        resolved: names.map(|host| (host.to_owned(), look_up(host))).collect(),
    }
}

/// Linux lists IPv4 first, and the machine's own interfaces before later ones such as a container bridge.
fn own_addresses() -> Vec<IpAddr> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let addresses = interfaces.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|it| it.ip()).filter(|it| !it.is_link_local());
        let v6 = address.as_sockaddr_in6().map(|it| it.ip()).filter(|it| !it.is_unicast_link_local());
        let on_loopback = interface.flags.contains(nix::net::if_::InterfaceFlags::IFF_LOOPBACK);
        Some((on_loopback, v4.map(IpAddr::from).or(v6.map(IpAddr::from))?))
    });
    let mut addresses = Vec::from_iter(addresses.filter(|(_, address)| !address.is_loopback()));
    // An address on the loopback interface, such as a load balancer's, is shared with other machines.
    addresses.sort_by_key(|(on_loopback, _)| *on_loopback);
    addresses.into_iter().map(|(_, address)| address).collect()
}

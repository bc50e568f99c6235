//! Closes the instance metadata address to all but root.
//!
//! Whoever reaches that address gets tokens for the machine's identity, and with them the munge key.
//! It is closed twice over: by routing rules, which no reload of a firewall touches, and by the
//! firewall, which no change to the network touches.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use ureq::http::Uri;

use super::packages::{self, Package};
use super::systemd;
use super::tool::Tool;
use azbatch_azure::DEFAULT_METADATA_URL;
use azbatch_sys::process;

/// Azure's host agent hands out the secrets of VM extensions on these ports. It also serves DNS and
/// DHCP, which must stay open.
const WIRE_SERVER: (Ipv4Addr, [u16; 2]) = (Ipv4Addr::new(168, 63, 129, 16), [80, 32526]);

/// The routing table that leads nowhere.
const DEAD_END: &str = "6816";

/// An address, or one TCP port of it.
type Place = (IpAddr, Option<u16>);

/// The IP address in a metadata URL. A firewall rule cannot use a host name.
pub fn address_in(url: &str) -> Option<IpAddr> {
    let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some())?;
    uri.host()?.trim_matches(['[', ']']).parse().ok()
}

/// Closes the address now, and at every boot before anyone can log in.
///
/// `command` is a program and the verb with which it calls [`close_except_for`].
pub fn keep_closed(command: &str, address: IpAddr, uid: Option<u32>) -> Result<()> {
    let exception = uid.map(|uid| format!(" --except-uid {uid}")).unwrap_or_default();
    let unit = format!(
        "[Unit]
Description=Close the instance metadata address to users
After=network.target nftables.service iptables.service firewalld.service ufw.service
Before=ssh.service sshd.service systemd-user-sessions.service cron.service crond.service atd.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={command} {address}{exception}
"
    );
    systemd::install_boot_unit("azbatch-metadata.service", &unit)?;
    close_except_for(address, uid)
}

/// Closes the address until the next boot. `uid` is one more user who keeps access: on a controller,
/// SlurmUser needs tokens for Batch.
pub fn close_except_for(address: IpAddr, uid: Option<u32>) -> Result<()> {
    let allowed: Vec<String> = std::iter::once(0).chain(uid).map(|uid| uid.to_string()).collect();
    let places = places(address);
    let iptables = if address.is_ipv4() { "iptables" } else { "ip6tables" };
    let close = || {
        packages::ensure(&[Package::IP])?;
        places.iter().try_for_each(|&place| close_by_routing(place, &allowed))?;
        if process::find("nft").is_err() && process::find(iptables).is_ok() {
            return places.iter().try_for_each(|&place| close_with_iptables(iptables, place, &allowed));
        }
        packages::ensure(&[Package::NFTABLES])?;
        Tool::new("nft").args(["-f", "-"]).input(ruleset(&places, &allowed)).run().map(drop)
    };
    close().with_context(|| format!("cannot close {address} to users other than root"))
}

/// Where the metadata service is not Azure's own, there is no WireServer either.
fn places(address: IpAddr) -> Vec<Place> {
    let (server, ports) = WIRE_SERVER;
    let is_azures = address_in(DEFAULT_METADATA_URL) == Some(address);
    let wire_server = ports.into_iter().filter(|_| is_azures).map(|port| (server.into(), Some(port)));
    std::iter::once((address, None)).chain(wire_server).collect()
}

fn close_by_routing((address, port): Place, allowed: &[String]) -> Result<()> {
    let ip = |words: &[&str], harmless: &str| {
        let family = if address.is_ipv4() { "-4" } else { "-6" };
        // systemd-networkd removes rules and routes that it does not know, unless they are the kernel's.
        let output = Tool::new("ip").arg(family).args(words).args(["protocol", "kernel"]).output()?;
        if output.stderr.contains(harmless) { Ok(()) } else { output.success().map(drop) }
    };
    let rule = |priority: u8, rest: &str| {
        let port = port.map(|port| format!("ipproto 6 dport {port}")).unwrap_or_default();
        let words = format!("rule add priority {priority} to {address} {port} {rest}");
        ip(&Vec::from_iter(words.split_whitespace()), "File exists")
    };
    // `iif lo` means this machine's own processes, and so not containers behind a bridge.
    allowed.iter().try_for_each(|uid| rule(1, &format!("iif lo uidrange {uid}-{uid} lookup main")))?;
    rule(3, "prohibit")?;
    if address.is_ipv6() {
        return Ok(());
    }
    // An IPv4 socket that is bound to a device sends there even when its route is prohibited. So each
    // device gets a route that is found, and that TCP refuses to use.
    let to = address.to_string();
    for device in &nix::net::if_::if_nameindex().context("cannot list the network devices")? {
        let device = device.name().to_string_lossy();
        let route = ["route", "append", "broadcast", &to, "dev", &device, "scope", "host", "table", DEAD_END];
        // A container's device may have gone meanwhile.
        ip(&route, "File exists").or_else(|error| match nix::net::if_::if_nametoindex(&*device) {
            Ok(_) => Err(error),
            Err(_) => Ok(()),
        })?;
    }
    rule(2, &format!("iif lo lookup {DEAD_END}"))
}

/// nft applies a file as one transaction, so nothing is open while the table is replaced.
/// The forward chain stops containers, whose packets have no owner here.
fn ruleset(places: &[Place], allowed: &[String]) -> String {
    let rules = |whom: &str| {
        let rule = |(address, port): &Place| {
            let family = if address.is_ipv4() { "ip" } else { "ip6" };
            let port = port.map(|port| format!(" tcp dport {port}")).unwrap_or_default();
            format!("{family} daddr {address}{port} {whom}reject; ")
        };
        places.iter().map(rule).collect::<String>()
    };
    let (own, forwarded) = (rules(&format!("meta skuid != {{ {} }} ", allowed.join(", "))), rules(""));
    format!(
        "table inet azbatch_metadata
delete table inet azbatch_metadata
table inet azbatch_metadata {{
    chain output {{ type filter hook output priority 0; policy accept; {own}}}
    chain forward {{ type filter hook forward priority 0; policy accept; {forwarded}}}
}}
"
    )
}

fn close_with_iptables(program: &str, (address, port): Place, allowed: &[String]) -> Result<()> {
    let address = address.to_string();
    let port = port.map(|port| port.to_string());
    let port: Vec<&str> = port.iter().flat_map(|port| ["-p", "tcp", "--dport", port]).collect();
    let strangers: Vec<&str> =
        allowed.iter().flat_map(|uid| ["-m", "owner", "!", "--uid-owner", uid]).collect();
    for (chain, matches) in [("OUTPUT", &strangers[..]), ("FORWARD", &[])] {
        let rule = |verb| {
            let to = Tool::new(program).args(["-w", verb, chain, "-d", &address]).args(&port);
            to.args(matches).args(["-j", "REJECT"])
        };
        if !rule("-C").succeeds()? {
            rule("-I").run()?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_azure_the_wire_servers_secrets_are_closed_too_but_not_its_dns() {
        let ports = |address| Vec::from_iter(places(address).into_iter().map(|(_, port)| port));
        assert_eq!(ports(address_in(DEFAULT_METADATA_URL).unwrap()), [None, Some(80), Some(32526)]);
        assert_eq!(ports([10, 0, 0, 9].into()), [None]);
    }
}

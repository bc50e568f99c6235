//! Closes the instance metadata address to all but root.
//!
//! Whoever reaches that address gets tokens for the machine's identity, and with them the munge
//! key. The rules last until the next boot.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ureq::http::Uri;

use super::packages::{self, Package};
use super::tool::Tool;
use azbatch_sys::process;

/// The IP address in a metadata URL. A firewall rule cannot use a host name.
pub fn address_in(url: &str) -> Option<IpAddr> {
    let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some())?;
    uri.host()?.trim_matches(['[', ']']).parse().ok()
}

/// `uid` is one more user who keeps access. On a controller, SlurmUser needs tokens for Batch.
pub fn close_except_for(address: IpAddr, uid: Option<u32>) -> Result<()> {
    let allowed: Vec<String> = std::iter::once(0).chain(uid).map(|uid| uid.to_string()).collect();
    let iptables = if address.is_ipv4() { "iptables" } else { "ip6tables" };
    let close = || {
        if process::find("nft").is_err() && process::find(iptables).is_ok() {
            return close_with_iptables(iptables, address, &allowed);
        }
        packages::ensure(&[Package::NFTABLES])?;
        Tool::new("nft").args(["-f", "-"]).input(ruleset(address, &allowed)).run().map(drop)
    };
    close().with_context(|| format!("cannot close {address} to users other than root"))
}

/// nft applies a file as one transaction, so the address is not open while the table is replaced.
/// The forward chain stops containers, whose packets have no owner here.
fn ruleset(address: IpAddr, allowed: &[String]) -> String {
    let allowed = allowed.join(", ");
    let family = if address.is_ipv4() { "ip" } else { "ip6" };
    format!(
        "table inet azbatch_metadata
delete table inet azbatch_metadata
table inet azbatch_metadata {{
    chain output {{
        type filter hook output priority 0; policy accept;
        {family} daddr {address} meta skuid != {{ {allowed} }} reject
    }}
    chain forward {{
        type filter hook forward priority 0; policy accept;
        {family} daddr {address} reject
    }}
}}
"
    )
}

fn close_with_iptables(program: &str, address: IpAddr, allowed: &[String]) -> Result<()> {
    let address = address.to_string();
    let strangers: Vec<&str> =
        allowed.iter().flat_map(|uid| ["-m", "owner", "!", "--uid-owner", uid]).collect();
    for (chain, matches) in [("OUTPUT", &strangers[..]), ("FORWARD", &[])] {
        let rule = |verb| {
            Tool::new(program).args(["-w", verb, chain, "-d", &address]).args(matches).args(["-j", "REJECT"])
        };
        if !rule("-C").succeeds()? {
            rule("-I").run()?;
        }
    }
    Ok(())
}

//! `[deploy.network]`, and the rules that open ports.

use core::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use serde::{Deserialize, Deserializer, de};

use super::role::Role;
use crate::config::values::keyword;

/// Azure keeps the first four addresses of a subnet, and its last.
const RESERVED_AT_START: u32 = 4;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub name: Option<String>,
    pub resource_group: Option<String>,
    #[serde(deserialize_with = "range")]
    pub address_space: Ipv4Net,
    pub file_server: Subnet,
    pub controllers: Subnet,
    pub logins: Subnet,
    pub nodes: Subnet,
}

impl Default for Network {
    fn default() -> Network {
        let net = |third, bits| Ipv4Net::new_assert(Ipv4Addr::new(10, 0, third, 0), bits);
        let subnet = |third, bits| Subnet { name: None, range: net(third, bits) };
        Network {
            name: None,
            resource_group: None,
            address_space: net(0, 16),
            file_server: subnet(1, 24),
            controllers: subnet(2, 24),
            logins: subnet(3, 24),
            nodes: subnet(128, 17),
        }
    }
}

impl Network {
    /// The subnet of servers in that role; `None` stands for the compute nodes.
    pub fn subnet(&self, role: Option<Role>) -> &Subnet {
        match role {
            Some(Role::FileServer) => &self.file_server,
            Some(Role::Controller) => &self.controllers,
            Some(Role::Login) => &self.logins,
            None => &self.nodes,
        }
    }

    pub fn subnets(&self) -> [(Option<Role>, &Subnet); 4] {
        [Some(Role::FileServer), Some(Role::Controller), Some(Role::Login), None]
            .map(|role| (role, self.subnet(role)))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subnet {
    pub name: Option<String>,
    #[serde(deserialize_with = "range")]
    pub range: Ipv4Net,
}

impl Subnet {
    /// The fixed address of the subnet's `index`th VM.
    pub fn address(&self, index: u32) -> Ipv4Addr {
        u32::from(self.range.network()).saturating_add(RESERVED_AT_START).saturating_add(index).into()
    }

    pub fn capacity(&self) -> u64 {
        (1u64 << (32 - self.range.prefix_len())).saturating_sub(u64::from(RESERVED_AT_START) + 1)
    }
}

fn range<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Ipv4Net, D::Error> {
    parse_range(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

pub(super) fn parse_range(text: &str) -> Result<Ipv4Net, String> {
    let text = text.trim();
    match text.parse().or_else(|_| text.parse::<Ipv4Addr>().map(Ipv4Net::from)) {
        Ok(range) if range == range.trunc() => Ok(range),
        Ok(range) => Err(format!("{text:?} is not the start of its range; write \"{}\"", range.trunc())),
        Err(_) => Err(format!("{text:?} is not an IPv4 address or range; write it like \"10.0.1.0/24\"")),
    }
}

/// The same addresses, each once. Azure refuses a rule whose ranges overlap, and exportfs a repeated one.
pub fn without_overlaps(ranges: &[Ipv4Net]) -> Vec<Ipv4Net> {
    let mut ranges = ranges.to_vec();
    // A range then comes just before those that it holds.
    ranges.sort_by_key(|range| (range.network(), range.prefix_len()));
    ranges.dedup_by(|later, earlier| earlier.contains(&*later));
    ranges
}

/// Where connections may come from.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Origin {
    Anywhere,
    Range(Ipv4Net),
}

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Origin, String> {
        if text == "*" { Ok(Origin::Anywhere) } else { parse_range(&text).map(Origin::Range) }
    }
}

impl From<Ipv4Net> for Origin {
    fn from(range: Ipv4Net) -> Origin {
        Origin::Range(range)
    }
}

/// Opens ports of a server to the outside.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InboundRule {
    #[serde(deserialize_with = "ports")]
    pub ports: RangeInclusive<u16>,
    #[serde(default)]
    pub protocol: Protocol,
    pub from: Vec<Origin>,
}

/// Holds Azure's spelling.
#[derive(Clone, Copy, Debug)]
pub struct Protocol(pub &'static str);

impl Default for Protocol {
    fn default() -> Protocol {
        Protocol("Tcp")
    }
}

impl<'de> Deserialize<'de> for Protocol {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Protocol, D::Error> {
        let choices = [("tcp", "Tcp"), ("udp", "Udp"), ("*", "*")];
        keyword(&String::deserialize(deserializer)?, &choices).map(Protocol).map_err(de::Error::custom)
    }
}

fn ports<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RangeInclusive<u16>, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    let (first, last) = text.split_once('-').unwrap_or((&text, &text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(de::Error::custom(format!("{text:?} is not a port or a range; write 443 or \"5000-5010\""))),
    }
}

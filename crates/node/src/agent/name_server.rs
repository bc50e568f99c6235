//! A name server on a loopback address, which knows the names of Slurm's nodes.
//!
//! It forwards nothing. To any other name it says at once that it has failed, and the program asks its
//! next server, as it also does while this one is not running.

use std::net::{SocketAddr, UdpSocket};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use super::controller::Controller;
use super::handover::Settings;
use super::peers::{Peer, Peers};
use super::resolver::{self, NAME_SERVER};

/// DHCP clients and systemd-resolved rewrite resolv.conf when the network changes.
const RECHECK: Duration = Duration::from_millis(200);
const MOST_WAITING: usize = 4096;

struct Query {
    bytes: Vec<u8>,
    from: SocketAddr,
    at: Instant,
}

pub(super) fn start(settings: &'static Settings) -> Result<()> {
    let socket =
        UdpSocket::bind((NAME_SERVER, 53)).with_context(|| format!("cannot listen on {NAME_SERVER}:53"))?;
    socket.set_read_timeout(Some(RECHECK))?;
    resolver::use_dns()?;
    let domains = resolver::put_us_first()?;
    let (mut peers, replies) = (Peers::new(Controller::new(settings)?), socket.try_clone()?);
    // Waiting for slurmctld has a thread of its own, so that it delays no other name.
    let (sender, waiting) = mpsc::sync_channel::<(String, Query)>(MOST_WAITING);
    thread::spawn(move || {
        waiting.iter().for_each(|(name, query)| query.answer(&replies, peers.find(&name, query.at)))
    });
    thread::spawn(move || listen(settings, &socket, domains, &sender));
    Ok(())
}

fn listen(
    settings: &Settings,
    socket: &UdpSocket,
    mut domains: Vec<String>,
    slurm: &SyncSender<(String, Query)>,
) {
    // sinfo looks these up itself.
    let is_controller = |name: &String| {
        let mut hosts = settings.controllers.iter().flat_map(|host| [&host.name, &host.address]);
        hosts.any(|host| host.split('.').next() == Some(name))
    };
    let (mut buffer, mut checked) = ([0; 1500], Instant::now());
    loop {
        if checked.elapsed() >= RECHECK {
            (domains, checked) = (resolver::put_us_first().unwrap_or(domains), Instant::now());
        }
        let Ok((length, from)) = socket.recv_from(&mut buffer) else { continue };
        let query = Query { bytes: buffer[..length].to_vec(), from, at: Instant::now() };
        match query.name().and_then(|name| short_name(&name, &domains)).filter(|name| !is_controller(name)) {
            // If the queue is full, the program asks again.
            Some(name) => drop(slurm.try_send((name, query))),
            None => query.answer(socket, Peer::Stranger),
        }
    }
}

/// The node that a name could mean. Programs try the search domains first, and there Azure's DNS may
/// still know a former VM by the node's name.
fn short_name(name: &str, domains: &[String]) -> Option<String> {
    let (short, domain) = name.split_once('.').unwrap_or((name, ""));
    let is_plain = short.starts_with(|c: char| c.is_ascii_alphanumeric())
        && short.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let is_local = domain.is_empty() || domains.iter().any(|known| known.eq_ignore_ascii_case(domain));
    (is_plain && is_local).then(|| short.to_owned())
}

impl Query {
    fn name(&self) -> Option<String> {
        Some(Packet::parse(&self.bytes).ok()?.questions.first()?.qname.to_string())
    }

    fn answer(&self, socket: &UdpSocket, peer: Peer) {
        if let Some(reply) = self.reply(peer) {
            let _ = socket.send_to(&reply, self.from);
        }
    }

    fn reply(&self, peer: Peer) -> Option<Vec<u8>> {
        let asked = Packet::parse(&self.bytes).ok().filter(|asked| !asked.has_flags(PacketFlag::RESPONSE))?;
        let question = asked.questions.first()?;
        let mut reply = Packet::new_reply(asked.id());
        reply.questions.push(question.clone());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        match peer {
            Peer::At(address) if question.qtype == QTYPE::TYPE(TYPE::A) => {
                reply.answers.push(ResourceRecord::new(
                    question.qname.clone(),
                    CLASS::IN,
                    0,
                    RData::A(address.into()),
                ));
            }
            Peer::At(_) => {}
            Peer::Gone => *reply.rcode_mut() = RCODE::NameError,
            Peer::Stranger => *reply.rcode_mut() = RCODE::ServerFailure,
        }
        reply.build_bytes_vec().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurm_is_asked_only_about_plain_names_of_our_own_domains() {
        let short = |name| short_name(name, &["vnet.example".into()]);
        assert_eq!([short("a-1"), short("a-1.VNET.example")], [Some("a-1".into()), Some("a-1".into())]);
        for name in ["", "pypi.example", "a-1.b.vnet.example", "-V", "a-[0-9]", "_ldap.vnet.example"] {
            assert_eq!(short(name), None, "{name}");
        }
    }
}

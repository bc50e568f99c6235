//! The socket on which the reconciler announces this VM's name.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, UdpSocket};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use azbatch_core::model::announcement;

/// Anyone on the network can send a datagram, and each name costs slurmctld a query.
const MOST_NAMES: usize = 4;
const MOST_DATAGRAMS: usize = 1024;

pub(super) struct Listener(UdpSocket);

impl Listener {
    pub fn bind(port: u16) -> Result<Listener> {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, port));
        socket.map(Listener).with_context(|| format!("cannot listen on UDP port {port}"))
    }

    /// The names announced since the last call, waiting at most `patience` for the first datagram.
    pub fn names(&self, patience: Duration) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        let mut datagram = [0; 512];
        self.0.set_read_timeout(Some(patience))?;
        self.0.set_nonblocking(false)?;
        for _ in 0..MOST_DATAGRAMS {
            let Ok(length) = self.0.recv(&mut datagram) else { return Ok(names) };
            if names.len() < MOST_NAMES {
                names.extend(announcement::decode(&datagram[..length]).map(str::to_owned));
            }
            self.0.set_nonblocking(true)?;
        }
        // A flood must not take a core from the jobs.
        thread::sleep(patience);
        Ok(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_junk_are_dropped_and_a_burst_is_cut_short() {
        let listener = Listener(UdpSocket::bind("127.0.0.1:0").unwrap());
        let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
        sender.connect(listener.0.local_addr().unwrap()).unwrap();
        sender.send(b"junk").unwrap();
        for index in [0, 0, 1, 2, 3, 4, 5] {
            sender.send(announcement::encode(&format!("a-{index}")).as_bytes()).unwrap();
        }
        let names = listener.names(Duration::from_secs(60)).unwrap();
        assert_eq!(Vec::from_iter(names), ["a-0", "a-1", "a-2", "a-3"]);
    }
}

//! The subnet that VMs take their addresses from.

use std::collections::VecDeque;
use std::net::Ipv4Addr;

/// A run of `size` addresses.
#[derive(Clone, Copy, Debug)]
pub struct Subnet {
    pub first: Ipv4Addr,
    pub size: u32,
}

impl Subnet {
    /// The default, so that whatever is sent to a hollow VM stays on this machine.
    pub const LOOPBACK: Self = Self { first: Ipv4Addr::new(127, 64, 0, 4), size: 1 << 20 };
}

#[derive(Debug)]
pub(super) struct Addresses {
    subnet: Subnet,
    handed_out: u32,
    returned: VecDeque<Ipv4Addr>,
}

impl Addresses {
    pub fn new(subnet: Subnet) -> Self {
        Self { subnet, handed_out: 0, returned: VecDeque::new() }
    }

    pub fn free(&self) -> u32 {
        self.subnet.size - self.handed_out + self.returned.len() as u32
    }

    pub fn take(&mut self, reuse_at_once: bool) -> Option<Ipv4Addr> {
        if reuse_at_once && !self.returned.is_empty() {
            return self.returned.pop_back();
        }
        if self.handed_out == self.subnet.size {
            return self.returned.pop_front();
        }
        let address = Ipv4Addr::from(u32::from(self.subnet.first) + self.handed_out);
        self.handed_out += 1;
        Some(address)
    }

    pub fn give_back(&mut self, address: Ipv4Addr) {
        self.returned.push_back(address);
    }
}

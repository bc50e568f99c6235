//! Booted Debian machines, with their own kernel, systemd, cgroups, NFS and sshd.
//!
//! QEMU emulates each [`Guest`] in software, inside a host of the [`testbed`]. So guests have no route
//! out, and end with the test process. A [`Lab`] is that host and its network, and a [`Fleet`] boots a
//! guest for each VM of the simulator.
//!
//! Helpers panic on failure, since their callers are tests. All of it needs root.

mod fleet;
mod guest;
mod lab;
mod qemu;
mod steps;
mod wait;

pub use fleet::Fleet;
pub use guest::Guest;
pub use lab::{AZURE, Lab};
pub use qemu::{Image, Machine};
pub use steps::Steps;
pub use wait::{wait_for, wait_until};

//! Real Slurm clusters in private namespaces.
//!
//! Every [`Host`] has its own network, mount, host name and process namespaces and a throw-away root,
//! so it uses Slurm's default ports and paths and never touches the machine that runs the tests. It
//! ends when it is dropped, or when the test process dies. A [`Network`] joins hosts, and a [`Cluster`]
//! is a network with a controller on it.
//!
//! Helpers panic on failure, since their callers are tests. All of it needs root.

mod azure;
mod cluster;
mod daemons;
mod host;
mod image;
mod network;
mod slurm_conf;
mod view;
mod wait;

pub use azure::{Hardware, METADATA};
pub use cluster::builder::Builder;
pub use cluster::{Cluster, STATE_DIR};
pub use daemons::MUNGE_KEY;
pub use host::{Host, stdout_of};
pub use image::{Binaries, Slurm};
pub use network::Network;
pub use view::Record;
pub use wait::{PATIENCE, wait_for, wait_until};

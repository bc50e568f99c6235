//! Turns a Batch VM into a Slurm node.
//!
//! On the controller, [`attach`] gives a pool the start task that [`start_task`] builds. On the VM that
//! task calls [`start`], which prepares the machine and hands over to a systemd service, [`serve`].

pub mod attach;
mod release;
pub mod start_task;
mod this_vm;

mod controller;
mod gpus;
mod handover;
mod health;
mod listener;
mod logins;
mod name_server;
mod naming;
mod notices;
mod options;
mod peers;
mod resolver;
mod service;
mod slurmd;
mod start;
mod warm_start;

pub use logins::admit;
pub use options::Options;
pub use service::serve;
pub use start::start;

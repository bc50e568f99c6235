//! The life of a node: `state` gives it one named state, and `follow` says what that state leads to.

mod completing;
pub mod dynamic;
pub mod follow;
mod memory;
mod named_vms;
mod reason_text;
pub mod report;
pub mod state;

//! Azure Batch's data plane.

pub(crate) mod admin;
pub(crate) mod client;
pub(crate) mod probe;
mod wire;

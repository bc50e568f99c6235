//! Azure Resource Manager.

pub(crate) mod catalog;
pub(crate) mod client;
pub(crate) mod deployments;
mod resources;

//! What runs on a VM: the node agent, and the steps that set up a Linux host, which servers use too.

pub mod agent;
pub mod host;

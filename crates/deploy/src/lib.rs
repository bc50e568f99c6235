//! Makes a whole cluster: its `resources` in Azure, and then its `servers` over SSH.

pub mod resources;
pub mod servers;

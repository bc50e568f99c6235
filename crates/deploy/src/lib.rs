//! Makes a whole cluster from the config's `[deploy]` table: first its [`resources`] in Azure, and then, over
//! SSH, its [`servers`], which are the file server, the controllers and the login nodes.

pub mod resources;
pub mod servers;

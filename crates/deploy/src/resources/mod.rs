//! Makes, inspects and removes the Azure resources of a whole cluster.
//!
//! Nothing is stored here between runs. [`template`] says what should exist, [`inventory`] asks Azure what
//! does, and the pure [`changes`] and [`teardown`] work out the difference. Resource Manager does the rest,
//! and [`crate::servers`] sets up the machines.

mod addresses;
mod blueprint;
mod changes;
mod conflicts;
mod create;
mod destroy;
mod inventory;
pub mod pools;
mod power;
mod quota;
mod resource;
mod route;
mod status;
mod teardown;
mod template;

pub use self::addresses::existing_machines;
pub use self::blueprint::Blueprint;
pub use self::create::{create, create_and_set_up, plan};
pub use self::destroy::Destruction;
pub use self::power::{start, stop};
pub use self::resource::{Part, Scope};
pub use self::status::{Status, missing_pools, status};
pub use self::teardown::Wishes;
pub use self::template::Template;

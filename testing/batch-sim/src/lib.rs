//! A simulator of Azure Batch, and of the Azure services around it that a cluster needs.
//!
//! It has two layers:
//!
//! - [`World`] is the model: accounts, pools and VMs. It does no I/O, reads no clock and draws all
//!   its chances from one seed, so a run can be repeated exactly.
//! - [`Server`] puts a world behind HTTP(S) on the real clock. Its VMs are hollow unless it is given
//!   [`Machines`] that run them.
//!
//! It follows Microsoft's API contract, documentation and recorded replies, and shares no type with
//! the client that it tests. Where the real behaviour is unknown, [`Switches`] offers each candidate.

mod arm;
mod batch;
mod identity;
mod metadata;
mod odata;
mod prices;
mod server;
mod services;
mod vault;
mod world;

pub use arm::store::Resources;
pub use server::Server;
pub use server::http::{Request, Response};
pub use server::machines::{Machines, TaskStatus};
pub use server::shared::LoggedRequest;
pub use services::{Audiences, Services};
pub use world::World;
pub use world::account::{Account, Quota};
pub use world::addresses::Subnet;
pub use world::api_error::ApiError;
pub use world::api_fault::{ApiFault, Failure, Operation};
pub use world::boot_fault::BootFault;
pub use world::keys::{AccountKey, PoolKey, VmKey};
pub use world::pool::{AllocationState, NameValue, Pool, PoolSpec, ResizeError, StartTask};
pub use world::priority::{PerPriority, Priority};
pub use world::requests::{PoolPatch, Resize};
pub use world::sizes::VmSize;
pub use world::switches::{BusyCode, Switches, TargetAfterRemoval, Timing, UnknownNode};
pub use world::vm::{Boot, BootKind, Departure, TaskRun, Vm, VmState};

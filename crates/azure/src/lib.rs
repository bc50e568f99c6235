//! Azure's services over plain, blocking HTTP.
//!
//! `http` makes one exchange, `service` adds credentials (`auth`), retries (`backoff`) and paging, and
//! each remaining module speaks to one service.

pub mod api_versions;
mod arm;
mod auth;
mod backoff;
mod batch;
mod clouds;
mod error;
pub mod hardware;
mod http;
pub mod list_price;
mod metadata;
mod prices;
mod service;
mod size_list;
#[cfg(test)]
mod tests;
mod url;
mod vault;

pub use arm::catalog::BatchAccount;
pub use arm::client::Arm;
pub use batch::admin::{Image, PoolDetails, SupportedImage};
pub use batch::client::Batch;
pub use batch::probe::Probe;
pub use clouds::DEFAULT_METADATA_URL;
pub use error::Error;
pub use metadata::InstanceMetadata;
pub use prices::Prices;
pub use vault::Vault;

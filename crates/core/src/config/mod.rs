//! The config file, `azbatch.toml`. `file` has its keys as they are written, `resolve` checks them and fills
//! in the defaults, and the result is a [`Config`]. Whatever is wrong becomes a [`Mistake`] with its line.

mod account_budgets;
mod agent;
mod departed;
pub mod deploy;
mod file;
mod mistake;
mod node_set;
mod partitions;
mod pool_tables;
mod resolve;
mod resolved;
pub mod site;
mod source_tables;
#[cfg(test)]
mod tests;
pub mod values;
mod writer;

use std::path::Path;

use crate::model::BadInput;
pub use account_budgets::AccountBudget;
pub use agent::{AgentConfig, Delivery};
pub use mistake::{Mistake, lookalike, suggest};
pub use node_set::{Budget, NodeSet, NodeSetId, Source, SourceId};
pub use partitions::{LONGEST_TIMEOUT, implied_partitions};
pub use pool_tables::{MOST_NODES, check_fallbacks};
pub use resolve::DEFAULT_STATE_DIR;
pub use resolved::{Config, Partition, PowerTimes, SlurmSettings};
pub use writer::Writer;

impl Config {
    /// Reads `text` as the file at `path`, without touching the file system.
    pub fn parse(text: &str, path: &Path) -> Result<Config, BadInput> {
        let file =
            toml::from_str(text).map_err(|error| BadInput(mistake::describe_toml(&error, path, text)))?;
        resolve::resolve(file, path, text).map_err(|mistake| BadInput(mistake.describe(path, text)))
    }
}

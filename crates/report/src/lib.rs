//! What administrators ask: what is running, why a job waits, and what it costs.
//!
//! Each report is a value that serializes as its `--json` form and can render itself for people.

pub mod chores;
pub mod cost;
mod display;
pub mod forecast;
pub mod jobs;
pub mod metrics;
pub mod narrate;
pub mod out_of_service;
#[cfg(test)]
mod script;
pub mod status;
mod status_text;
pub mod table;
pub mod timeline;
pub mod vms;
pub mod why;

pub use display::{Stamp, money};

/// A config for this module's tests: `a` is spot and `b` dedicated. `more` continues `[pools.b]`.
#[cfg(test)]
pub fn test_config(state_dir: &std::path::Path, more: &str) -> azbatch_core::config::Config {
    let text = format!(
        "cluster = 'demo'\nstate_dir = {state_dir:?}\n[slurm]\ncontrollers = ['head']\n\
         [batch.main]\nendpoint = 'http://127.0.0.1:9'\naccount_name = 'main'\n\
         [partitions.p]\npools = ['a', 'b']\n\
         [pools.a]\nmax_nodes = 4\npriority = 'spot'\nprice = 2.0\n[pools.b]\nmax_nodes = 4\n{more}"
    );
    azbatch_core::config::Config::parse(&text, "/etc/slurm/azbatch.toml".as_ref()).unwrap()
}

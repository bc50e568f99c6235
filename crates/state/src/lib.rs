//! What is kept in `state_dir`: the ledger, the history and the prices, and the spending that follows from them.

pub mod account_tree;
pub mod amount;
pub mod boot_logs;
pub mod checkpoint;
pub mod claims;
pub mod corrections;
mod fingerprint;
pub mod fleet;
pub mod history;
pub mod ledger;
pub mod meter;
pub mod orders;
pub mod prices;
pub mod product;
pub mod rate;
pub mod reading;
pub mod runs;
pub mod split;
pub mod spread;
pub mod starts;
mod stored;
pub mod tally;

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

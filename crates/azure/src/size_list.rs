//! Azure's list of VM sizes for an account's region, cached in `state_dir`.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::arm::client::Arm;
use crate::error::Error;
use azbatch_core::config::Mistake;
use azbatch_core::model::{Account, Clock, Time};
use azbatch_core::shapes::VmSize;
use azbatch_sys::clock::SystemClock;
use azbatch_sys::fs::StateDir;

const FORMAT: u32 = 1;
const FRESH_FOR: Duration = Duration::from_secs(30 * 86_400);

/// Where the facts about a VM size may come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Lookup {
    AskAzure,
    /// Only the config, the cached size list and the built-in table.
    Offline,
}

#[derive(Serialize, Deserialize)]
struct Cache {
    format: u32,
    resource_id: String,
    fetched: Time,
    sizes: Vec<VmSize>,
}

/// Azure's sizes, or none if the account has no `resource_id`. Azure is asked again once the cache is a month
/// old or lacks one of `wanted`. A failure is only a warning: the built-in table may still serve.
pub fn size_list(
    state_dir: &Path,
    account: &Account,
    wanted: &[String],
    lookup: Lookup,
    warnings: &mut Vec<Mistake>,
) -> Vec<VmSize> {
    let Some(resource_id) = account.resource_id.as_deref().filter(|_| !wanted.is_empty()) else {
        return Vec::new();
    };
    let file = format!("sizes-{}.json", account.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
    let cached = StateDir::open(state_dir).and_then(|dir| dir.read(&file)).ok().flatten();
    let cached = cached.and_then(|bytes| parse(&bytes)).filter(|cache| cache.resource_id == resource_id);
    let now = SystemClock.now();
    let is_sufficient = |cache: &Cache| {
        let lists = |name: &String| cache.sizes.iter().any(|size| size.name.eq_ignore_ascii_case(name));
        now.since(cache.fetched) < FRESH_FOR && wanted.iter().all(lists)
    };
    if lookup == Lookup::AskAzure && !cached.as_ref().is_some_and(is_sufficient) {
        match fetch(account, resource_id) {
            Ok(sizes) => {
                let cache =
                    Cache { format: FORMAT, resource_id: resource_id.to_owned(), fetched: now, sizes };
                // The cache only saves time, so a user who may not write it loses nothing else.
                let _ = save(state_dir, &file, &cache);
                return cache.sizes;
            }
            Err(error) => {
                let instead = if cached.is_some() { "an earlier copy" } else { "the built-in table" };
                let fix = match error.downcast_ref().and_then(Error::status) {
                    Some(403) => "to have it read, give the credential the role Reader on the subscription",
                    _ => "see that `resource_id` is right and that Resource Manager can be reached",
                };
                let message =
                    format!("cannot read Azure's list of sizes, so {instead} is used: {error:#}; {fix}");
                warnings.push(Mistake::at(&["batch", &account.name, "resource_id"], message));
            }
        }
    }
    cached.map(|cache| cache.sizes).unwrap_or_default()
}

fn parse(bytes: &[u8]) -> Option<Cache> {
    serde_json::from_slice(bytes).ok().filter(|cache: &Cache| cache.format == FORMAT)
}

fn save(state_dir: &Path, file: &str, cache: &Cache) -> Result<()> {
    StateDir::open(state_dir)?.write(file, serde_json::to_vec(cache)?, 0o644)
}

fn fetch(account: &Account, resource_id: &str) -> Result<Vec<VmSize>> {
    let arm = Arm::new(account)?;
    let skus = arm.vm_sizes(resource_id, &arm.batch_account(resource_id)?.location)?;
    Ok(skus.iter().filter_map(|sku| sku.to_size()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"format":1,"resource_id":"/r","fetched":0,"sizes":[{"name":"Standard_X4","vcpus":4,
        "threads_per_core":2,"memory_mib":8192,"gpus":0,"rdma":false,"family":"x","quota_cores":4}]}"#;

    #[test]
    fn a_cache_of_format_1_is_read_and_any_other_is_ignored() {
        assert_eq!(parse(FORMAT_1.as_bytes()).unwrap().sizes[0].memory_mib, 8192);
        assert!(parse(FORMAT_1.replace("\"format\":1", "\"format\":2").as_bytes()).is_none());
        assert!(parse(&FORMAT_1.as_bytes()[..50]).is_none());
    }
}

//! Resolves the sources of a `[pools.*]` table. A table without `sources` is its own one source.

use std::collections::BTreeMap;
use std::time::Duration;

use super::file::{PoolTable, SourceTable};
use super::mistake::{Mistake, suggest};
use super::node_set::{NodeSet, NodeSetId, Source, SourceId};
use super::values::{Text, Time, made_of};
use crate::model::{Account, PoolKey};

const MOST_IN_A_TABLE: usize = 20;
/// Several checks compare each source with every other.
const MOST_IN_ALL: usize = 2000;

pub(super) fn resolve(
    owner: NodeSetId,
    name: &str,
    table: &PoolTable,
    accounts: &BTreeMap<String, Account>,
    warnings: &mut Vec<Mistake>,
) -> Result<Vec<Source>, Mistake> {
    let at = |key, message: String| Mistake::at(&["pools", name, key], message);
    let Some(entries) = &table.sources else {
        return Ok(vec![source(owner, name, table, None, accounts)?]);
    };
    if !(1..=MOST_IN_A_TABLE).contains(&entries.len()) {
        return Err(at(
            "sources",
            format!("list 1 to {MOST_IN_A_TABLE} sources, as in [{{ pool_id = \"a\" }}]"),
        ));
    }
    let mut sources = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let source = source(owner, name, table, Some((index, entry)), accounts)?;
        let differs = source.priority != table.priority.as_ref().map(|it| it.0).unwrap_or_default()
            || (entry.vm_size.is_some() && source.vm_size.as_ref() != table.vm_size.as_ref().map(|it| &it.0));
        if differs && entry.price.is_none() && table.price.is_some() {
            let message = "it has another size or priority than its table, but takes the table's `price`; give it its own";
            warnings.push(source.mistake("pool_id", message));
        }
        sources.push(source);
    }
    let room: u64 = sources.iter().map(|source| u64::from(source.max_vms)).sum();
    if room < u64::from(table.max_nodes) {
        return Err(at(
            "max_nodes",
            format!("the sources' `max_vms` add up to only {room}; lower it, or raise one"),
        ));
    }
    let names = Vec::from_iter(sources.iter().map(|source| name_among(source, &sources)));
    Ok(sources.into_iter().zip(names).map(|(source, name)| Source { name, ..source }).collect())
}

fn source(
    owner: NodeSetId,
    name: &str,
    table: &PoolTable,
    listed: Option<(usize, &SourceTable)>,
    accounts: &BTreeMap<String, Account>,
) -> Result<Source, Mistake> {
    let empty = SourceTable::default();
    let entry = listed.map_or(&empty, |(_, entry)| entry);
    let at = |key, is_in_entry: bool, message: String| match listed.filter(|_| is_in_entry) {
        Some((index, _)) => Mistake::at(&["pools", name, "sources", &index.to_string(), key], message),
        None => Mistake::at(&["pools", name, key], message),
    };
    let account = account(entry.batch.as_ref().or(table.batch.as_ref()), accounts)
        .map_err(|why| at("batch", entry.batch.is_some(), why))?;
    let pool_id = pool_id(entry.pool_id.as_ref().or(table.pool_id.as_ref()).map_or(name, |id| &id.0))
        .map_err(|why| at("pool_id", entry.pool_id.is_some(), why))?;
    let time = |key, time: &Option<Time>, default_minutes: u64| match time {
        Some(Time(Duration::ZERO)) => {
            Err(at(key, false, "it cannot be zero; give a time such as \"5m\"".to_owned()))
        }
        Some(Time(time)) => Ok(*time),
        None => Ok(Duration::from_secs(default_minutes * 60)),
    };
    Ok(Source {
        id: SourceId(0),
        owner,
        name: name.to_owned(),
        table: name.to_owned(),
        entry: listed.map(|(index, entry)| (index, entry.vm_size.is_some())),
        key: PoolKey::new(account, &pool_id),
        account: account.clone(),
        pool_id,
        priority: entry.priority.as_ref().or(table.priority.as_ref()).map(|it| it.0).unwrap_or_default(),
        vm_size: entry.vm_size.as_ref().or(table.vm_size.as_ref()).map(|size| size.0.clone()),
        image: table.image.clone(),
        node_agent: table.node_agent.as_ref().map(|agent| agent.0.clone()),
        price: entry.price.as_ref().or(table.price.as_ref()).map(|price| price.0),
        max_vms: entry.max_vms.map_or(table.max_nodes, |most| most.min(table.max_nodes)),
        cooldown: time("cooldown", &table.cooldown, 10)?,
        allocation_timeout: time("allocation_timeout", &table.allocation_timeout, 5)?,
        boot_timeout: time("boot_timeout", &table.boot_timeout, 10)?,
    })
}

/// `table/pool_id`, and then the account and the priority if only those tell it from another of the table's.
fn name_among(source: &Source, all: &[Source]) -> String {
    let namesakes = || all.iter().filter(|other| other.pool_id.eq_ignore_ascii_case(&source.pool_id));
    let mut name = format!("{}/{}", source.table, source.pool_id.to_ascii_lowercase());
    if namesakes().any(|other| other.key != source.key) {
        name += &format!("/{}", source.account.name);
    }
    if namesakes().any(|other| other.key == source.key && other.priority != source.priority) {
        name += &format!("/{}", source.priority);
    }
    name
}

fn account<'a>(name: Option<&Text>, accounts: &'a BTreeMap<String, Account>) -> Result<&'a Account, String> {
    let names = || accounts.keys().map(String::as_str).collect::<Vec<_>>();
    match (name, accounts.values().next()) {
        (_, None) => {
            Err("there is no Batch account; add a [batch.main] table with its `endpoint`".to_owned())
        }
        (Some(Text(name)), _) => accounts
            .get(name)
            .ok_or_else(|| format!("no account is named {name:?}; {}", suggest(name, &names()))),
        (None, Some(only)) if accounts.len() == 1 => Ok(only),
        (None, _) => Err(format!("there are several accounts; set it to one of `{}`", names().join("`, `"))),
    }
}

fn pool_id(id: &str) -> Result<String, String> {
    made_of(id, "-_").ok().filter(|id| id.len() <= 64).ok_or_else(|| {
        format!("{id:?} is not a Batch pool id; set `pool_id` to at most 64 letters, digits, `-` and `_`")
    })
}

/// Gives each source its position among all.
pub(super) fn number(sets: &mut [NodeSet]) -> Result<(), Mistake> {
    for (index, source) in sets.iter_mut().flat_map(|set| &mut set.sources).enumerate() {
        if index == MOST_IN_ALL {
            return Err(
                source.mistake("pool_id", format!("there are over {MOST_IN_ALL} sources; remove some"))
            );
        }
        source.id = SourceId(index);
    }
    Ok(())
}

pub(super) fn check_shared_batch_pools(sets: &[NodeSet]) -> Result<(), Mistake> {
    let mut by_key: BTreeMap<&PoolKey, Vec<&Source>> = BTreeMap::new();
    for source in sets.iter().flat_map(|set| &set.sources) {
        if source.entry.is_some() && sets.iter().any(|set| set.name == source.name) {
            let message = format!("this source is called {}, as a pool is; rename that table", source.name);
            return Err(source.mistake("pool_id", message));
        }
        let earlier = by_key.entry(&source.key).or_default();
        for other in earlier.iter() {
            let sizes = source.vm_size.as_ref().zip(other.vm_size.as_ref());
            let images = source.image.as_ref().zip(other.image.as_ref());
            let (key, fix) = if other.priority == source.priority && other.owner == source.owner {
                ("pool_id", "with the same priority; give each source a `pool_id` or a `priority` of its own")
            } else if other.priority == source.priority {
                ("pool_id", "with the same priority; make one dedicated and one spot, or merge the tables")
            } else if sizes.is_some_and(|(ours, theirs)| !ours.eq_ignore_ascii_case(theirs)) {
                ("vm_size", "with another size; a Batch pool has one, so correct either")
            } else if images.is_some_and(|(ours, theirs)| ours != theirs) {
                ("image", "with another image; a Batch pool has one, so correct either")
            } else {
                continue;
            };
            let message = format!("pool {} also uses the Batch pool {}, {fix}", other.name, source.pool_id);
            return Err(source.mistake(key, message));
        }
        earlier.push(source);
    }
    Ok(())
}

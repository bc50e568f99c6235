//! Resolves each `[pools.*]` table into a node set and its sources.

use std::collections::{BTreeMap, HashMap};

use super::file::PoolTable;
use super::mistake::Mistake;
use super::mistake::suggest;
use super::node_set::{Budget, NodeSet, NodeSetId};
use super::source_tables;
use super::values::Text;
use crate::model::Account;
use crate::shapes::{Overrides, Shape, VmSize};

/// The most nodes that a Slurm cluster can hold.
pub const MOST_NODES: u32 = 65_536;

const LONGEST_HOST_NAME: usize = 63;

pub(super) fn resolve(
    tables: Vec<(String, PoolTable)>,
    accounts: &BTreeMap<String, Account>,
    warnings: &mut Vec<Mistake>,
) -> Result<Vec<NodeSet>, Mistake> {
    let names: Vec<String> = tables.iter().map(|(name, _)| name.clone()).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let mut sets = (tables.into_iter().enumerate())
        .map(|(index, (name, table))| node_set(NodeSetId(index), name, table, &names, accounts, warnings))
        .collect::<Result<Vec<_>, _>>()?;
    check_total(&sets)?;
    check_names_are_apart(&sets)?;
    source_tables::number(&mut sets)?;
    source_tables::check_shared_batch_pools(&sets)?;
    let built_in_shape = |id: NodeSetId| {
        let shapes = sets[id.0].sources.iter().map(|source| {
            let size = source.vm_size.as_deref();
            Shape::new(size.unwrap_or_default(), size.and_then(VmSize::built_in), &sets[id.0].shape).ok()
        });
        shapes.reduce(|one, other| one?.shared_with(&other?))?
    };
    check_fallbacks(&sets, built_in_shape)?;
    Ok(sets)
}

fn node_set(
    id: NodeSetId,
    name: String,
    table: PoolTable,
    names: &[&str],
    accounts: &BTreeMap<String, Account>,
    warnings: &mut Vec<Mistake>,
) -> Result<NodeSet, Mistake> {
    let at = |key: &str, message: String| Mistake::at(&["pools", &name, key], message);
    if name.is_empty() || name.contains(char::is_control) {
        return Err(Mistake::at(&["pools", &name], "a pool needs a printable name; rename the table"));
    }
    check_counts(&table).map_err(|(key, message)| at(key, message))?;
    let sources = source_tables::resolve(id, &name, &table, accounts, warnings)?;

    let wanted_prefix = table.prefix.as_ref().map_or(&name, |prefix| &prefix.0);
    let prefix =
        prefix(wanted_prefix, table.first_index + table.max_nodes).map_err(|why| at("prefix", why))?;
    if prefix != *wanted_prefix {
        let message =
            format!("a host name cannot hold all of {wanted_prefix:?}, so nodes are named {prefix}-N");
        warnings.push(at("prefix", message));
    }

    let fallback = table
        .fallback
        .as_ref()
        .map(|listed| indices(listed, names))
        .transpose()
        .map_err(|message| at("fallback", message))?;
    if fallback.iter().flatten().any(|&lender| names[lender.0] == name) {
        return Err(at("fallback", "a pool cannot fall back on itself; remove it from the list".to_owned()));
    }
    Ok(NodeSet {
        id,
        sources,
        prefix,
        first_index: table.first_index,
        max_nodes: table.max_nodes,
        fallback,
        keep_up: table.keep_up.min(table.max_nodes),
        warm: table.warm.min(table.max_nodes),
        overallocate: (table.overallocate.iter())
            .map(|(nodes, share)| overallocation(nodes, share.0).map_err(|why| at("overallocate", why)))
            .collect::<Result<_, _>>()?,
        budget: Budget {
            per_hour: table.budget.per_hour.map(|cap| cap.0),
            per_month: table.budget.per_month.map(|cap| cap.0),
        },
        weight: table.weight,
        features: table.features.into_iter().map(|feature| feature.0).collect(),
        inter_node: table.inter_node,
        shape: Overrides {
            cpus: table.cpus.map(u32::from),
            threads_per_core: table.threads_per_core.map(u32::from),
            hyperthreads: table.hyperthreads.map(|choice| choice.0).unwrap_or_default(),
            memory_mib: table.memory.map(|memory| memory.0),
            memory_margin: table.memory_margin,
            gpus: table.gpus.map(u32::from),
            gpu_type: table.gpu_type.map(|model| model.0),
            gpu_devices: table.gpu_devices.map(|devices| devices.0),
        },
        name,
    })
}

/// The key that is out of range or contradicts another, and why.
fn check_counts(table: &PoolTable) -> Result<(), (&'static str, String)> {
    // `max_nodes = 0` switches a node set off, which should take no further edits.
    let room = if table.max_nodes == 0 { u32::MAX } else { table.max_nodes };
    let limits = [
        ("max_nodes", table.max_nodes, MOST_NODES, "a Slurm cluster holds"),
        ("first_index", table.first_index, 1_000_000_000, "an index can be"),
        ("cpus", table.cpus.map_or(0, u32::from), 65_533, "Slurm allows"),
        ("weight", table.weight.unwrap_or(0), u32::MAX - 2, "Slurm allows"),
        ("keep_up", table.keep_up, room, "`max_nodes` allows"),
        ("warm", table.warm, room, "`max_nodes` allows"),
    ];
    if let Some((key, _, most, whose)) = limits.iter().find(|(_, value, most, _)| value > most) {
        return Err((key, format!("{whose} at most {most}; lower it")));
    }
    if table.memory.is_some_and(|memory| memory.0 < 128) {
        return Err((
            "memory",
            "under 128 MiB, as a bare number means MiB; add a unit, as in \"64G\"".to_owned(),
        ));
    }
    if table.memory.is_some() && table.memory_margin.is_some() {
        return Err((
            "memory_margin",
            "`memory` is used as it is, with no margin; remove one of them".to_owned(),
        ));
    }
    if table.node_agent.is_some() && table.image.is_none() {
        return Err(("node_agent", "it belongs to an image; add `image`, or remove it".to_owned()));
    }
    if table.inter_node == Some(true) && table.fallback.iter().any(|listed| !listed.is_empty()) {
        return Err((
            "fallback",
            "a pool with `inter_node` never borrows VMs; remove one of them".to_owned(),
        ));
    }
    Ok(())
}

/// `wanted` as a host name can hold it, for indices below `end`.
fn prefix(wanted: &str, end: u32) -> Result<String, String> {
    let prefix: String = wanted.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    if prefix.starts_with('-') {
        Err(format!("a node's name must start with a letter or digit, and {wanted:?} does not; set `prefix`"))
    } else if ["all", "default"].contains(&prefix.to_ascii_lowercase().as_str()) {
        Err(format!("Slurm reserves the name {wanted:?}; set another `prefix`"))
    } else if format!("{prefix}-{}", end.saturating_sub(1)).len() > LONGEST_HOST_NAME {
        Err(format!("node names would be over {LONGEST_HOST_NAME} characters; set a shorter `prefix`"))
    } else {
        Ok(prefix)
    }
}

/// The position of each of `wanted` among the node sets' `names`.
pub(super) fn indices(wanted: &[Text], names: &[&str]) -> Result<Vec<NodeSetId>, String> {
    let mut indices = Vec::new();
    for Text(name) in wanted {
        match names.iter().position(|known| known == name).map(NodeSetId) {
            None => return Err(format!("no pool is named {name:?}; {}", suggest(name, names))),
            Some(index) if indices.contains(&index) => {
                return Err(format!("{name:?} is listed twice; remove one"));
            }
            Some(index) => indices.push(index),
        }
    }
    Ok(indices)
}

fn overallocation(nodes: &str, share: f64) -> Result<(u32, f64), String> {
    match nodes.parse() {
        Ok(nodes @ 1..) if share <= 1.0 => Ok((nodes, share)),
        _ => {
            Err("each entry is a number of nodes and a share of at most 1; write it as { 20 = 0.1 }"
                .to_owned())
        }
    }
}

fn check_total(sets: &[NodeSet]) -> Result<(), Mistake> {
    let mut total = 0;
    for set in sets {
        total += set.max_nodes;
        if total > MOST_NODES {
            let message =
                format!("this makes {total} nodes, and a Slurm cluster holds {MOST_NODES}; lower it");
            return Err(set.mistake("max_nodes", message));
        }
    }
    Ok(())
}

/// Host names ignore case, so `A-1` collides with `a-1`.
fn check_names_are_apart(sets: &[NodeSet]) -> Result<(), Mistake> {
    let mut by_prefix: HashMap<String, Vec<&NodeSet>> = HashMap::new();
    for set in sets {
        let earlier = by_prefix.entry(set.prefix.to_ascii_lowercase()).or_default();
        for other in earlier.iter() {
            let first = set.first_index.max(other.first_index);
            if set.indices().contains(&first) && other.indices().contains(&first) {
                let (prefix, other) = (&set.prefix, &other.name);
                let message = format!(
                    "pool {other} also has the node {prefix}-{first}; set another `prefix` or `first_index`"
                );
                return Err(set.mistake("prefix", message));
            }
        }
        earlier.push(set);
    }
    Ok(())
}

/// Refuses a fallback that lacks the node set's features or, where `shape_of` knows both, its hardware.
pub fn check_fallbacks(
    sets: &[NodeSet],
    shape_of: impl Fn(NodeSetId) -> Option<Shape>,
) -> Result<(), Mistake> {
    for set in sets {
        for lender in set.fallback.iter().flatten().map(|id| &sets[id.0]) {
            let feature = set.features.iter().find(|feature| !lender.features.contains(feature));
            let shortfall = feature
                .map(|feature| format!("no feature {feature}"))
                .or_else(|| shape_of(lender.id)?.shortfall(&shape_of(set.id)?));
            if let Some(shortfall) = shortfall {
                let message = format!(
                    "{} cannot stand in, as it has {shortfall}; list only pools with all that {} has",
                    lender.name, set.name
                );
                return Err(set.mistake("fallback", message));
            }
        }
    }
    Ok(())
}

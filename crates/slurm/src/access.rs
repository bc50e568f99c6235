//! Which accounts may use each partition.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::claims::field;
use crate::client::Client;
use azbatch_core::model::Access;

pub(super) fn read(client: &Client) -> Result<BTreeMap<String, Access>> {
    let listing = client.scontrol(&["--all", "--oneliner", "show", "partitions"])?;
    let access = |line: &str| {
        let list = |key| Vec::from_iter(field(line, key).split_terminator(',').map(str::to_owned));
        match field(line, "AllowAccounts=") {
            "" | "ALL" => Access::AllBut(list("DenyAccounts=")),
            _ => Access::Only(list("AllowAccounts=")),
        }
    };
    let lines = listing.lines().filter(|line| line.starts_with("PartitionName="));
    Ok(lines.map(|line| (field(line, "PartitionName=").to_owned(), access(line))).collect())
}

pub(super) fn set(client: &Client, partition: &str, access: &Access) -> Result<()> {
    let list = match access {
        Access::Only(names) => format!("AllowAccounts={}", names.join(",")),
        Access::AllBut(names) => format!("DenyAccounts={}", names.join(",")),
    };
    client.scontrol(&["update", &format!("PartitionName={partition}"), &list]).map(drop)
}

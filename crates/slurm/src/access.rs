//! Which accounts may use each partition.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::claims::field;
use crate::client::Client;
use azbatch_core::model::Access;

pub(super) fn read(client: &Client) -> Result<BTreeMap<String, Access>> {
    let listing = client.scontrol(&["--all", "--oneliner", "show", "partitions"])?;
    let access = |line: &str| Access {
        denied: field(line, "DenyAccounts=").split_terminator(',').map(str::to_owned).collect(),
    };
    let lines = listing.lines().filter(|line| line.starts_with("PartitionName="));
    let open = lines.filter(|line| matches!(field(line, "AllowAccounts="), "" | "ALL"));
    Ok(open.map(|line| (field(line, "PartitionName=").to_owned(), access(line))).collect())
}

pub(super) fn set(client: &Client, partition: &str, access: &Access) -> Result<()> {
    let list = format!("DenyAccounts={}", access.denied.join(","));
    client.scontrol(&["update", &format!("PartitionName={partition}"), &list]).map(drop)
}

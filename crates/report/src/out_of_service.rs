//! Which nodes take no jobs, and why.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use azbatch_core::hostlist::compress_sorted;
use azbatch_core::model::{Node, REASON_PREFIX};
use azbatch_core::plan::{is_out_of_use, is_stranded};

/// Nodes that are out of service for one reason.
#[derive(Debug, PartialEq, Serialize)]
pub struct OutOfService {
    pub count: usize,
    /// As a hostlist.
    pub nodes: String,
    pub reason: String,
    /// They look idle, and yet Slurm may never schedule them.
    pub stranded: bool,
    /// The reconciler has taken them out, and will put them back.
    #[serde(skip)]
    pub is_ours: bool,
}

const STRANDED: &str = "Slurm has marked them as not responding, and will not use them after a reconfigure";

pub fn group<'a>(nodes: impl Iterator<Item = (&'a String, &'a Node)>) -> Vec<OutOfService> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (name, node) in nodes {
        if is_stranded(node) {
            by_reason.entry((STRANDED, true, false)).or_default().push(name);
        } else if is_out_of_use(node) {
            let reason = node.reason.as_deref().unwrap_or("no reason is given");
            let reason = reason.trim_start_matches(REASON_PREFIX).trim();
            by_reason.entry((reason, false, node.reason_is_ours())).or_default().push(name);
        }
    }
    let entry = |((reason, stranded, is_ours), names): ((&str, bool, bool), Vec<_>)| OutOfService {
        count: names.len(),
        nodes: compress_sorted(&names),
        reason: reason.to_owned(),
        stranded,
        is_ours,
    };
    by_reason.into_iter().map(entry).collect()
}

impl fmt::Display for OutOfService {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let subject = if self.count == 1 { "node is" } else { "nodes are" };
        write!(f, "{} {subject} out of service ({}): {}", self.count, self.nodes, self.reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use azbatch_core::model::{Activity, Power};

    #[test]
    fn nodes_are_grouped_by_reason_and_a_reason_that_is_left_over_does_not_count() {
        let node = |drained, reason: &str| Node { drained, reason: Some(reason.into()), ..Node::default() };
        let nodes = BTreeMap::from(
            [
                ("a-0", node(true, "azbatch: sold out")),
                ("a-1", node(true, "azbatch: sold out")),
                ("a-2", Node { activity: Activity::Down, ..node(false, "bad disk") }),
                ("a-3", node(false, "left over")),
                ("a-4", Node { power: Power::Off, not_responding: true, ..Node::default() }),
            ]
            .map(|(name, node)| (name.to_owned(), node)),
        );
        assert_eq!(
            Vec::from_iter(group(nodes.iter()).iter().map(ToString::to_string)),
            [
                format!("1 node is out of service (a-4): {STRANDED}"),
                "1 node is out of service (a-2): bad disk".to_owned(),
                "2 nodes are out of service (a-[0-1]): sold out".to_owned(),
            ]
        );
    }
}

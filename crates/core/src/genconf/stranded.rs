//! Finds the pending jobs that fit the cluster now, and would not fit it under new files.

use std::collections::{BTreeMap, HashMap};

use super::declared::{Declared, features};
use super::leaving::{Claim, Needs};
use crate::model::Node;

/// A job whose partitions all leave is not among these, since it keeps them declared.
pub fn stranded<'a>(claims: &'a [Claim], now: &BTreeMap<String, Node>, wanted: &Declared) -> Vec<&'a Claim> {
    let mut before: HashMap<&str, Vec<Node>> = HashMap::new();
    let mut after: HashMap<&str, Vec<Node>> = HashMap::new();
    for (name, line) in &wanted.partitions {
        let nodes = wanted.resolve(line.names("Nodes")).into_iter();
        after.insert(
            name,
            nodes.filter_map(|node| declared(wanted, &node).or(now.get(&node).cloned())).collect(),
        );
    }
    for node in now.values() {
        for partition in node.partitions.split(',') {
            before.entry(partition).or_default().push(node.clone());
            after
                .get_mut(partition)
                .filter(|_| node.dynamic)
                .into_iter()
                .for_each(|it| it.push(node.clone()));
        }
    }
    let mut verdicts = HashMap::new();
    let is_stranded = |claim: &&'a Claim| {
        let fits_in = |partitions: &HashMap<&str, Vec<Node>>| {
            claim
                .partitions
                .iter()
                .filter_map(|name| partitions.get(name.as_str()))
                .any(|it| fits(&claim.needs, it))
        };
        let keeps_a_partition = claim.partitions.iter().any(|name| after.contains_key(name.as_str()));
        *verdicts
            .entry((&claim.needs, &claim.partitions))
            .or_insert_with(|| keeps_a_partition && fits_in(&before) && !fits_in(&after))
    };
    claims.iter().filter(|claim| claim.pending).filter(is_stranded).collect()
}

/// One of our nodes, whose line states all that it has.
fn declared(wanted: &Declared, name: &str) -> Option<Node> {
    let line = wanted.nodes.get(name).filter(|line| line.get("State") == Some("CLOUD"))?;
    Some(Node {
        cpus: line.get("CPUs")?.parse().ok()?,
        memory_mib: line.get("RealMemory")?.parse().ok()?,
        gpus: line.get("Gres").and_then(|gres| gres.rsplit(':').next()?.parse().ok()).unwrap_or(0),
        features: features(line).join(","),
        ..Node::default()
    })
}

fn fits(needs: &Needs, nodes: &[Node]) -> bool {
    // Of a constraint with brackets or counts, one feature will do here.
    let is_simple = !needs.features.contains(['[', '(', '*']);
    let terms = || needs.features.split_terminator(|letter| is_simple && matches!(letter, '&' | ','));
    let suits = |node: &&Node| {
        node.cpus >= needs.cpus_per_node
            && node.memory_mib >= needs.memory_mib_per_node
            && node.gpus >= needs.gpus_per_node
            && terms().all(|term| {
                term.split(|it| "|&,[]()*".contains(it)).any(|it| !it.is_empty() && node.has_feature(it))
            })
    };
    let cpus = Vec::from_iter(nodes.iter().filter(suits).map(|node| u64::from(node.cpus)));
    cpus.len() >= needs.nodes.max(1) && cpus.iter().sum::<u64>() >= needs.cpus
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::genconf::read_lines;

    #[test]
    fn a_job_is_stranded_only_if_no_node_that_stays_or_comes_will_do() {
        let node = |cpus, features: &str| Node {
            cpus,
            memory_mib: 1000 * u64::from(cpus),
            features: features.into(),
            partitions: "p".into(),
            ..Node::default()
        };
        let now = [("a-0".into(), node(4, "x")), ("a-1".into(), node(4, "x")), ("b-0".into(), node(16, "y"))]
            .into();
        let text =
            "NodeName=c-[0-1] State=CLOUD CPUs=8 RealMemory=8000 Feature=x\nPartitionName=p Nodes=c-[0-1]";
        let wanted = Declared::of(&read_lines(text, ""));
        let table = [
            (Needs { nodes: 2, cpus_per_node: 4, features: "x|y".into(), ..Needs::default() }, false),
            (Needs { nodes: 3, ..Needs::default() }, true),
            (Needs { nodes: 4, ..Needs::default() }, false),
            (Needs { cpus: 20, ..Needs::default() }, true),
            (Needs { cpus_per_node: 16, ..Needs::default() }, true),
            (Needs { memory_mib_per_node: 9000, ..Needs::default() }, true),
            (Needs { features: "y".into(), ..Needs::default() }, true),
        ];
        for (needs, expected) in table {
            let claims = [Claim { pending: true, partitions: vec!["p".into()], needs, ..Claim::default() }];
            assert_eq!(stranded(&claims, &now, &wanted).len(), usize::from(expected), "{claims:?}");
        }
    }
}

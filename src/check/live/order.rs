//! Which nodes a live check asks for, and what they may cost.

use std::collections::BTreeMap;
use std::time::Duration;

use super::report::{Cause, Outcome, Stage};
use azbatch_core::config::{Config, Partition, Source};
use azbatch_core::hostlist::compress_sorted;
use azbatch_core::model::{Node, Power, span};
use azbatch_core::plan::is_out_of_use;
use azbatch_report::narrate::counted;
use azbatch_report::{money, out_of_service};

/// How long the job may wait in Slurm's queue, and then for the reconciler to see it.
pub const QUEUE_TIME: Duration = Duration::from_secs(90);
/// The job's time limit.
pub const RUN_TIME: Duration = Duration::from_secs(180);

pub struct Order<'a> {
    pub source: &'a Source,
    pub partition: String,
    pub nodes: Vec<String>,
    /// Of each node, as Slurm declares it.
    pub gpus: u32,
    /// How many VMs its table keeps in reserve.
    pub warm: u32,
    /// Why there are not two nodes.
    why_one: Option<&'static str>,
}

pub fn is_free(node: &Node) -> bool {
    node.power == Power::Off && !node.has_job() && !is_out_of_use(node)
}

impl<'a> Order<'a> {
    /// Takes only nodes that are off, and of those the ones that Slurm would give to a job last.
    pub fn new(
        config: &Config,
        source: &'a Source,
        partition: Option<&str>,
        shown: &BTreeMap<String, Node>,
    ) -> Result<Order<'a>, Outcome> {
        let set = &config[source.owner];
        let problem = |cause, text: String, fix: &str| Outcome::problem(Stage::Queue, cause, text, fix);
        let all = Vec::from_iter(set.node_names().filter_map(|name| shown.get_key_value(&name)));
        let free = Vec::from_iter(all.iter().rev().filter(|(_, node)| is_free(node)));
        let Some((_, node)) = free.first() else {
            let text = format!("no node of pool {} is off and in service", set.name);
            return Err(match out_of_service::group(all.iter().copied()).first() {
                Some(group) => problem(
                    Cause::NoFreeNode,
                    format!("{text}; {group}"),
                    "`slurm-azbatch why NODE` tells when a node comes back",
                ),
                None if all.is_empty() => problem(
                    Cause::NoFreeNode,
                    format!("Slurm has no node of pool {}", set.name),
                    match set.max_nodes {
                        0 => "give it a `max_nodes` and a partition, and run slurm-azbatch apply",
                        _ => "run slurm-azbatch apply",
                    },
                ),
                None => problem(Cause::NoFreeNode, text, "try again once a node has been powered down"),
            });
        };
        // The lowest tier preempts nobody.
        let ours = config.partitions.iter().filter(|it| it.node_sets.contains(&set.id));
        let lowest = ours.min_by_key(|it| it.priority_tier.unwrap_or(1)).map(|it| it.name.as_str());
        let Some(partition) = partition.or(lowest).or(node.partitions.split(',').find(|it| !it.is_empty()))
        else {
            let text = format!("pool {} is in no partition, so no job can ask for its nodes", set.name);
            let fix = "list it in the `pools` of a [partitions.*] table, and run slurm-azbatch apply";
            return Err(problem(Cause::RefusedBySlurm, text, fix));
        };
        if !node.partitions.split(',').any(|it| it == partition) {
            let text = format!("the partition {partition} has no node of pool {}", set.name);
            return Err(problem(
                Cause::RefusedBySlurm,
                text,
                &format!("give --partition one of {}", node.partitions),
            ));
        }
        let allows_one = |it: &Partition| it.name == partition && it.options.get("MaxNodes") == Some("1");
        let why_one = match () {
            () if set.max_nodes == 1 => Some("the pool's max_nodes is 1"),
            () if config.partitions.iter().any(allows_one) => Some("the partition's MaxNodes is 1"),
            () => (free.len() == 1).then_some("no other node of the pool is off and in service"),
        };
        let nodes = free.iter().take(if why_one.is_some() { 1 } else { 2 }).rev();
        let nodes = nodes.map(|(name, _)| name.to_string()).collect();
        Ok(Order { source, partition: partition.to_owned(), nodes, gpus: node.gpus, warm: set.warm, why_one })
    }

    /// When the check gives up, counted from the job's submission. A boot and a registration each have `boot_timeout`.
    pub fn longest(&self) -> Duration {
        let source = self.source;
        2 * QUEUE_TIME + source.allocation_timeout + 2 * source.boot_timeout + RUN_TIME
    }

    /// What the administrator is asked to agree to. `price` is that of one VM for one hour.
    pub fn describe(&self, size: &str, price: Option<f64>, currency: &str) -> String {
        let (nodes, longest) = (compress_sorted(&self.nodes), span(self.longest()));
        let one = self.why_one.map(|why| format!("It uses one node instead of two, because {why}.\n"));
        let cost = match price.map(|price| price * self.nodes.len() as f64) {
            Some(hourly) => format!(
                "That costs {} {currency} an hour. The check gives up after {longest}, which would cost {} {currency}.",
                money(Some(hourly)),
                money(Some(hourly * self.longest().as_secs_f64() / 3600.0))
            ),
            None => format!(
                "The price is not known; set `price` in pools.{} to see it. The check gives up after {longest}.",
                self.source.table
            ),
        };
        format!(
            "This runs a job on {nodes} in partition {}, and buys at most {} for it ({size}, {}).\n{}{cost}\n\
             Disks, and the minutes that Azure takes to remove a VM, come on top.\n\
             If that leaves the Batch pool empty, a few requests that buy nothing then test how Batch answers.\n",
            self.partition,
            counted(self.nodes.len(), "VM"),
            self.source.priority,
            one.unwrap_or_default()
        )
    }
}

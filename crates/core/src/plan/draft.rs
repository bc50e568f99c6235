//! The plan while the steps add to it.

use core::net::IpAddr;
use std::collections::{BTreeMap, HashSet};

use super::action::{Because, Pace, Plan, PoolAction, SlurmAction, UnderWay, Warning};
use crate::model::event::EventKind;
use crate::model::reasons::Failure;
use crate::model::{Access, Job, JobUpdate, NO_ADDRESS, NodeUpdate, PoolKey, REASON_PREFIX};

/// Enough for a cause and its fix, and little enough to repeat on thousands of nodes.
const LONGEST_REASON: usize = 300;

/// Gathers updates node by node, and gives them back as few commands in a safe order.
#[derive(Default)]
pub struct Draft {
    nodes: BTreeMap<(NodeUpdate, Because), Vec<String>>,
    addresses: BTreeMap<Because, (Vec<String>, Vec<IpAddr>)>,
    jobs: BTreeMap<JobUpdate, Vec<String>>,
    pub paces: BTreeMap<PoolKey, Pace>,
    plan: Plan,
}

impl Draft {
    pub fn record(&mut self, event: EventKind) {
        self.plan.events.push(event);
    }

    pub fn events(&self) -> &[EventKind] {
        &self.plan.events
    }

    pub fn under_way(&mut self, what: UnderWay) {
        if !self.plan.under_way.contains(&what) {
            self.plan.under_way.push(what);
        }
    }

    /// Has the Batch pool listed at least this often.
    pub fn watch(&mut self, pool: &PoolKey, pace: Pace) {
        let current = self.paces.entry(pool.clone()).or_insert(pace);
        *current = pace.min(*current);
    }

    pub fn write_pool(&mut self, action: PoolAction) {
        self.plan.pools.push(action);
    }

    pub fn set_access(&mut self, partition: String, access: Access) {
        self.plan.slurm.push(SlurmAction::Access { partition, access });
    }

    pub fn update_job(&mut self, job: &Job, update: JobUpdate) {
        self.jobs.entry(update).or_default().push(job.name_for_commands());
    }

    pub fn update_node(&mut self, name: &str, update: NodeUpdate, because: Because) {
        self.nodes.entry((update, because)).or_default().push(name.to_owned());
    }

    pub fn drain(&mut self, name: &str, reason: &Failure, because: Because) {
        self.update_node(name, NodeUpdate::Drain(for_slurm(reason)), because);
        self.under_way(UnderWay::Drain);
    }

    /// Gives the node the address of its VM, or [`NO_ADDRESS`] if it has none.
    pub fn set_address(&mut self, name: &str, address: Option<IpAddr>) {
        let because = if address.is_some() { Because::VmIsReady } else { Because::NoVm };
        let (names, addresses) = self.addresses.entry(because).or_default();
        names.push(name.to_owned());
        addresses.push(address.unwrap_or(NO_ADDRESS));
    }

    /// Tells the VM at `address` which node it is.
    pub fn announce(&mut self, name: &str, address: IpAddr) {
        self.plan.announce.push((name.to_owned(), address));
        self.under_way(UnderWay::Registration);
    }

    /// Comments come first, while their jobs still exist. Then the order of `NodeUpdate`'s variants matters:
    /// nodes are drained before a job is thrown off another and looks for a place, and DOWN precedes
    /// POWER_DOWN_FORCE, which alone would leave the job completing for minutes.
    pub fn finish(self, warnings: Vec<Warning>) -> Plan {
        let (comments, restarts): (Vec<_>, Vec<_>) =
            self.jobs.into_iter().partition(|(update, _)| matches!(update, JobUpdate::AdminComment(_)));
        let of_jobs = |(update, ids)| SlurmAction::Jobs { ids, update };
        // A node that gets its VM in this round needs no placeholder first.
        let mut addresses = self.addresses;
        let bound: HashSet<_> =
            addresses.get(&Because::VmIsReady).into_iter().flat_map(|it| it.0.clone()).collect();
        if let Some((names, placeholders)) = addresses.get_mut(&Because::NoVm) {
            names.sort_unstable();
            names.dedup();
            names.retain(|name| !bound.contains(name));
            placeholders.truncate(names.len());
        }
        let addresses = addresses.into_iter().filter(|(_, (names, _))| !names.is_empty());
        let addresses =
            addresses.map(|(because, (names, to))| ((NodeUpdate::SetAddresses(to), because), names));
        let nodes = addresses.chain(self.nodes);
        let nodes = nodes.map(|((update, because), names)| SlurmAction::Nodes { names, update, because });
        let slurm = comments.into_iter().map(of_jobs).chain(nodes).chain(restarts.into_iter().map(of_jobs));
        let mut plan = Plan { paces: self.paces, warnings, ..self.plan };
        plan.slurm.extend(slurm);
        plan
    }
}

/// A reason as we write it to Slurm: marked as ours, on one line, and safe inside quotes. It has no ` : `,
/// after which Slurm adds verdicts of its own.
pub fn for_slurm(reason: &Failure) -> String {
    format!("{REASON_PREFIX} {}", plain(reason))
}

/// The same without our mark.
pub fn plain(reason: &impl std::fmt::Display) -> String {
    let plain = |letter: char| match letter {
        '"' => '\'',
        '[' => '(',
        ']' => ')',
        _ if letter.is_control() => ' ',
        _ => letter,
    };
    let text = shortened(reason.to_string().chars().map(plain).collect(), LONGEST_REASON);
    Vec::from_iter(text.split_whitespace()).join(" ").replace(" : ", ": ")
}

/// Cuts a long text between words, and closes what the cut leaves open.
pub fn shortened(text: String, longest: usize) -> String {
    let Some((end, _)) = text.char_indices().nth(longest) else { return text };
    let kept = text[..end].rsplit_once(' ').map_or(&text[..end], |(words, _)| words);
    let open = kept.matches('(').count().saturating_sub(kept.matches(')').count());
    format!("{kept} ...{}", ")".repeat(open.min(3)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_reason_is_cut_between_words_and_its_parenthesis_closed() {
        let reason = for_slurm(&Failure::Unusable { detail: Some("très mal ".repeat(100)) });
        assert!(reason.ends_with(" mal ...)") || reason.ends_with(" très ...)"), "{reason}");
        assert!(reason.chars().count() < LONGEST_REASON + 20);
    }
}

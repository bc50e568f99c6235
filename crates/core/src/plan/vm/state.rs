//! Judges each VM by its stage, by what Batch says of it, and by what Slurm does with its node.

use core::net::IpAddr;
use std::collections::HashSet;
use std::time::Duration;

use super::change::VmChange;
use super::inventory::{fail_node_if_up, has_a_successor};
use crate::config::Source;
use crate::model::ledger::{NodeRecords, PoolRecords, VmStage, add_sample};
use crate::model::reasons::{Failure, ReleaseReason};
use crate::model::{Time, Vm, VmState};
use crate::plan::cooldown::VmOutcome;
use crate::plan::draft::Draft;
use crate::plan::node::state::{NodeUse, agents_complaint, broken_vm, is_out_of_use};
use crate::plan::outdated;
use crate::plan::snapshot::Snapshot;

/// A VM that works registers within this time of getting its name.
const PROMPTLY: Duration = Duration::from_secs(60);

/// All that a VM is judged by.
struct VmFacts<'a> {
    stage: VmStage,
    /// Absent if the last listing lacked it, or there is none.
    listed: Option<&'a Vm>,
    /// It has an address that no node and no serving VM has.
    has_free_address: bool,
    /// The `boot_timeout` that it has exceeded at its present stage.
    overdue: Option<Duration>,
    /// Absent while it has no node.
    node: Option<NodeUse>,
    runs_a_job: bool,
    /// Slurm's ResumeTimeout is about to end for its node.
    request_is_overdue: bool,
    /// What its agent has found wrong with it.
    complaint: Option<Failure>,
    /// Its node is up on another VM.
    has_a_successor: bool,
    /// The listing began before it reached its present stage.
    listing_is_older: bool,
    /// Its node has the address of no VM.
    node_lacks_an_address: bool,
    has_old_start_task: bool,
    /// How long it has been at its present stage.
    waited: Duration,
}

/// Judges every VM, and gives what has become of those whose boot or service has ended.
pub fn judge_all<'a>(
    seen: &Snapshot<'a>,
    pools: &mut PoolRecords,
    nodes: &mut NodeRecords,
    draft: &mut Draft,
) -> Vec<(&'a Source, VmOutcome)> {
    let serving = pools.values().flat_map(|pool| pool.vms.values()).filter(|vm| vm.stage.serves_a_node());
    let shown = seen.slurm.nodes.values().filter_map(|node| node.address);
    let taken: HashSet<IpAddr> = shown.chain(serving.filter_map(|vm| vm.address)).collect();

    let (mut outcomes, mut sick) = (Vec::new(), Vec::new());
    for (pool, record) in seen.each_pool(pools) {
        for (id, vm) in &mut record.vms {
            let (source, listed) = (pool.source(vm.priority), pool.listing.and_then(|it| it.vms.get(id)));
            // Time counts only up to the listing, because an outage says nothing against a VM.
            let waited = pool.listing.map_or(Duration::ZERO, |listing| listing.at.since(vm.since));
            let request = vm.name.as_ref().and_then(|name| nodes.get(name)).filter(|node| !node.released);
            let shown = vm.name.as_ref().and_then(|name| seen.slurm.nodes.get(name));
            let is_overdue =
                |asked| (seen.deadline.registration..seen.deadline.slurms).contains(&seen.now.since(asked));
            let facts = VmFacts {
                stage: vm.stage,
                has_old_start_task: pool
                    .state
                    .is_some_and(|it| outdated::has_old_start_task(it, vm.allocated)),
                waited,
                listed,
                has_free_address: listed.and_then(|vm| vm.address).is_some_and(|it| !taken.contains(&it)),
                overdue: source.map(|source| source.boot_timeout).filter(|limit| waited > *limit),
                node: vm.name.as_ref().map(|_| NodeUse::of(shown)),
                runs_a_job: vm.name.as_ref().is_some_and(|name| seen.runs_a_job(name)),
                request_is_overdue: request.is_some_and(|request| is_overdue(request.asked)),
                complaint: shown.and_then(|shown| agents_complaint(shown, vm.address?)),
                has_a_successor: vm.stage.serves_a_node()
                    && shown.is_some_and(|it| it.address != vm.address)
                    && has_a_successor(seen, id, vm),
                listing_is_older: pool.listing.is_some_and(|listing| !listing.began_after(vm.since)),
                node_lacks_an_address: shown.is_some_and(|node| node.has_placeholder_address),
            };
            let Some(mut change) = judge(&facts) else { continue };
            let is_off = change == VmChange::Released(ReleaseReason::NodePoweredDown);
            let sickness = request.filter(|_| is_off).and_then(|it| it.sickness.clone());
            match &change {
                VmChange::Ready if !waited.is_zero() => add_sample(&mut record.boot_seconds, waited),
                VmChange::Registered if facts.node == Some(NodeUse::Registered { fits: true }) => {
                    outcomes.extend(source.map(|source| (source, VmOutcome::Registered)));
                }
                // The start task has been changed since, so this says nothing against the source.
                VmChange::Failed(_) if facts.has_old_start_task => {}
                VmChange::Failed(failure) => {
                    outcomes.extend(source.map(|source| (source, VmOutcome::FailedToBoot(failure.clone()))))
                }
                VmChange::Evicted(_) => fail_node_if_up(seen, id, vm, Failure::Evicted, nodes),
                VmChange::Released(ReleaseReason::RemovedByOthers) => {
                    fail_node_if_up(seen, id, vm, Failure::RemovedByOthers, nodes);
                }
                VmChange::Released(ReleaseReason::NodePoweredDown) => match sickness.clone() {
                    Some(failure) => sick.extend(source.map(|source| (source, vm.since, failure))),
                    None if vm.stage == VmStage::Registered => {
                        outcomes.extend(source.map(|source| (source, VmOutcome::ServedWell)))
                    }
                    None => {}
                },
                VmChange::Released(ReleaseReason::NodeRequestedAgain) => {
                    nodes.entry(vm.name.clone().unwrap_or_default()).or_default().released = true;
                }
                _ => {}
            }
            if let Some(Failure::Drained { fault }) = sickness {
                change = VmChange::Released(ReleaseReason::Sick { fault });
            }
            change.apply(pool, id, vm, seen.now, draft);
        }
    }
    // A source is not to blame for a sick VM if one that it gave later is well.
    sick.retain(|(source, since, _)| healthy_since(seen, source, pools) <= Some(*since));
    outcomes
        .extend(sick.into_iter().map(|(source, since, failure)| (source, VmOutcome::Sick(failure, since))));
    outcomes
}

/// When the newest of the source's VMs whose nodes are in service registered.
pub fn healthy_since(seen: &Snapshot, source: &Source, pools: &PoolRecords) -> Option<Time> {
    let vms = pools.get(&source.key)?.vms.values();
    let registered = vms.filter(|vm| vm.priority == source.priority && vm.stage == VmStage::Registered);
    let is_in_service = |name: &String| seen.slurm.nodes.get(name).is_some_and(|node| !is_out_of_use(node));
    registered.filter(|vm| vm.name.as_ref().is_some_and(is_in_service)).map(|vm| vm.since).max()
}

fn judge(vm: &VmFacts) -> Option<VmChange> {
    if vm.has_a_successor {
        return Some(VmChange::Released(ReleaseReason::NodeRequestedAgain));
    }
    vm.listed.and_then(|listed| judge_by_batch(vm, listed)).or_else(|| judge_by_node(vm))
}

fn judge_by_batch(vm: &VmFacts, listed: &Vm) -> Option<VmChange> {
    use VmStage::{Booting, Bound, Failed, Leaving, Ready, Registered};
    let has_registered = matches!(vm.node, Some(NodeUse::Registered { .. }));
    Some(match (vm.stage, listed.state) {
        // Its slurmd registered just as we gave up on it, and perhaps just before we took its address away.
        (Failed, _) if has_registered => VmChange::Registered,
        (Leaving, state) if has_registered && vm.node_lacks_an_address && state != VmState::Leaving => {
            VmChange::Registered
        }
        (Failed | Leaving, _) => return None,
        // It may have been restored since, so only a listing that begins after its slurmd has registered is believed.
        (Bound, VmState::Preempted | VmState::Creating) if has_registered => VmChange::Registered,
        (Registered, VmState::Preempted | VmState::Creating) if vm.listing_is_older => return None,
        (_, VmState::Preempted) => VmChange::Evicted(vm.listed.and_then(|listed| listed.state_since)),
        // It was evicted and restored, blank, between two listings.
        (Ready | Bound | Registered, VmState::Creating) => VmChange::Evicted(None),
        (_, VmState::Leaving) => VmChange::Released(ReleaseReason::RemovedByOthers),
        (Booting | Ready, _) if vm.has_old_start_task => VmChange::Released(ReleaseReason::OldStartTask),
        // Whatever Batch thinks of it, it may be running a job, so its node decides.
        (Registered, _) => return None,
        (Bound, _) if has_registered => VmChange::Registered,
        (_, VmState::StartTaskFailed | VmState::Unusable) => VmChange::Failed(broken_vm(listed)?),
        (Bound, _) if vm.complaint.is_some() => VmChange::Failed(vm.complaint.clone()?),
        // The new start task may well be the cure, so the job does not sit out `boot_timeout`.
        (Bound, _) if vm.has_old_start_task && vm.waited > PROMPTLY => {
            VmChange::Failed(Failure::OldStartTask)
        }
        (Bound, _) if vm.request_is_overdue => VmChange::Failed(Failure::ResumeTimeout),
        (Bound, _) => VmChange::Failed(Failure::NotRegistered { seconds: vm.overdue?.as_secs() }),
        (Ready, VmState::Ready) if vm.has_free_address => return None,
        (Ready, _) => VmChange::NoLongerReady,
        (Booting, VmState::Ready) if vm.has_free_address => VmChange::Ready,
        (Booting, _) => VmChange::Failed(Failure::NotReady { seconds: vm.overdue?.as_secs() }),
    })
}

/// Whatever a node's state says, its VM stays while the queue shows a job running there.
fn judge_by_node(vm: &VmFacts) -> Option<VmChange> {
    Some(match vm.node.filter(|_| vm.stage.serves_a_node() && !vm.runs_a_job)? {
        NodeUse::Requested if vm.stage == VmStage::Registered => {
            VmChange::Released(ReleaseReason::NodeRequestedAgain)
        }
        NodeUse::Requested | NodeUse::Registered { .. } | NodeUse::GoingDown => return None,
        NodeUse::TimedOut => VmChange::Failed(Failure::ResumeTimeout),
        NodeUse::Off => VmChange::Released(ReleaseReason::NodePoweredDown),
        NodeUse::Unlisted => VmChange::Released(ReleaseReason::NodeUnlisted),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Priority;

    #[test]
    fn each_stage_leads_where_batch_and_the_node_say() {
        use {NodeUse as Node, VmStage::*, VmState as Batch};
        let up = Some(Node::Registered { fits: true });
        // The stage, Batch's state, the node, what else is so, and the change.
        let table = [
            (Booting, Some(Batch::Starting), None, "", "None"),
            (Booting, Some(Batch::Starting), None, "overdue", "Failed(NotReady"),
            (Booting, Some(Batch::Ready), None, "", "Ready"),
            (Booting, Some(Batch::Ready), None, "taken", "None"),
            (Booting, Some(Batch::StartTaskFailed), None, "", "Failed(StartTaskFailed"),
            (Booting, None, None, "overdue", "None"),
            (Ready, Some(Batch::Ready), None, "overdue", "None"),
            (Ready, Some(Batch::Ready), None, "outdated", "Released(OldStartTask"),
            (Bound, Some(Batch::Ready), Some(Node::Requested), "outdated", "None"),
            (Bound, Some(Batch::Ready), Some(Node::Requested), "outdated and slow", "Failed(OldStartTask"),
            (Registered, Some(Batch::Ready), up, "outdated", "None"),
            (Ready, Some(Batch::Starting), None, "", "NoLongerReady"),
            (Ready, Some(Batch::Creating), None, "", "Evicted"),
            (Bound, Some(Batch::Ready), Some(Node::Requested), "", "None"),
            (Bound, Some(Batch::Ready), Some(Node::Requested), "overdue", "Failed(NotRegistered"),
            (Bound, Some(Batch::Ready), Some(Node::Requested), "late", "Failed(ResumeTimeout"),
            (Bound, Some(Batch::Unusable), up, "overdue", "Registered"),
            (Bound, Some(Batch::Ready), Some(Node::Requested), "complaint", "Failed(Vanished"),
            (Registered, Some(Batch::Ready), up, "successor", "Released(NodeRequestedAgain"),
            (Bound, None, Some(Node::TimedOut), "", "Failed(ResumeTimeout"),
            (Registered, Some(Batch::Unusable), up, "", "None"),
            (Registered, Some(Batch::Preempted), up, "job", "Evicted"),
            (Registered, Some(Batch::Leaving), up, "", "Released(RemovedByOthers"),
            (Registered, Some(Batch::Ready), Some(Node::GoingDown), "", "None"),
            (Registered, None, Some(Node::Off), "", "Released(NodePoweredDown"),
            (Registered, Some(Batch::Ready), Some(Node::Off), "job", "None"),
            (Registered, Some(Batch::Ready), Some(Node::Requested), "", "Released(NodeRequestedAgain"),
            (Registered, Some(Batch::Ready), Some(Node::Unlisted), "", "Released(NodeUnlisted"),
            (Failed, Some(Batch::Unusable), up, "", "Registered"),
            (Failed, Some(Batch::Ready), Some(Node::Off), "", "None"),
            (Leaving, Some(Batch::Ready), up, "", "None"),
            (Leaving, Some(Batch::Ready), up, "no address", "Registered"),
            (Registered, Some(Batch::Preempted), up, "older", "None"),
        ];
        for row @ (stage, state, node, also, expected) in table {
            let listed = state.map(|state| Vm {
                id: "vm".into(),
                allocated: None,
                priority: Priority::Spot,
                state,
                state_since: None,
                address: None,
                runs_batch_task: false,
                error: None,
            });
            let change = judge(&VmFacts {
                stage,
                listed: listed.as_ref(),
                has_free_address: also != "taken",
                overdue: (also == "overdue").then_some(Duration::ZERO),
                node,
                runs_a_job: also == "job",
                request_is_overdue: also == "late",
                complaint: (also == "complaint").then_some(Failure::Vanished),
                has_old_start_task: also.starts_with("outdated"),
                waited: if also.ends_with("slow") { 2 * PROMPTLY } else { Duration::ZERO },
                has_a_successor: also == "successor",
                listing_is_older: also == "older",
                node_lacks_an_address: also == "no address",
            });
            let change = change.map_or("None".into(), |change| format!("{change:?}"));
            assert!(change.starts_with(expected), "{row:?} gave {change}");
        }
    }
}

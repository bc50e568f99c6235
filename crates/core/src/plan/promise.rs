//! Chooses the sources from which waiting nodes are to get their VMs.

use std::time::Duration;

use super::lenders::is_at_least;
use super::node::follow::Request;
use super::snapshot::Snapshot;
use super::supply::{Supply, count};
use crate::config::{NodeSet, Source};
use crate::model::Job;
use crate::model::ledger::{Cause, NodeRecord};
use crate::model::reasons::Failure;

/// How long a request waits for a new look at a source that was unusable, in case that has been put right.
const RECHECK: Duration = Duration::from_secs(45);

/// A waiting node, and its record.
pub type Member<'r, 'a> = (&'r Request<'a>, &'r mut NodeRecord);

/// A promise of one VM.
pub struct Promise<'a> {
    pub source: &'a Source,
    /// How many of the node set's sources the node has left behind.
    pub sources_tried: usize,
    pub vm: PromisedVm,
    /// Why the source before it was passed over, if that happened in this round.
    pub passed_over: Option<Failure>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PromisedVm {
    Ready,
    Booting,
    ToBuy,
}

/// Why a job cannot have all of its VMs.
pub struct Denial<'a> {
    /// The node set of the first node for which there is no VM.
    pub set: &'a NodeSet,
    pub failure: Failure,
    pub prospect: Prospect,
    pub some_were_promised: bool,
}

/// Whether a denial may pass by itself. Of several sources' prospects, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prospect {
    None,
    /// The source has as many VMs as it may have.
    OnceVmsAreFree,
    OnceBudgetIsFree,
    /// The source was unusable when it was last read, which was before this request.
    AfterAnotherLook,
}

/// Which sources one attempt to serve a job may use.
#[derive(Clone, Copy)]
struct Terms<'t> {
    /// Each node uses only its own source, wherever that is, because that is how Slurm placed the job.
    own_only: bool,
    /// The job's VMs must be in the same region and network as the VMs of these sources.
    near: &'t [&'t Source],
    /// It has nowhere else to go, so a slow source will do.
    patient: bool,
}

/// Promises a VM to every one of a job's waiting nodes, or to none. `placed` has each source from which the job
/// has a VM already, and whether that VM is borrowed.
pub fn all<'a>(
    seen: &Snapshot<'a>,
    job: Option<&Job>,
    members: &[Member<'_, 'a>],
    placed: &[(&'a Source, bool)],
    supply: &mut Supply,
) -> Result<Vec<Promise<'a>>, Box<Denial<'a>>> {
    if job.is_some_and(Job::is_live_check) {
        return attempt(seen, members, Terms { own_only: true, near: &[], patient: false }, supply);
    }
    let near = Vec::from_iter(placed.iter().map(|(source, _)| *source));
    let mut attempt = |patient| {
        let mut outcome = attempt(
            seen,
            members,
            Terms { own_only: !placed.iter().any(|it| it.1), near: &near, patient },
            supply,
        );
        // If the job cannot be served in one place, it may be served as a whole in another.
        let mut places: Vec<&Source> = Vec::new();
        for &source in members.iter().take(1).flat_map(|(request, _)| seen.lenders.sources_of(request.set)) {
            if outcome.is_err() && places.iter().all(|tried| seen.lenders.are_apart(tried, source)) {
                places.push(source);
                let near = &[&near[..], &[source]].concat();
                let next = attempt(seen, members, Terms { own_only: false, near, patient }, supply);
                outcome = if places.len() == 1 { next } else { next.or(outcome) };
            }
        }
        outcome
    };
    match attempt(false) {
        Err(denial) => {
            let patient = attempt(true);
            // A node that goes on waiting for another job's sake would only be given to this one again.
            let can_move = |job: &Job| {
                let mut sharers = members.iter().flat_map(|(request, _)| {
                    seen.jobs_on(request.node.name).iter().map(move |other| (*other, *request))
                });
                members
                    .first()
                    .is_some_and(|(request, _)| can_be_placed_elsewhere(seen, job, request, supply))
                    && sharers.all(|(other, request)| {
                        other.id == job.id || can_be_placed_elsewhere(seen, other, request, supply)
                    })
            };
            match patient {
                Ok(promises) if !job.is_some_and(can_move) => Ok(promises),
                Ok(promises) => Err(withdraw(&promises, supply, denial)),
                Err(_) => Err(denial),
            }
        }
        promises => promises,
    }
}

fn withdraw<T>(promises: &[Promise], supply: &mut Supply, then: T) -> T {
    promises.iter().for_each(|promise| supply[promise.source].promised -= 1);
    then
}

/// Whether Slurm would find the job other nodes of ours at once, if it were requeued.
fn can_be_placed_elsewhere(seen: &Snapshot, job: &Job, request: &Request, supply: &Supply) -> bool {
    let partitions = seen.config.partitions.iter().filter(|partition| partition.name == job.partition);
    let mut others = partitions.flat_map(|partition| &partition.node_sets).map(|&id| &seen.config[id].source);
    let has_room = |source: &Source| {
        let affordable = supply.allowance(seen, source).map_or(u32::MAX, |allowance| allowance.vms);
        supply[source].cooldown.is_none()
            && supply.room(source).min(affordable) >= count(&job.nodes)
            && seen.lenders.declared(source).is_some_and(|other| is_at_least(other, request.node.shown))
    };
    job.requeueable
        && !job.constrained
        && others.any(|source| source.owner != request.set.id && has_room(source))
}

fn attempt<'a>(
    seen: &Snapshot<'a>,
    members: &[Member<'_, 'a>],
    terms: Terms,
    supply: &mut Supply,
) -> Result<Vec<Promise<'a>>, Box<Denial<'a>>> {
    let (mut promises, mut near) = (Vec::new(), terms.near.to_vec());
    for (request, record) in members {
        let promise = find(seen, request, record, Terms { near: &near, ..terms }, supply).map_err(
            |(failure, prospect)| {
                let denial =
                    Denial { set: request.set, failure, prospect, some_were_promised: !promises.is_empty() };
                withdraw(&promises, supply, Box::new(denial))
            },
        )?;
        supply[promise.source].promised += 1;
        if near.iter().all(|source| source.id != promise.source.id) {
            near.push(promise.source);
        }
        promises.push(promise);
    }
    Ok(promises)
}

/// Finds the first source that can give one node a VM. A node does not go back to buy from a source that it has
/// left behind, so that its wait has an end.
fn find<'a>(
    seen: &Snapshot<'a>,
    request: &Request<'a>,
    record: &NodeRecord,
    terms: Terms,
    supply: &Supply,
) -> Result<Promise<'a>, (Failure, Prospect)> {
    let sources = seen.lenders.sources_of(request.set);
    let sources = if terms.own_only { &sources[..1] } else { sources };
    let tried = record.sources_tried.min(seen.lenders.sources_of(request.set).len() - 1);
    let offer = |source, patient| offer(seen, request, record, source, Terms { patient, ..terms }, supply);
    let (mut found, mut denials) = (None, Vec::<(Failure, Prospect)>::new());
    for (position, &source) in sources.iter().enumerate().skip(tried) {
        match offer(source, false) {
            Ok(vm) => {
                found = Some(Promise {
                    source,
                    sources_tried: position,
                    vm,
                    passed_over: denials.pop().map(|it| it.0),
                });
                break;
            }
            Err(denial) => denials.push(denial),
        }
    }
    if found.as_ref().is_none_or(|promise| promise.vm == PromisedVm::ToBuy) && !(terms.own_only && tried > 0)
    {
        // A VM that a source has delivered late is better than one that is still to be bought. And with no other
        // prospect, a source that is only slow is worth waiting for.
        let patient = terms.patient && found.is_none();
        let earlier = sources.iter().take(if patient { sources.len() } else { tried });
        let mut offers = earlier.filter_map(|&source| Some((source, offer(source, patient).ok()?)));
        if let Some((source, vm)) = offers.find(|(_, vm)| patient || *vm != PromisedVm::ToBuy) {
            found = Some(Promise { source, sources_tried: tried, vm, passed_over: None });
        }
    }
    found.ok_or_else(|| {
        let prospect = denials.iter().map(|(_, prospect)| *prospect).max().unwrap_or(Prospect::None);
        let earlier =
            supply[&request.set.source].cooldown.iter().filter(|_| tried > 0).map(|it| it.reason.clone());
        let mut failures = Vec::from_iter(earlier.chain(denials.into_iter().map(|(failure, _)| failure)));
        (if failures.len() == 1 { failures.remove(0) } else { Failure::EverySource { failures } }, prospect)
    })
}

fn offer(
    seen: &Snapshot,
    request: &Request,
    record: &NodeRecord,
    source: &Source,
    terms: Terms,
    supply: &Supply,
) -> Result<PromisedVm, (Failure, Prospect)> {
    let (stock, name) = (&supply[source], || source.name.clone());
    let last_read = seen.pool_of(source).observation.and_then(|observation| observation.tried);
    let confirmed = last_read >= Some(record.asked) || seen.now.since(record.asked) > RECHECK;
    // A node that Slurm has asked for already is served all the same, if it is declared for the size that it gets.
    if let Some(failure) = seen.awaited_change(source)
        && !seen.lenders.size_of(source).is_some_and(|size| request.node.shown.has_feature(size))
    {
        return Err((failure, if confirmed { Prospect::None } else { Prospect::AfterAnotherLook }));
    }
    if !seen.lenders.is_large_enough(source, request.node.shown) {
        return Err((Failure::SizeTooSmall { source: name() }, Prospect::None));
    }
    if !terms.own_only && terms.near.iter().any(|other| seen.lenders.are_apart(source, other)) {
        return Err((Failure::SourceApart { source: name() }, Prospect::None));
    }
    let is_own = source.owner == request.set.id && !request.node.shown.dynamic_cloud;
    // Slurm placed the job under an earlier `max_nodes`, so dropped nodes do not count against the present one.
    if (is_own && stock.committed() >= source.max_vms + stock.dropped)
        || (!is_own && supply.room(source) == 0)
    {
        return Err((Failure::SourceFull { source: name() }, Prospect::OnceVmsAreFree));
    }
    if stock.promised < stock.spares() {
        return Ok(if stock.promised < count(&stock.ready) {
            PromisedVm::Ready
        } else {
            PromisedVm::Booting
        });
    }
    if let Some(cooldown) = stock.cooldown.as_ref().filter(|it| !(terms.patient && it.cause == Cause::Slow)) {
        let prospect = if cooldown.cause == Cause::Access && !confirmed {
            Prospect::AfterAnotherLook
        } else {
            Prospect::None
        };
        return Err((cooldown.reason.clone(), prospect));
    }
    match supply.allowance(seen, source).filter(|allowance| allowance.vms == 0) {
        Some(spent) => Err((Failure::Capped { cap: spent.cap }, Prospect::OnceBudgetIsFree)),
        None => Ok(PromisedVm::ToBuy),
    }
}

//! Chooses the sources from which waiting nodes are to get their VMs.

use std::time::Duration;

use super::choice::{self, Offer};
use super::lenders::is_at_least;
use super::live_check;
use super::node::report::Request;
use super::snapshot::Snapshot;
use super::supply::{Stock, Supply, count};
use crate::config::{NodeSet, Source};
use crate::model::ledger::{Cause, NodeRecord};
use crate::model::reasons::Failure;
use crate::model::{Job, Priority};

/// How long a request waits for a new look at a source that was unusable, in case that has been put right.
const RECHECK: Duration = Duration::from_secs(45);

/// A waiting node, and its record.
pub type Member<'r, 'a> = (&'r Request<'a>, &'r mut NodeRecord);

/// A promise of one VM.
pub struct Promise<'a> {
    pub source: &'a Source,
    /// How many node sets the node has left behind, starting with its own.
    pub sets_tried: usize,
    pub vm: Offer,
    /// Why the node set before that of its source was left behind, if that happened in this round.
    pub borrowed_for: Option<Failure>,
    /// Why it is not a cheaper source of the same node set, if the node has not been given this one before.
    pub passed_over: Vec<Failure>,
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
#[derive(Clone, Copy, Default)]
struct Terms<'t> {
    /// Each node uses only its own sources, wherever they are, because that is how Slurm placed the job.
    own_only: bool,
    /// The job's VMs must be in the same region and network as the VMs of these sources.
    near: &'t [&'t Source],
    /// It has nowhere else to go, so a slow source will do.
    patient: bool,
    dedicated_only: bool,
    only: Option<&'t Source>,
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
    if let Some((request, _)) = members.first().filter(|_| job.is_some_and(Job::is_live_check)) {
        let only = Some(live_check::source_for(job, request.set));
        return attempt(seen, members, Terms { own_only: true, only, ..Terms::default() }, supply);
    }
    let near = &Vec::from_iter(placed.iter().map(|(source, _)| *source));
    let terms = Terms { own_only: !placed.iter().any(|it| it.1), near, ..Terms::default() };
    if job.is_some_and(|job| seen.often_evicted.contains(&job.id))
        && let Ok(promises) = attempt_anywhere(seen, members, Terms { dedicated_only: true, ..terms }, supply)
    {
        return Ok(promises);
    }
    let mut attempt = |patient| attempt_anywhere(seen, members, Terms { patient, ..terms }, supply);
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

/// If the job cannot be served in one place, it may be served as a whole in another.
fn attempt_anywhere<'a>(
    seen: &Snapshot<'a>,
    members: &[Member<'_, 'a>],
    terms: Terms,
    supply: &mut Supply,
) -> Result<Vec<Promise<'a>>, Box<Denial<'a>>> {
    let mut outcome = attempt(seen, members, terms, supply);
    let Some((request, record)) = members.first().filter(|_| outcome.is_err()) else { return outcome };
    if request.set.sources.len() > 1 && seen.lenders.is_coupled(request.set) {
        let mut sources = Vec::from_iter(&request.set.sources);
        sources.sort_by(|one, other| choice::by_price(supply, one, other));
        sources.sort_by_key(|source| Some(&source.name) != record.source.as_ref());
        let mut whole =
            sources.into_iter().map(|it| attempt(seen, members, Terms { only: Some(it), ..terms }, supply));
        return whole.find(Result::is_ok).unwrap_or(outcome);
    }
    let mut places: Vec<&Source> = Vec::new();
    for source in seen.lenders.sources_of(request.set) {
        if outcome.is_err() && places.iter().all(|tried| seen.lenders.are_apart(tried, source)) {
            places.push(source);
            let near = &[terms.near, &[source]].concat();
            let next = attempt(seen, members, Terms { own_only: false, near, ..terms }, supply);
            outcome = if places.len() == 1 { next } else { next.or(outcome) };
        }
    }
    outcome
}

fn withdraw<T>(promises: &[Promise], supply: &mut Supply, then: T) -> T {
    promises.iter().for_each(|promise| supply[promise.source].promised -= 1);
    then
}

/// Whether Slurm would find the job other nodes of ours at once, if it were requeued.
fn can_be_placed_elsewhere(seen: &Snapshot, job: &Job, request: &Request, supply: &Supply) -> bool {
    let partitions = seen.config.partitions.iter().filter(|partition| partition.name == job.partition);
    let mut others =
        partitions.flat_map(|partition| &partition.node_sets).flat_map(|&id| &seen.config[id].sources);
    let has_room = |source: &Source| {
        let affordable = supply.allowance(seen, source).map_or(u32::MAX, |allowance| allowance.vms);
        supply[source].cooldown.is_none()
            && supply.room_in(seen, source).min(affordable) >= count(&job.nodes)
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

/// Finds the first node set that can give one node a VM. A node does not go back to buy from one that it has left
/// behind, so that its wait has an end.
fn find<'a>(
    seen: &Snapshot<'a>,
    request: &Request<'a>,
    record: &NodeRecord,
    terms: Terms,
    supply: &Supply,
) -> Result<Promise<'a>, (Failure, Prospect)> {
    let groups = seen.lenders.groups_for(request.set);
    let tried = record.sets_tried.min(groups.len() - 1);
    let groups = if terms.own_only { &groups[..1] } else { groups };
    let choose = |group, patient| choose(seen, request, record, group, Terms { patient, ..terms }, supply);
    let (mut found, mut denials) = (None, Vec::<(Failure, Prospect)>::new());
    for (position, group) in groups.iter().enumerate().skip(tried) {
        match choose(group, false) {
            Ok(promise) => {
                found = Some(Promise {
                    sets_tried: position,
                    borrowed_for: denials.pop().map(|it| it.0),
                    ..promise
                });
                break;
            }
            Err(more) => denials.extend(more),
        }
    }
    if found.as_ref().is_none_or(|promise| !promise.vm.exists()) && !(terms.own_only && tried > 0) {
        // A VM that a source has delivered late is better than one that is still to be bought. And with no other
        // prospect, a source that is only slow is worth waiting for.
        let patient = terms.patient && found.is_none();
        let earlier = groups.iter().take(if patient { groups.len() } else { tried });
        let mut promises = earlier.filter_map(|group| choose(group, patient).ok());
        if let Some(promise) = promises.find(|promise| patient || promise.vm.exists()) {
            found = Some(Promise { sets_tried: tried, ..promise });
        }
    }
    found.ok_or_else(|| {
        let prospect = denials.iter().map(|(_, prospect)| *prospect).max().unwrap_or(Prospect::None);
        let own = request.set.sources.iter().filter(|_| tried > 0);
        let earlier = own.filter_map(|source| Some(supply[source].cooldown.as_ref()?.reason.clone()));
        let mut failures = Vec::from_iter(earlier.chain(denials.into_iter().map(|(failure, _)| failure)));
        failures.dedup();
        (if failures.len() == 1 { failures.remove(0) } else { Failure::EverySource { failures } }, prospect)
    })
}

/// The best offer among the sources of one node set, or why each has none.
fn choose<'a>(
    seen: &Snapshot<'a>,
    request: &Request<'a>,
    record: &NodeRecord,
    group: &[&'a Source],
    terms: Terms,
    supply: &Supply,
) -> Result<Promise<'a>, Vec<(Failure, Prospect)>> {
    let asked = group.iter().filter(|source| terms.only.is_none_or(|only| only.id == source.id));
    let answers = Vec::from_iter(asked.map(|&it| (it, offer(seen, request, record, it, terms, supply))));
    let offers =
        Vec::from_iter(answers.iter().filter_map(|(source, answer)| Some((*source, *answer.as_ref().ok()?))));
    let Some((source, vm)) = choice::best(&offers, record.source.as_deref(), supply) else {
        return Err(answers.into_iter().filter_map(|(_, answer)| answer.err()).collect());
    };
    let is_cheaper = |other: &Source| (supply[other].price, other.id) < (supply[source].price, source.id);
    let cheaper =
        answers.into_iter().filter(|it| is_cheaper(it.0) && record.source.as_ref() != Some(&source.name));
    let why_not = |(other, answer): (_, Result<_, (Failure, _)>)| {
        answer.map_or_else(|(failure, _)| failure, |_| choice::why_not(other, vm, supply))
    };
    Ok(Promise { source, sets_tried: 0, vm, borrowed_for: None, passed_over: cheaper.map(why_not).collect() })
}

fn offer(
    seen: &Snapshot,
    request: &Request,
    record: &NodeRecord,
    source: &Source,
    terms: Terms,
    supply: &Supply,
) -> Result<Offer, (Failure, Prospect)> {
    let (stock, name) = (&supply[source], || source.name.clone());
    let last_read = seen.pool_of(source).observation.and_then(|observation| observation.tried);
    let confirmed = last_read >= Some(record.asked) || seen.now.since(record.asked) > RECHECK;
    // A node that Slurm has asked for already is served all the same, if it is declared for the size that it gets.
    if let Some(failure) = seen.awaited_change(source)
        && !seen.lenders.size_of(source).is_some_and(|size| request.node.shown.has_feature(size))
    {
        return Err((failure, if confirmed { Prospect::None } else { Prospect::AfterAnotherLook }));
    }
    // A job that Slurm has placed still gets its VMs, but a paused node set lends none to a later one.
    let was_paused_before = seen.paused_since(source.owner).is_some_and(|since| since < record.asked);
    if let Some(pause) =
        seen.pause(source.owner).filter(|_| was_paused_before && source.owner != request.set.id)
    {
        return Err((pause, Prospect::None));
    }
    if !seen.lenders.is_large_enough(source, request.node.shown) {
        return Err((Failure::SizeTooSmall { source: name() }, Prospect::None));
    }
    let must_be_near = |other: &&&Source| !terms.own_only || other.owner == source.owner;
    if terms.near.iter().filter(must_be_near).any(|other| seen.lenders.are_apart(source, other)) {
        return Err((Failure::SourceApart { source: name() }, Prospect::None));
    }
    if terms.dedicated_only && source.priority == Priority::Spot {
        return Err((Failure::EvictedTwice { source: name() }, Prospect::None));
    }
    if let Some(failure) = lack_of_room(seen, request, source, supply) {
        return Err((failure, Prospect::OnceVmsAreFree));
    }
    if stock.promised < stock.spares() {
        return Ok(if stock.promised < count(&stock.ready) { Offer::Ready } else { Offer::Booting });
    }
    if let Some(cooldown) = stock.cooldown.as_ref().filter(|it| !(terms.patient && it.cause == Cause::Slow)) {
        let prospect = if cooldown.cause == Cause::Access && !confirmed {
            Prospect::AfterAnotherLook
        } else {
            Prospect::None
        };
        return Err((cooldown.reason.clone(), prospect));
    }
    if !terms.patient && record.sources_left.contains(&source.name) {
        return Err((Failure::TriedAlready { source: name() }, Prospect::None));
    }
    match supply.allowance(seen, source).filter(|allowance| allowance.vms == 0) {
        Some(spent) => Err((Failure::Capped { cap: spent.cap }, Prospect::OnceBudgetIsFree)),
        None if stock.promised < stock.spares() + stock.ordered => Ok(Offer::Ordered),
        None => Ok(Offer::ToOrder),
    }
}

fn lack_of_room(seen: &Snapshot, request: &Request, source: &Source, supply: &Supply) -> Option<Failure> {
    let set = &seen.config[source.owner];
    // Slurm placed the job under an earlier `max_nodes`, so dropped nodes do not count against the present one.
    let dropped = || supply.total(set, |stock| stock.dropped) + seen.last_jobs_of(set.id);
    let is_full = match set.id == request.set.id && !request.node.shown.dynamic_cloud {
        true => supply
            .total(set, Stock::committed)
            .checked_sub(set.max_nodes)
            .is_some_and(|over| over >= dropped()),
        false => supply.room(set) == 0,
    };
    if is_full {
        Some(Failure::SourceFull { source: set.name.clone() })
    } else if source.max_vms < set.max_nodes && supply[source].committed() >= source.max_vms {
        Some(Failure::AtMaxVms { source: source.name.clone() })
    } else {
        let other = supply.used_instead(seen, source)?.name.clone();
        Some(Failure::OtherSourceInUse { source: source.name.clone(), other })
    }
}

//! Finds VMs for the waiting nodes, job by job, and binds a job's nodes once all of them have one.

use core::net::IpAddr;
use std::collections::{BTreeMap, HashSet};

use super::action::{Pace, UnderWay};
use super::draft::Draft;
use super::losses::Losses;
use super::node::follow::Request;
use super::promise::{self, Denial, Promise, PromisedVm, Prospect};
use super::snapshot::Snapshot;
use super::supply::{Supply, count};
use super::vm::change::VmChange;
use crate::config::{NodeSet, Source, SourceId};
use crate::model::event::EventKind;
use crate::model::ledger::{Cause, NodeRecord, NodeRecords, PoolRecords};
use crate::model::reasons::{Failure, Wait};
use crate::model::{Job, Time};

/// The nodes that one job waits for, or a single node that was powered up by hand.
struct Group<'r, 'a> {
    job: Option<&'a Job>,
    members: Vec<(&'r Request<'a>, &'r mut NodeRecord)>,
}

pub fn serve<'a>(
    seen: &Snapshot<'a>,
    requests: &[Request<'a>],
    supply: &mut Supply,
    pools: &mut PoolRecords,
    nodes: &mut NodeRecords,
    losses: &mut Losses,
    draft: &mut Draft,
) {
    // A job that still waits for Azure cannot use its ready VMs yet. A later job may take them, and leave its
    // own promise in exchange.
    let mut exchangeable: BTreeMap<SourceId, u32> = BTreeMap::new();
    let mut addresses_given = HashSet::new();
    for mut group in groups(seen, requests, nodes) {
        group.record_new_requests(seen.now, draft);
        for (request, _) in group.members.iter().filter(|(request, _)| !request.node.shown.dynamic_cloud) {
            supply[&request.set.source].reserved -= 1;
        }
        if let Some(failure) = group.overdue(seen) {
            group.fail(&failure, losses, draft);
            continue;
        }
        let promises = match group.promise_all(seen, supply) {
            Ok(promises) => promises,
            Err(refusal) => {
                group.wait_or_fail(seen, refusal, supply, losses, draft);
                continue;
            }
        };
        group.record_borrowing(&promises, draft);
        let unready = tally(promises.iter().filter(|promise| promise.vm != PromisedVm::Ready));
        let can_exchange = unready.iter().all(|(id, (_, vms))| exchangeable.get(id) >= Some(vms));
        if can_exchange && group.members.iter().all(|(request, _)| !request.fenced) {
            unready.iter().for_each(|(id, (_, vms))| *exchangeable.entry(*id).or_default() -= vms);
            group.bind(seen, &promises, supply, pools, &mut addresses_given, draft);
            continue;
        }
        if promises.iter().any(|promise| promise.vm == PromisedVm::ToBuy) {
            let ready = promises.iter().filter(|promise| promise.vm == PromisedVm::Ready);
            ready.for_each(|promise| *exchangeable.entry(promise.source.id).or_default() += 1);
        }
        group.keep_waiting(seen, &promises, supply, draft);
    }
}

/// The oldest job comes first, and the nodes without a job last.
fn groups<'r, 'a>(
    seen: &Snapshot<'a>,
    requests: &'r [Request<'a>],
    nodes: &'r mut NodeRecords,
) -> Vec<Group<'r, 'a>> {
    let by_name: BTreeMap<_, _> = requests.iter().map(|request| (request.node.name, request)).collect();
    let (mut by_job, mut alone) = (BTreeMap::new(), Vec::new());
    for member in nodes.iter_mut().filter_map(|(name, record)| Some((*by_name.get(name.as_str())?, record))) {
        match seen.jobs_on(member.0.node.name).first() {
            Some(&job) => {
                let group = by_job.entry((job.submitted, job.id));
                group.or_insert(Group { job: Some(job), members: Vec::new() }).members.push(member);
            }
            None => alone.push(Group { job: None, members: vec![member] }),
        }
    }
    by_job.into_values().chain(alone).collect()
}

/// How many of the promises each source has made.
fn tally<'p, 'a: 'p>(
    promises: impl IntoIterator<Item = &'p Promise<'a>>,
) -> BTreeMap<SourceId, (&'a Source, u32)> {
    let mut tally = BTreeMap::new();
    promises
        .into_iter()
        .for_each(|promise| tally.entry(promise.source.id).or_insert((promise.source, 0)).1 += 1);
    tally
}

/// Why a group cannot have all of its VMs.
struct GroupDenial<'a> {
    /// The node set of the first node for which there is no VM.
    set: &'a NodeSet,
    denial: Denial,
    some_were_promised: bool,
}

impl<'a> Group<'_, 'a> {
    fn record_new_requests(&self, now: Time, draft: &mut Draft) {
        let mut by_set: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (request, _) in self.members.iter().filter(|(_, record)| record.asked == now) {
            by_set.entry(&request.set.name).or_default().push(request.node.name.to_owned());
        }
        for (set, nodes) in by_set {
            draft.record(EventKind::Requested {
                pool: set.to_owned(),
                nodes,
                job: self.job.map(|job| job.id),
            });
        }
    }

    fn overdue(&self, seen: &Snapshot) -> Option<Failure> {
        let limit = seen.deadline.binding;
        let (_, record) = self.members.iter().find(|(_, record)| seen.now.since(record.asked) > limit)?;
        Some(Failure::GaveUp { seconds: limit.as_secs(), last_wait: record.waiting.clone().map(Box::new) })
    }

    fn fail(&self, failure: &Failure, losses: &mut Losses, draft: &mut Draft) {
        self.members
            .iter()
            .for_each(|(request, record)| losses.fail(request.node, &record.jobs, failure, draft));
    }

    /// Promises a VM to every node of the group, or to none.
    fn promise_all(
        &self,
        seen: &Snapshot<'a>,
        supply: &mut Supply,
    ) -> Result<Vec<Promise<'a>>, Box<GroupDenial<'a>>> {
        let mut promises: Vec<Promise> = Vec::new();
        for (request, record) in &self.members {
            let promise = promise::find(seen, request, record, supply).map_err(|denial| {
                promises.iter().for_each(|promise| supply[promise.source].promised -= 1);
                GroupDenial { set: request.set, denial, some_were_promised: !promises.is_empty() }
            })?;
            supply[promise.source].promised += 1;
            promises.push(promise);
        }
        Ok(promises)
    }

    fn wait_or_fail(
        &mut self,
        seen: &Snapshot<'a>,
        refusal: Box<GroupDenial<'a>>,
        supply: &Supply,
        losses: &mut Losses,
        draft: &mut Draft,
    ) {
        let GroupDenial { set, denial: Denial { failure, prospect }, some_were_promised } = *refusal;
        let asked = self.members.iter().map(|(_, record)| record.asked).min().unwrap_or(seen.now);
        let until = asked + set.source.allocation_timeout;
        // Failing its nodes would end a job that Slurm cannot requeue, so such a job waits while there is hope.
        let has_hope =
            prospect != Prospect::None && seen.now < until && self.job.is_some_and(|job| !job.requeueable);
        if has_hope || prospect == Prospect::AfterAnotherLook {
            seen.sources_of(set).for_each(|source| draft.watch(&source.key, Pace::Changing));
            for (_, record) in &mut self.members {
                record.waiting = Some(Wait::Obstacle { obstacle: failure.clone(), until });
            }
            return draft.under_way(UnderWay::Obstacle(failure));
        }
        if let Some(job) = self.job {
            if quota_is_too_small(seen, &set.source, supply) {
                losses.over_quota.push((job.id, set.source.name.clone()));
            }
            if prospect == Prospect::OnceBudgetIsFree && some_were_promised {
                losses.too_costly.push(job.id);
            }
        }
        self.fail(&failure, losses, draft);
    }

    fn record_borrowing(&mut self, promises: &[Promise], draft: &mut Draft) {
        let mut moved: BTreeMap<&str, (&Failure, Vec<String>)> = BTreeMap::new();
        for ((request, record), promise) in self.members.iter_mut().zip(promises) {
            record.sources_tried = promise.position;
            if let Some(failure) = &promise.passed_over {
                moved
                    .entry(&promise.source.name)
                    .or_insert((failure, Vec::new()))
                    .1
                    .push(request.node.name.to_owned());
            }
        }
        for (source, (failure, nodes)) in moved {
            draft.record(EventKind::Borrowing { pool: source.to_owned(), nodes, reason: failure.clone() });
        }
    }

    fn bind(
        &mut self,
        seen: &Snapshot,
        promises: &[Promise],
        supply: &mut Supply,
        pools: &mut PoolRecords,
        addresses_given: &mut HashSet<IpAddr>,
        draft: &mut Draft,
    ) {
        for ((request, record), &Promise { source, .. }) in self.members.iter_mut().zip(promises) {
            let (stock, pool) = (&mut supply[source], seen.pool_of(source));
            let Some(id) = stock.ready.pop() else { continue };
            // Batch pools in different networks can hand out the same address.
            let address = pool.listing.and_then(|listing| listing.vms.get(&id)?.address);
            let address = address.filter(|address| addresses_given.insert(*address));
            let Some((address, vm)) =
                address.zip(pools.get_mut(&pool.key).and_then(|it| it.vms.get_mut(&id)))
            else {
                stock.booting.push(id);
                continue;
            };
            (stock.promised, stock.serving) = (stock.promised - 1, stock.serving + 1);
            VmChange::bind(request.node, address).apply(pool, &id, vm, seen.now, draft);
            record.waiting = Some(Wait::Registration { until: seen.now + source.boot_timeout });
            draft.set_address(request.node.name, Some(address));
            draft.announce(request.node.name, address);
        }
    }

    fn keep_waiting(
        &mut self,
        seen: &Snapshot<'a>,
        promises: &[Promise],
        supply: &mut Supply,
        draft: &mut Draft,
    ) {
        for ((request, record), promise) in self.members.iter_mut().zip(promises) {
            let (source, stock) = (promise.source.name.clone(), &supply[promise.source]);
            record.waiting = Some(match promise.vm {
                _ if request.fenced => Wait::RemovalOfFailedVm,
                PromisedVm::Ready => Wait::OtherVmsOfJob,
                PromisedVm::Booting => Wait::Boot { source, until: stock.boot_deadline },
                PromisedVm::ToBuy => {
                    let then =
                        seen.sources_of(request.set).nth(promise.position + 1).map(|next| next.name.clone());
                    Wait::Allocation { source, until: stock.allocation_deadline, then }
                }
            });
        }
        for (source, vms) in tally(promises).into_values() {
            if let Some((_, share)) =
                seen.config[source.owner].overallocate.range(..=count(promises)).next_back()
            {
                // In floating point, 20 x 0.1 is a shade over 2.
                let extra = (f64::from(vms) * share - 1e-9).ceil() as u32;
                supply[source].extra = supply[source].extra.saturating_add(extra);
            }
            draft.watch(&source.key, Pace::Changing);
            draft.under_way(UnderWay::Purchase(source.name.clone()));
        }
    }
}

/// Quota ran out although no other job holds any, so waiting will not help.
fn quota_is_too_small(seen: &Snapshot, source: &Source, supply: &Supply) -> bool {
    let mut same_account =
        seen.config.sources().filter(|other| other.account.endpoint == source.account.endpoint);
    supply[source].cooldown.as_ref().is_some_and(|cooldown| cooldown.cause == Cause::Quota)
        && same_account.all(|other| supply[other].committed() == 0)
}

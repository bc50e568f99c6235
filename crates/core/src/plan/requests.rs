//! Finds VMs for the waiting nodes, job by job, and binds a job's nodes once all of them have one.

use core::net::IpAddr;
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::action::{Because, Pace, UnderWay};
use super::budget;
use super::choice::{self, Offer};
use super::draft::Draft;
use super::losses::{Losses, force_off};
use super::node::report::NodeReport;
use super::node::state::{Grace, is_out_of_use};
use super::promise::{self, Denial, Member, Promise, Prospect};
use super::snapshot::Snapshot;
use super::sourcing;
use super::supply::{Stock, Supply, count};
use super::vm::change::VmChange;
use crate::config::{NodeSet, Source, SourceId};
use crate::model::event::EventKind;
use crate::model::ledger::{Cause, NodeRecords, PoolRecords, Restraint};
use crate::model::reasons::{Failure, Wait};
use crate::model::{Job, JobId, NodeUpdate, Time};

/// A pause has drained its nodes within this time.
const PAUSE_TAKES: Duration = Duration::from_secs(3);

/// The nodes that one job waits for, or a single node without a job.
struct Group<'r, 'a> {
    job: Option<&'a Job>,
    members: Vec<Member<'r, 'a>>,
}

/// Groups in the order of their turns: the oldest job first, and the nodes without a job last.
#[derive(Default)]
struct Queue<'r, 'a>(BTreeMap<(bool, Time, JobId, &'a str), Group<'r, 'a>>);

impl<'r, 'a> Queue<'r, 'a> {
    fn add(&mut self, job: Option<&'a Job>, member: Member<'r, 'a>) {
        let turn =
            job.map_or((true, Time(0), 0, member.0.node.name), |job| (false, job.submitted, job.id, ""));
        self.0.entry(turn).or_insert(Group { job, members: Vec::new() }).members.push(member);
    }
}

pub fn serve<'a>(
    seen: &Snapshot<'a>,
    report: &NodeReport<'a>,
    supply: &mut Supply,
    pools: &mut PoolRecords,
    nodes: &mut NodeRecords,
    losses: &mut Losses,
    draft: &mut Draft,
) {
    let by_name: BTreeMap<_, _> =
        report.requests.iter().map(|request| (request.node.name, request)).collect();
    let mut queue = Queue::default();
    for member in nodes.iter_mut().filter_map(|(name, record)| Some((*by_name.get(name.as_str())?, record))) {
        queue.add(seen.jobs_on(member.0.node.name).first().copied(), member);
    }
    queue.0.values().for_each(|group| group.record_new_requests(seen.now, draft));

    // A job that still waits for Azure cannot use its ready VMs yet. A later job may take them, and leave its
    // own promise in exchange.
    let mut exchangeable: BTreeMap<SourceId, u32> = BTreeMap::new();
    let mut addresses_given = HashSet::new();
    while let Some((_, mut group)) = queue.0.pop_first() {
        group.members.iter().for_each(|(request, _)| supply.unreserve(request));
        if group.is_not_worth_a_vm(seen, supply, draft) {
            continue;
        }
        let placed =
            group.job.and_then(|job| report.sources_of_jobs.get(&job.id)).map_or(&[][..], Vec::as_slice);
        let given_up = group
            .lost_its_only_try()
            .or_else(|| group.overdue(seen))
            .or_else(|| group.refusal_for_a_pause(seen));
        let outcome = match given_up.or_else(|| group.refusal_for_its_account(seen, losses)) {
            Some(failure) => Err(Some(failure)),
            None => promise::all(seen, group.job, &group.members, placed, supply)
                .map_err(|denial| group.failure_unless_it_waits(seen, *denial, supply, losses, draft)),
        };
        let promises = match outcome {
            Ok(promises) => promises,
            Err(None) => {
                group.members.iter().for_each(|(request, _)| supply.reserve(request));
                continue;
            }
            Err(Some(failure)) => {
                group.fail(seen, &failure, &mut queue, supply, losses, draft);
                continue;
            }
        };
        sourcing::record(seen, &mut group.members, &promises, supply, draft);
        let unready = tally(promises.iter().filter(|promise| promise.vm != Offer::Ready));
        let can_exchange =
            unready.iter().all(|(id, (_, vms))| exchangeable.get(id) >= Some(vms) && !group.is_live_check());
        if can_exchange && group.members.iter().all(|(request, _)| !request.fenced) {
            unready.iter().for_each(|(id, (_, vms))| *exchangeable.entry(*id).or_default() -= vms);
            group.bind(seen, &promises, supply, pools, &mut addresses_given, draft);
            continue;
        }
        if promises.iter().any(|promise| !promise.vm.exists()) {
            let ready = promises.iter().filter(|promise| promise.vm == Offer::Ready);
            ready.for_each(|promise| *exchangeable.entry(promise.source.id).or_default() += 1);
        }
        group.keep_waiting(seen, &promises, supply, draft);
    }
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

impl<'r, 'a> Group<'r, 'a> {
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
                submitted: self.job.filter(|job| job.restarts == 0).map(|job| job.submitted),
            });
        }
    }

    fn is_live_check(&self) -> bool {
        self.job.is_some_and(Job::is_live_check)
    }

    fn lost_its_only_try(&self) -> Option<Failure> {
        self.members.iter().find_map(|(_, record)| record.lost_vm.clone()).filter(|_| self.is_live_check())
    }

    fn overdue(&self, seen: &Snapshot) -> Option<Failure> {
        let limit = seen.deadline.binding;
        let (_, record) = self.members.iter().find(|(_, record)| seen.now.since(record.asked) > limit)?;
        Some(Failure::GaveUp { seconds: limit.as_secs(), last_wait: record.waiting.clone().map(Box::new) })
    }

    /// Someone has resumed a paused node, and Slurm has placed a job there. Only one that can wait is turned away.
    fn refusal_for_a_pause(&self, seen: &Snapshot) -> Option<Failure> {
        let placed = self.job.filter(|job| job.requeueable)?.started?;
        let is_late =
            |set: &&NodeSet| seen.paused_since(set.id).is_some_and(|since| placed > since + PAUSE_TAKES);
        seen.pause(self.members.iter().map(|(request, _)| request.set).find(is_late)?.id)
    }

    /// A job that was promised its VMs before the budget ran out still gets them.
    fn refusal_for_its_account(&self, seen: &Snapshot, losses: &mut Losses) -> Option<Failure> {
        let job = self.job.filter(|_| self.members.iter().all(|(_, record)| record.waiting.is_none()))?;
        let cap = seen.spent.cap_of(job)?.clone();
        losses.too_large.push(job.id);
        losses.unpaid.push((job.leader.unwrap_or(job.id), Restraint::Held));
        Some(Failure::Capped { cap })
    }

    /// Set if the VMs that the job lacks cost more than the cluster's hourly cap leaves.
    fn over_the_cap(&self, seen: &Snapshot, supply: &Supply) -> Option<Restraint> {
        let (mut vms, spending) = (BTreeMap::new(), &seen.observed.spending);
        let cheapest =
            |set: &'a NodeSet| set.sources.iter().min_by(|one, other| choice::by_price(supply, one, other));
        let sources = self.members.iter().filter_map(|(request, _)| cheapest(request.set));
        sources.for_each(|source| *vms.entry(source.name.clone()).or_default() += 1);
        let left = budget::left_of_the_hour(seen.config, spending, |source| supply[source].committed())?;
        let needs = budget::cost_of(seen.config, spending, &vms);
        (needs > left).then_some(Restraint::OverTheCap { vms, left, released: None })
    }

    /// A node whose job has gone takes a VM that was bought for it already, but nothing more is bought.
    fn is_not_worth_a_vm(&self, seen: &Snapshot, supply: &Supply, draft: &mut Draft) -> bool {
        let Some((request, _)) = self.members.first().filter(|(request, _)| request.abandoned.is_some())
        else {
            return false;
        };
        let (set, stocks) = (request.set, || request.set.sources.iter().map(|source| &supply[source]));
        let has_none = supply.total(set, |stock| stock.spares().saturating_sub(stock.promised)) <= set.warm
            || self.overdue(seen).is_some();
        let is_over = request.abandoned == Some(Grace::Over) && !stocks().any(|stock| stock.is_allocating);
        if has_none && (is_over || stocks().all(Stock::is_closed)) {
            // Only force ends POWERING_UP. The gentle request goes first, so that no job is placed there meanwhile.
            match is_out_of_use(request.node.shown) {
                true => force_off(request.node, Because::JobHasGone, draft),
                false => {
                    draft.update_node(request.node.name, NodeUpdate::PowerDownWhenIdle, Because::JobHasGone)
                }
            }
        }
        has_none.then(|| draft.under_way(UnderWay::PowerDown));
        has_none
    }

    /// Fails the nodes that only this job waits for, which takes it off the others. Those go to their next job.
    fn fail(
        self,
        seen: &Snapshot<'a>,
        failure: &Failure,
        queue: &mut Queue<'r, 'a>,
        supply: &mut Supply,
        losses: &mut Losses,
        draft: &mut Draft,
    ) {
        for (request, record) in self.members {
            let mut later = seen
                .jobs_on(request.node.name)
                .iter()
                .skip_while(|it| Some(it.id) != self.job.map(|job| job.id));
            match later.nth(1) {
                Some(&job) => {
                    supply.reserve(request);
                    queue.add(Some(job), (request, record));
                }
                None => losses.fail(request.node, &record.jobs, failure, draft),
            }
        }
    }

    fn failure_unless_it_waits(
        &mut self,
        seen: &Snapshot<'a>,
        denial: Denial<'a>,
        supply: &Supply,
        losses: &mut Losses,
        draft: &mut Draft,
    ) -> Option<Failure> {
        let Denial { set, failure, prospect, some_were_promised } = denial;
        let asked = self.members.iter().map(|(_, record)| record.asked).min().unwrap_or(seen.now);
        let (sources, until) =
            (|| seen.lenders.sources_of(set), asked + set.first_source().allocation_timeout);
        // Failing its nodes would end a job that Slurm cannot requeue, so such a job waits while there is hope.
        let has_hope =
            prospect != Prospect::None && seen.now < until && self.job.is_some_and(|job| !job.requeueable);
        if has_hope || prospect == Prospect::AfterAnotherLook {
            sources().for_each(|source| draft.watch(&source.key, Pace::Changing));
            for (_, record) in &mut self.members {
                record.waiting = Some(Wait::Obstacle { obstacle: failure.clone(), until });
            }
            draft.under_way(UnderWay::Obstacle(failure));
            return None;
        }
        if let Some(job) = self.job {
            if set.sources.iter().all(|source| quota_is_too_small(seen, source, supply)) {
                losses.over_quota.push((job.id, set.name.clone()));
            }
            let has_closed_since =
                |source: &Source| supply[source].cooldown.as_ref().is_some_and(|it| it.since >= asked);
            if some_were_promised
                && (prospect == Prospect::OnceBudgetIsFree || !sources().any(has_closed_since))
            {
                losses.too_large.push(job.id);
                let over = self.over_the_cap(seen, supply).filter(|_| job.requeueable);
                losses.unpaid.extend(over.map(|over| (job.leader.unwrap_or(job.id), over)));
            }
        }
        Some(failure)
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
                Offer::Ready => Wait::OtherVmsOfJob,
                Offer::Booting => Wait::Boot { source, until: stock.boot_deadline },
                Offer::Ordered | Offer::ToOrder if stock.cooldown.is_some() => {
                    Wait::SlowAllocation { source, until: record.asked + seen.deadline.binding }
                }
                Offer::Ordered | Offer::ToOrder => {
                    let is_open = |next: &&&Source| {
                        supply[**next].cooldown.is_none()
                            && next.name != source
                            && !record.sources_left.contains(&next.name)
                    };
                    let mut later =
                        seen.lenders.groups_for(request.set).iter().skip(promise.sets_tried).flatten();
                    let then = later.find(is_open).map(|next| next.name.clone());
                    Wait::Allocation { source, until: stock.allocation_deadline, then }
                }
            });
        }
        for (source, vms) in tally(promises).into_values() {
            if let Some((_, share)) =
                seen.config[source.owner].overallocate.range(..=count(promises)).next_back()
                && !self.is_live_check()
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

//! Finds a VM for each waiting name, job by job, and binds a job's names once all of them have one.

use core::net::IpAddr;
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::action::Pace;
use super::names::{Failures, Request};
use super::round::Round;
use super::stock::{Stock, count};
use crate::model::event::EventKind;
use crate::model::ledger::Cause;
use crate::model::{Job, Time};

/// How long a request waits for a new look at a set that was unusable, in case it has been put right.
const RECHECK: Duration = Duration::from_secs(5);

/// The names that one job waits for, or a single name that was powered up by hand.
struct Group<'r, 'a> {
    job: Option<&'a Job>,
    requests: Vec<&'r Request<'a>>,
}

/// A promise of one VM.
struct Promise {
    source: usize,
    /// The source's place in the name's fallback chain.
    place: usize,
    supply: Supply,
    /// Why the sets before it were passed over.
    passed_over: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Supply {
    Ready,
    Booting,
    ToBuy,
}

/// Why a set has no VM for a name.
struct Lack {
    reason: String,
    kind: LackKind,
}

#[derive(Clone, Copy, PartialEq)]
enum LackKind {
    Failed,
    /// It may pass by itself, so a job that failing would kill waits instead.
    Passing,
    /// Like `Passing`, and the cause is a budget.
    Capped,
    /// Like `Capped`, although the budget has room for some of the job's VMs.
    TooCostly,
    /// The set was unusable when last read, which was before this request.
    Unconfirmed,
}

impl<'a> Round<'a> {
    pub(super) fn serve_requests(&mut self, requests: &[Request<'a>], stocks: &mut [Stock]) {
        let mut failures = Failures::new();
        // Ready VMs promised to jobs that still wait for Azure. A later job may swap its own promise for one.
        let mut loose = vec![0; stocks.len()];
        let mut addresses = HashSet::new();
        for group in self.group(requests) {
            self.note_new_requests(&group);
            for request in group.requests.iter().filter(|request| !request.name.node.dynamic_cloud) {
                stocks[request.set].reserved -= 1;
            }
            if let Some(reason) = group.requests.iter().find_map(|request| self.given_up(request.name.name)) {
                failures.entry(reason).or_default().extend(group.requests.iter().map(|request| request.name));
                continue;
            }
            let promises = match self.promise_all(&group, stocks) {
                Ok(promises) => promises,
                Err((set, lack)) => {
                    self.refuse(&group, set, lack, stocks, &mut failures);
                    continue;
                }
            };
            self.note_borrowing(&group, &promises);
            let mut unready: BTreeMap<usize, u32> = BTreeMap::new();
            for promise in promises.iter().filter(|promise| promise.supply != Supply::Ready) {
                *unready.entry(promise.source).or_default() += 1;
            }
            let fenced = group.requests.iter().any(|request| request.fenced);
            if !fenced && unready.iter().all(|(&source, &missing)| missing <= loose[source]) {
                unready.iter().for_each(|(&source, missing)| loose[source] -= missing);
                self.bind_group(&group, &promises, stocks, &mut addresses);
                continue;
            }
            if promises.iter().any(|promise| promise.supply == Supply::ToBuy) {
                let ready = promises.iter().filter(|promise| promise.supply == Supply::Ready);
                ready.for_each(|promise| loose[promise.source] += 1);
            }
            self.keep_waiting(&group, &promises, stocks);
        }
        self.fail_names(failures);
    }

    /// Oldest job first, and then the names without one.
    fn group<'r>(&self, requests: &'r [Request<'a>]) -> Vec<Group<'r, 'a>> {
        let mut by_job: BTreeMap<_, Group> = BTreeMap::new();
        let mut alone = Vec::new();
        for request in requests {
            match self.jobs_on.get(request.name.name).and_then(|jobs| jobs.first()) {
                Some(&job) => {
                    let group = by_job.entry((job.submitted, job.id));
                    group.or_insert(Group { job: Some(job), requests: Vec::new() }).requests.push(request);
                }
                None => alone.push(Group { job: None, requests: vec![request] }),
            }
        }
        by_job.into_values().chain(alone).collect()
    }

    fn asked(&self, request: &Request) -> Time {
        self.ledger.nodes.get(request.name.name).map_or(self.now, |record| record.asked)
    }

    fn note_new_requests(&mut self, group: &Group) {
        let mut by_set: BTreeMap<usize, Vec<String>> = BTreeMap::new();
        for request in group.requests.iter().filter(|request| self.asked(request) == self.now) {
            by_set.entry(request.set).or_default().push(request.name.name.to_owned());
        }
        for (set, nodes) in by_set {
            let (pool, job) = (self.config.node_sets[set].name.clone(), group.job.map(|job| job.id));
            self.plan.events.push(EventKind::Requested { pool, nodes, job });
        }
    }

    /// Promises a VM to every name of the group, or to none.
    fn promise_all(&self, group: &Group, stocks: &mut [Stock]) -> Result<Vec<Promise>, (usize, Lack)> {
        let mut promises: Vec<Promise> = Vec::new();
        for request in &group.requests {
            match self.promise(request, stocks) {
                Ok(promise) => {
                    stocks[promise.source].promised += 1;
                    promises.push(promise);
                }
                Err(mut lack) => {
                    if lack.kind == LackKind::Capped && !promises.is_empty() {
                        lack.kind = LackKind::TooCostly;
                    }
                    promises.iter().for_each(|promise| stocks[promise.source].promised -= 1);
                    return Err((request.set, lack));
                }
            }
        }
        Ok(promises)
    }

    fn promise(&self, request: &Request, stocks: &[Stock]) -> Result<Promise, Lack> {
        let passed = self.ledger.nodes.get(request.name.name).map_or(0, |record| record.passed);
        let last = self.chain(request.set).count() - 1;
        let mut lacks: Vec<Lack> = Vec::new();
        for (place, source) in self.chain(request.set).enumerate().skip(passed.min(last)) {
            match self.supply(request, source, stocks) {
                Ok(supply) => {
                    let passed_over = lacks.pop().map(|lack| lack.reason);
                    return Ok(Promise { source, place, supply, passed_over });
                }
                Err(lack) => lacks.push(lack),
            }
        }
        let has = |kind| lacks.iter().any(|lack| lack.kind == kind);
        let kind =
            [LackKind::Unconfirmed, LackKind::Capped, LackKind::Passing].into_iter().find(|&kind| has(kind));
        let earlier =
            self.cooldown(request.set).filter(|_| passed.min(last) > 0).map(|cooldown| &cooldown.reason);
        let reasons: Vec<&str> =
            earlier.into_iter().chain(lacks.iter().map(|lack| &lack.reason)).map(String::as_str).collect();
        Err(Lack { reason: reasons.join("; "), kind: kind.unwrap_or(LackKind::Failed) })
    }

    fn supply(&self, request: &Request, source: usize, stocks: &[Stock]) -> Result<Supply, Lack> {
        let (pool, stock) = (&self.config.node_sets[source], &stocks[source]);
        let own = source == request.set && !request.name.node.dynamic_cloud;
        if (own && stock.committed() >= pool.max_nodes) || (!own && self.room(source, stocks) == 0) {
            return Err(Lack {
                reason: format!("pool {} is at its max_nodes", pool.name),
                kind: LackKind::Passing,
            });
        }
        if stock.promised < count(&stock.ready) {
            return Ok(Supply::Ready);
        }
        if stock.promised < stock.spares() {
            return Ok(Supply::Booting);
        }
        if let Some(cooldown) = self.cooldown(source) {
            let tried = self.sight(&pool.source.key).and_then(|sight| sight.tried);
            let confirmed =
                tried >= Some(self.asked(request)) || self.now.since(self.asked(request)) > RECHECK;
            let unconfirmed = cooldown.cause == Cause::Access && !confirmed;
            let kind = if unconfirmed { LackKind::Unconfirmed } else { LackKind::Failed };
            return Err(Lack { reason: cooldown.reason.clone(), kind });
        }
        match self.allowance(source, stocks) {
            Some(allowance) if allowance.vms == 0 => {
                Err(Lack { reason: allowance.reason, kind: LackKind::Capped })
            }
            _ => Ok(Supply::ToBuy),
        }
    }

    fn refuse(
        &mut self,
        group: &Group<'_, 'a>,
        set: usize,
        lack: Lack,
        stocks: &[Stock],
        failures: &mut Failures<'a>,
    ) {
        let pool = &self.config.node_sets[set];
        let waited = group.requests.iter().map(|request| self.now.since(self.asked(request))).max();
        let fragile = group.job.is_some_and(|job| !job.requeueable);
        let wait = match lack.kind {
            LackKind::Failed => false,
            LackKind::Passing | LackKind::Capped | LackKind::TooCostly => {
                fragile && waited < Some(pool.source.allocation_timeout)
            }
            LackKind::Unconfirmed => true,
        };
        if wait {
            for source in self.chain(set) {
                self.watch(&self.config.node_sets[source].source.key, Pace::Changing);
            }
            for request in &group.requests {
                self.note_waiting(request, &lack.reason);
            }
            return self.wait(lack.reason);
        }
        if let Some(job) = group.job.filter(|_| self.quota_is_too_small(set, stocks)) {
            self.note_over_quota(job.id, &pool.name);
        }
        if let Some(job) = group.job.filter(|_| lack.kind == LackKind::TooCostly) {
            self.ledger.jobs.entry(job.id).or_default().too_costly = true;
        }
        failures.entry(lack.reason).or_default().extend(group.requests.iter().map(|request| request.name));
    }

    /// Quota ran out although no other job holds any, so waiting will not help.
    fn quota_is_too_small(&self, set: usize, stocks: &[Stock]) -> bool {
        let endpoint = &self.config.node_sets[set].source.account.endpoint;
        let mut account = self
            .config
            .node_sets
            .iter()
            .zip(stocks)
            .filter(|(pool, _)| pool.source.account.endpoint == *endpoint);
        self.cooldown(set).is_some_and(|cooldown| cooldown.cause == Cause::Quota)
            && account.all(|(_, stock)| stock.committed() == 0)
    }

    fn note_borrowing(&mut self, group: &Group, promises: &[Promise]) {
        let mut moved: BTreeMap<(usize, &String), Vec<String>> = BTreeMap::new();
        for (request, promise) in group.requests.iter().zip(promises) {
            let Some(record) = self.ledger.nodes.get_mut(request.name.name) else { continue };
            record.passed = promise.place;
            if let Some(reason) = &promise.passed_over {
                moved.entry((promise.source, reason)).or_default().push(request.name.name.to_owned());
            }
        }
        for ((source, reason), nodes) in moved {
            let pool = self.config.node_sets[source].name.clone();
            self.plan.events.push(EventKind::Borrowing { pool, nodes, reason: reason.clone() });
        }
    }

    fn bind_group(
        &mut self,
        group: &Group,
        promises: &[Promise],
        stocks: &mut [Stock],
        given: &mut HashSet<IpAddr>,
    ) {
        for (request, promise) in group.requests.iter().zip(promises) {
            let stock = &mut stocks[promise.source];
            let Some(at) = stock.ready.pop() else { continue };
            let address = self.view(&at.pool).and_then(|view| view.vms.get(&at.id)?.address);
            // Pools in different networks can hand out the same address.
            let Some(address) = address.filter(|address| given.insert(*address)) else {
                stock.booting.push(at);
                continue;
            };
            (stock.promised, stock.serving) = (stock.promised - 1, stock.serving + 1);
            self.bind(&request.name, &at, address);
            self.updates.address(request.name.name, address);
            self.plan.announce.push((request.name.name.to_owned(), address));
            self.note_waiting(request, "slurmd to register");
        }
        self.wait("VMs have their names, and slurmd has yet to register");
    }

    fn keep_waiting(&mut self, group: &Group, promises: &[Promise], stocks: &mut [Stock]) {
        let mut shares: BTreeMap<usize, u32> = BTreeMap::new();
        for (request, promise) in group.requests.iter().zip(promises) {
            *shares.entry(promise.source).or_default() += 1;
            let pool = &self.config.node_sets[promise.source].name;
            let waiting = match promise.supply {
                _ if request.fenced => "its failed VM to be removed".to_owned(),
                Supply::Ready => "the job's other VMs".to_owned(),
                Supply::Booting => format!("a VM of pool {pool} to boot"),
                Supply::ToBuy => format!("Azure to allocate a VM in pool {pool}"),
            };
            self.note_waiting(request, &waiting);
        }
        for (source, share) in shares {
            let pool = &self.config.node_sets[source];
            if let Some((_, fraction)) = pool.overallocate.range(..=count(promises)).next_back() {
                // 20 x 0.1 is a shade over 2 in floating point.
                let extra = (f64::from(share) * fraction - 1e-9).ceil() as u32;
                stocks[source].extra = stocks[source].extra.saturating_add(extra);
            }
            self.watch(&pool.source.key, Pace::Changing);
            self.wait(format!("nodes wait for VMs of pool {}", pool.name));
        }
    }

    fn note_waiting(&mut self, request: &Request, waiting: &str) {
        if let Some(record) = self.ledger.nodes.get_mut(request.name.name) {
            record.waiting = Some(waiting.to_owned());
        }
    }
}

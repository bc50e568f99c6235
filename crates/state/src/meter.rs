//! Running sums of the history, so that nobody has to read all of it to know what has been spent.
//!
//! A VM's time is added to the sums once no more is to be heard of it. A [`Reading`] adds the rest to a copy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::claims::{Claims, LATE_DELIVERY};
use crate::fleet::{Fleet, NEVER, VmLife};
use crate::history::{Bookmark, Events};
use crate::prices::PriceBook;
use crate::rate::Rate;
use crate::reading::{Period, RECENT_DAYS, Reading};
use crate::split::split;
use crate::spread::Pot;
use crate::tally::Tally;
use azbatch_core::config::Config;
use azbatch_core::model::event::{Event, EventKind, JobRun};
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{DAY, JobId, Time};

/// The history may learn this late of a job that a VM ran.
const GRACE: Duration = Duration::from_secs(15 * 60);
/// A VM whose end was never recorded is waited for so long, since a lost ledger may bring it back.
const LOST_AFTER: Duration = Duration::from_secs(40 * 24 * 3600);
/// While a long history is read, finished VMs are summed up after every so many events.
const BATCH: usize = 4096;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Meter {
    pub tally: Tally,
    pub bookmark: Bookmark,
    books: Books,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Books {
    fleet: Fleet,
    /// The names of payers.
    accounts: Vec<String>,
    /// The starts and ends that Slurm gave to jobs which ended while they waited for their nodes.
    never_ran: BTreeSet<(JobId, Time, Time)>,
    /// Those of them whose VMs may still be to come.
    orders: Vec<JobRun>,
    sums: Sums,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Sums {
    first: Option<Time>,
    periods: BTreeMap<Time, Period>,
    /// For each product, the time up to which it has been priced, and the fingerprint of those prices.
    priced: BTreeMap<usize, (Time, u64)>,
    /// A VM has turned out to have ended before the time up to which it was counted.
    are_too_high: bool,
}

/// All that a meter goes by, besides the history.
#[derive(Clone, Copy)]
pub struct Basis<'a> {
    pub config: &'a Config,
    pub ledger: &'a Ledger,
    pub book: &'a PriceBook,
    /// The runs that have not reached the history yet, each up to when it was last seen.
    pub running: &'a [JobRun],
    pub now: Time,
}

impl Meter {
    /// Reads on for about `most` bytes, and gives how many it read. It starts afresh if its sums no longer hold.
    pub fn advance(&mut self, history: &impl Events, basis: Basis, most: u64) -> Result<u64> {
        if !(history.holds(&self.bookmark) && self.books.hold(basis)) {
            *self = Meter::default();
        }
        let Meter { tally, bookmark, books } = self;
        let (mut runs, mut count, mut last) = (Vec::new(), 0, basis.now);
        let read = history.follow(bookmark, most, &mut |event: Event| {
            tally.add(&event);
            books.fleet.add(&event);
            match event.kind {
                EventKind::JobRan(run) => runs.push(run),
                EventKind::JobNeverRan(run) => {
                    books.never_ran.insert((run.job, run.started, run.ended));
                    books.orders.push(run);
                }
                _ => {}
            }
            (count, last) = (count + 1, event.at.min(basis.now));
            if count % BATCH == 0 {
                books.claim(&std::mem::take(&mut runs));
                books.sum_up_old_vms(basis, last, Time(i64::MIN));
            }
        });
        if count > 0 {
            books.claim(&runs);
            let is_at_the_end = read.as_ref().is_ok_and(|&read| read < most);
            books.sum_up_old_vms(basis, if is_at_the_end { basis.now } else { last }, Time(i64::MIN));
        }
        read
    }

    /// Sums up what VMs that still run have done so far. This needs the whole history read, and every job in
    /// `basis.running` that is not in it.
    pub fn settle(&mut self, basis: Basis) {
        self.books.catch_up(basis);
        self.books.sum_up_all_vms(basis, basis.now - GRACE);
        self.books.sum_up_old_vms(basis, basis.now, basis.now - LOST_AFTER);
    }

    pub fn reading(&self, basis: Basis) -> Reading {
        let mut books = self.books.clone();
        books.catch_up(basis);
        books.sum_up_all_vms(basis, basis.now);
        let Books { mut fleet, accounts, mut sums, .. } = books;
        let awaits_a_job = |life: &mut VmLife| {
            let (counted, pot) = life.counted.as_deref().filter(|_| life.closed.is_none())?;
            let has_no_payer = pot.charged.is_empty() && life.orderer_on(day_ending_at(*counted)).is_none();
            let is_today = day_ending_at(*counted) == basis.now.start_of_day();
            (is_today && has_no_payer).then_some((life.product, pot.left))
        };
        let undecided = fleet.lives().filter_map(awaits_a_job).collect();
        fleet.lives().for_each(|life| sums.close_last_day(life));
        let products = fleet.products().to_vec();
        Reading { now: basis.now, first: sums.first, periods: sums.periods, products, accounts, undecided }
    }
}

impl Books {
    /// The sums are void once a past price or the clock has changed, or a budget starts among merged days.
    fn hold(&self, basis: Basis) -> bool {
        let is_priced_alike = |(&product, &(until, fingerprint)): (&usize, &(Time, u64))| {
            let rate = basis.book.rate(&basis.config.currency, &self.fleet.products()[product]);
            until <= basis.now && rate.fingerprint(until) == fingerprint
        };
        let is_cut_at = |start: Time| {
            self.sums.periods.range(..start).next_back().is_none_or(|(_, it)| it.last_day < start)
        };
        !self.sums.are_too_high
            && self.sums.priced.iter().all(is_priced_alike)
            && starts(basis).all(is_cut_at)
    }

    fn rates(&self, basis: Basis) -> Vec<Rate> {
        self.fleet.products().iter().map(|product| basis.book.rate(&basis.config.currency, product)).collect()
    }

    fn catch_up(&mut self, basis: Basis) {
        self.fleet.catch_up(basis.config, basis.ledger, basis.now);
        self.claim(basis.running);
    }

    fn claim(&mut self, runs: &[JobRun]) {
        if runs.is_empty() && self.orders.is_empty() {
            return;
        }
        let mut claims = Claims::new(self.fleet.lives().collect());
        let has_run = |run: &&JobRun| {
            self.never_ran
                .range((run.job, run.started, Time(i64::MIN))..(run.job, run.started, NEVER))
                .next()
                .is_none()
        };
        let mut payer_of = |run: &JobRun| {
            let known = self.accounts.iter().position(|name| name.eq_ignore_ascii_case(&run.account));
            known.unwrap_or_else(|| {
                self.accounts.push(run.account.to_ascii_lowercase());
                self.accounts.len() - 1
            }) as u32
        };
        runs.iter().filter(has_run).for_each(|run| _ = claims.add(run, || payer_of(run)));
        self.orders.iter().for_each(|wait| claims.add_order(wait, payer_of(wait)));
    }

    fn sum_up_all_vms(&mut self, basis: Basis, until: Time) {
        let rates = self.rates(basis);
        self.fleet.lives().for_each(|life| self.sums.count(life, &rates[life.product], until));
    }

    /// `now` is the time that the history has reached.
    fn sum_up_old_vms(&mut self, basis: Basis, now: Time, lost: Time) {
        let rates = self.rates(basis);
        for mut life in self.fleet.take_old(now - GRACE, lost) {
            let rate = &rates[life.product];
            self.sums.count(&mut life, rate, NEVER);
            self.sums.close_last_day(&mut life);
        }
        self.never_ran.retain(|&(_, _, ended)| ended >= now - DAY);
        // A VM gets its node only after it has booted, which takes time too.
        self.orders.retain(|wait| wait.ended + LATE_DELIVERY * 4 >= now);
        self.sums.merge_old_days(basis);
    }
}

/// The days from which budgets count.
fn starts(basis: Basis<'_>) -> impl Iterator<Item = Time> {
    basis.config.account_budgets.values().map(|budget| budget.from)
}

impl Sums {
    /// Counts a VM's time up to `until`. Its last day stays with it, because more jobs may come to share that.
    fn count(&mut self, life: &mut VmLife, rate: &Rate, until: Time) {
        let (from, until) = (life.counted.as_ref().map_or(life.start, |it| it.0), until.min(life.end));
        self.are_too_high |= life.end < from;
        if from >= until {
            return;
        }
        let (product, mut day) = (life.product, life.counted.take().map(|it| *it));
        let mut ended_days = Vec::new();
        split(life, (from, until), |slice| {
            let is_over =
                |(counted, _): &mut (Time, Pot)| day_ending_at(*counted) < slice.from.start_of_day();
            ended_days.extend(day.take_if(is_over));
            let (counted, pot) = day.get_or_insert_default();
            *counted = slice.to;
            pot.add(slice.payer, rate.amount(slice.from, slice.to) * slice.share);
        });
        ended_days.into_iter().for_each(|day| self.close_day(life, day));
        life.counted = day.map(Box::new);
        life.claims.retain(|claim| i64::from(claim.ended) * 1000 > until.0);
        self.first = Some(self.first.map_or(life.start, |first| first.min(life.start)));
        if self.priced.get(&product).is_none_or(|&(priced, _)| priced < until) {
            self.priced.insert(product, (until, rate.fingerprint(until)));
        }
    }

    fn close_last_day(&mut self, life: &mut VmLife) {
        life.counted.take().into_iter().for_each(|day| self.close_day(life, *day));
    }

    fn close_day(&mut self, life: &VmLife, (counted, pot): (Time, Pot)) {
        let day = day_ending_at(counted);
        let period = self.periods.entry(day).or_insert_with(|| Period { last_day: day, ..Period::default() });
        period.pots.entry(life.product).or_default().merge(&pot.spread_or_charge(|| life.orderer_on(day)));
    }

    /// Keeps apart only the months, the recent days, and what lies on either side of a budget's start.
    fn merge_old_days(&mut self, basis: Basis) {
        let recent = basis.now.start_of_day() - DAY * (RECENT_DAYS + 1);
        let start_for =
            |day: Time| starts(basis).filter(|&start| start <= day).fold(day.start_of_month(), Time::max);
        let old = self.periods.range(..recent).map(|(&day, _)| (day, start_for(day)));
        for (day, start) in Vec::from_iter(old.filter(|(day, start)| day != start)) {
            let Period { last_day, pots } = self.periods.remove(&day).unwrap_or_default();
            let period = self.periods.entry(start).or_default();
            period.last_day = period.last_day.max(last_day);
            pots.iter().for_each(|(&product, pot)| period.pots.entry(product).or_default().merge(pot));
        }
    }
}

/// The start of the day that holds the last instant before `end`.
fn day_ending_at(end: Time) -> Time {
    (end - Duration::from_millis(1)).start_of_day()
}

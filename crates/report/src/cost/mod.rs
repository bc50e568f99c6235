//! What VMs have cost, and whom to bill.

mod question;
mod render;
mod reprice;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

pub use self::question::{By, Question};
pub use self::reprice::{Repricing, Wish};
pub use self::rows::Report;
use self::rows::Sums;
use azbatch_core::config::Config;
use azbatch_core::model::event::JobRun;
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{JobId, Time};
use azbatch_state::account_tree::AccountTree;
use azbatch_state::claims::Claims;
use azbatch_state::fleet::{Fleet, VmLife};
use azbatch_state::history::{Cursor, History};
use azbatch_state::prices::PriceBook;
use azbatch_state::product::Product;
use azbatch_state::split::split;
use azbatch_state::spread::{self, Pot};

/// A report in the making. Add the runs that slurmdbd knows first, then those in the history, then those
/// that slurmctld shows: the order decides which record of a run counts.
pub struct Costing {
    question: Question,
    currency: String,
    book: PriceBook,
    products: Vec<Product>,
    claims: Claims<VmLife>,
    /// The jobs that slurmdbd knows. Other records of their runs are ignored, but for GPUs that it does not list.
    accounted: HashMap<JobId, bool>,
    /// Starts that slurmdbd and slurmctld show, though the job ended while it waited for its nodes.
    never_ran: HashSet<(JobId, Time)>,
    /// Those jobs' waits. A VM's `orderer` is an index into this, so that only a job that pays gets a row.
    orders: Vec<JobRun>,
    sums: Sums,
}

impl Costing {
    /// Reads the VMs' lives from the history.
    pub fn new(config: &Config, ledger: &Ledger, question: Question, now: Time) -> Result<Costing> {
        let mut fleet = Fleet::new(question.from);
        let mut orders = Vec::<JobRun>::new();
        History::new(&config.state_dir).read_without_runs(&mut Cursor::default(), |line| {
            match line.kind {
                "job_never_ran" => orders.extend(serde_json::from_str(line.text)),
                _ => fleet.read(line),
            }
        })?;
        fleet.catch_up(config, ledger, now);
        let products = fleet.products().to_vec();
        let mut lives = fleet.into_lives();
        lives.retain(|life| life.start < question.to && life.end >= question.from);
        let mut claims = Claims::new(lives);
        (0..).zip(&orders).for_each(|(index, wait)| claims.add_order(wait, index));
        Ok(Costing {
            currency: config.currency.clone(),
            book: PriceBook::in_force(config, ledger, now)?,
            products,
            claims,
            accounted: HashMap::new(),
            never_ran: orders.iter().map(|wait| (wait.job, wait.started)).collect(),
            orders,
            sums: Sums::default(),
            question,
        })
    }

    /// The span in which any VM ran, if one did: no job outside it matters.
    pub fn span(&self) -> Option<(Time, Time)> {
        let first = self.claims.lives.iter().map(|life| life.start).min()?;
        let last = self.claims.lives.iter().map(|life| life.end).max()?;
        Some((first.max(self.question.from), last.min(self.question.to)))
    }

    /// A run that slurmdbd knows.
    pub fn add_accounted(&mut self, run: &JobRun) {
        if self.claim(run) {
            self.accounted.insert(run.job, lists_gpus(run));
        }
    }

    /// A run that the reconciler or slurmctld has seen.
    pub fn add_observed(&mut self, run: &JobRun) {
        match self.accounted.get(&run.job) {
            None => _ = self.claim(run),
            Some(false) if lists_gpus(run) => self.claims.raise(run),
            Some(_) => {}
        }
    }

    /// Adds the runs that the reconciler has recorded in the history.
    pub fn add_recorded(&mut self, history: &History) -> Result<()> {
        history.read_runs(|run| self.add_observed(&run))
    }

    /// Gives the run a claim on each of our VMs that it used in the question's span. Returns whether it used any.
    fn claim(&mut self, run: &JobRun) -> bool {
        if run.ended < self.question.from || run.started >= self.question.to {
            return false;
        }
        if self.never_ran.contains(&(run.job, run.started)) {
            return false;
        }
        self.claims.add(run, || self.sums.payer_of(run, self.question.by))
    }

    /// With `tree`, each account's row includes its sub-accounts.
    pub fn finish(self, tree: Option<&AccountTree>) -> Report {
        let Costing { question, currency, book, products, claims, orders, mut sums, .. } = self;
        let rates = Vec::from_iter(products.iter().map(|product| book.rate(&currency, product)));
        // Each month's pots by pool, and its overhead by purpose in case no job ran in it.
        let mut months = BTreeMap::<Time, (BTreeMap<_, Pot>, rows::Parts)>::new();
        for mut life in claims.lives {
            let (product, rate) = (&products[life.product], &rates[life.product]);
            let mut days = BTreeMap::<Time, Pot>::new();
            split(&mut life, (question.from, question.to), |slice| {
                let amount = rate.amount(slice.from, slice.to) * slice.share;
                sums.count(&product.pool, slice.purpose, amount);
                if question.spread {
                    days.entry(slice.from.start_of_day()).or_default().add(slice.payer, amount);
                }
                match slice.payer {
                    Some(payer) if !question.spread => sums.charge(payer, amount),
                    Some(_) => {}
                    None if !question.spread => sums.overheads[slice.purpose as usize] += amount,
                    None => {
                        months.entry(slice.from.start_of_month()).or_default().1[slice.purpose as usize] +=
                            amount
                    }
                }
            });
            for (day, pot) in days {
                let (pools, _) = months.entry(day.start_of_month()).or_default();
                let orderer = || Some(sums.payer_of(&orders[life.orderer_on(day)? as usize], question.by));
                pools.entry(book.seller(product)).or_default().merge(&pot.spread_or_charge(orderer));
            }
        }
        for (pools, overheads) in months.into_values() {
            let month = spread::month(pools.into_values());
            if month.left.hours > 0.0 {
                sums.overheads.iter_mut().zip(overheads).for_each(|(sum, part)| *sum += part);
            }
            month.charged.into_iter().for_each(|(payer, amount)| sums.charge(payer, amount));
        }
        let mut corrections = book.corrections.clone();
        corrections.retain(|it| it.currency == currency && it.from < question.to && it.to > question.from);
        sums.into_report(question, currency, corrections, tree)
    }
}

fn lists_gpus(run: &JobRun) -> bool {
    run.tres.contains("gres/gpu")
}

//! What VMs have cost, and whom to bill.

mod question;
mod render;
mod rows;
mod split;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use anyhow::Result;

pub use self::question::{By, Question};
pub use self::rows::Report;
use self::rows::Sums;
use self::split::Claim;
use azbatch_core::config::Config;
use azbatch_core::hostlist;
use azbatch_core::model::event::JobRun;
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{JobId, Time};
use azbatch_core::tres::Tres;
use azbatch_state::fleet::{Fleet, VmLife};
use azbatch_state::history::{Cursor, History};
use azbatch_state::prices::{PriceBook, Rate};

/// A report in the making. Add the runs that slurmdbd knows first, then those in the history, then those
/// that slurmctld shows: the order decides which record of a run counts.
pub struct Costing {
    question: Question,
    currency: String,
    /// The pool and the price of each product.
    prices: Vec<(String, Rate)>,
    /// Sorted by the time at which each VM was bound to its node.
    lives: Vec<VmLife>,
    /// One list for each of `lives`.
    claims: Vec<Vec<Claim>>,
    /// Indices into `lives`.
    lives_by_node: HashMap<Box<str>, Vec<u32>>,
    /// The jobs that slurmdbd knows. Other records of their runs are ignored.
    accounted: HashSet<JobId>,
    /// Starts that slurmdbd and slurmctld show, though the job ended while it waited for its nodes.
    never_ran: HashSet<(JobId, Time)>,
    /// Parsed TRES strings, kept because most jobs repeat one of a few requests.
    amounts_by_tres: HashMap<String, [f32; 3]>,
    sums: Sums,
}

impl Costing {
    /// Reads the VMs' lives from the history.
    pub fn new(config: &Config, ledger: &Ledger, question: Question, now: Time) -> Result<Costing> {
        let mut fleet = Fleet::new(question.from);
        let mut never_ran = HashSet::new();
        History::new(&config.state_dir).read_without_runs(&mut Cursor::default(), |line| {
            match line.kind {
                "job_never_ran" => {
                    never_ran
                        .extend(serde_json::from_str(line.text).map(|run: JobRun| (run.job, run.started)));
                }
                _ => fleet.read(line),
            }
        })?;
        fleet.catch_up(config, ledger, now);
        let pools = fleet.products().iter().map(|product| product.pool.clone());
        let prices = pools.zip(fleet.rates(config, &PriceBook::read(&config.state_dir)?)).collect();
        let mut lives = fleet.into_lives();
        lives.retain(|life| life.start < question.to && life.end >= question.from);
        lives.sort_unstable_by_key(|life| (life.bound, life.start, life.product));
        let mut lives_by_node = HashMap::<_, Vec<_>>::new();
        for (index, life) in (0..).zip(&mut lives) {
            if let Some(node) = life.node.take() {
                lives_by_node.entry(node).or_default().push(index);
            }
        }
        Ok(Costing {
            currency: config.currency.clone(),
            prices,
            claims: vec![Vec::new(); lives.len()],
            lives,
            lives_by_node,
            accounted: HashSet::new(),
            never_ran,
            amounts_by_tres: HashMap::new(),
            sums: Sums::default(),
            question,
        })
    }

    /// The span in which any VM ran, if one did: no job outside it matters.
    pub fn span(&self) -> Option<(Time, Time)> {
        let first = self.lives.iter().map(|life| life.start).min()?;
        let last = self.lives.iter().map(|life| life.end).max()?;
        Some((first.max(self.question.from), last.min(self.question.to)))
    }

    /// A run that slurmdbd knows.
    pub fn add_accounted(&mut self, run: &JobRun) {
        if self.claim(run) {
            self.accounted.insert(run.job);
        }
    }

    /// A run that the reconciler or slurmctld has seen.
    pub fn add_observed(&mut self, run: &JobRun) {
        if !self.accounted.contains(&run.job) {
            self.claim(run);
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
        // Most jobs have one node, whose name needs no parsing.
        let list = run.nodes.contains(['[', ',']).then(|| hostlist::expand(&run.nodes).unwrap_or_default());
        let nodes = list.as_deref().unwrap_or(std::slice::from_ref(&run.nodes));
        let vms: Vec<_> = nodes.iter().filter_map(|node| self.vm_serving(node, run)).collect();
        if vms.is_empty() {
            return false;
        }
        let share = self.share(run, &vms, nodes.len());
        let seconds = |time: Time| u32::try_from(time.0 / 1000).unwrap_or(0);
        let (started, ended) = (seconds(run.started), seconds(run.ended));
        let payer = self.sums.payer_of(run, self.question.by);
        for vm in vms {
            let claims = &mut self.claims[vm];
            // Most VMs run one job. A Vec would make room for four, which wastes memory over many VMs.
            if claims.is_empty() {
                claims.reserve_exact(1);
            }
            claims.push(Claim { job: run.job, started, ended, share, payer });
        }
        true
    }

    /// The VM that served as `node` during the run. If the times fit several, it is the one that overlaps most.
    fn vm_serving(&self, node: &str, run: &JobRun) -> Option<usize> {
        let vms = self.lives_by_node.get(node)?;
        // Slurm's times are cut down to whole seconds.
        let ended = run.ended + std::time::Duration::from_secs(1);
        let bound_by_then = vms.partition_point(|&vm| self.lives[vm as usize].bound < ended);
        let overlapping = vms[..bound_by_then].iter().rev().map(|&vm| vm as usize);
        overlapping.take_while(|&vm| self.lives[vm].end >= run.started).max_by_key(|&vm| {
            let life = &self.lives[vm];
            life.end.min(ended).since(life.bound.max(run.started))
        })
    }

    /// The largest fraction that the job holds of its nodes' CPUs, memory or GPUs.
    ///
    /// Slurm reports only the job's totals, so it is taken to fill each of its nodes equally.
    fn share(&mut self, run: &JobRun, vms: &[usize], nodes: usize) -> f32 {
        let amounts = self.amounts(&run.tres);
        let fractions = (0..amounts.len()).filter_map(|resource| {
            let ours: f32 = vms.iter().map(|&vm| self.lives[vm].capacity[resource]).sum();
            let capacity = ours * nodes as f32 / vms.len() as f32;
            (capacity > 0.0 && amounts[resource] > 0.0).then(|| amounts[resource] / capacity)
        });
        fractions.reduce(f32::max).map_or(1.0, |share| share.min(1.0))
    }

    /// The CPUs, MiB and GPUs in a TRES string, in the order of [`VmLife::capacity`].
    fn amounts(&mut self, text: &str) -> [f32; 3] {
        if let Some(amounts) = self.amounts_by_tres.get(text) {
            return *amounts;
        }
        let tres: Tres = text.parse().unwrap_or_default();
        let amounts = ["cpu", "mem", "gres/gpu"].map(|name| tres.total(name) as f32);
        if self.amounts_by_tres.len() < 10_000 {
            self.amounts_by_tres.insert(text.to_owned(), amounts);
        }
        amounts
    }

    pub fn finish(mut self) -> Report {
        let window = (self.question.from, self.question.to);
        for (life, mut claims) in self.lives.iter().zip(self.claims) {
            let (pool, rate) = &self.prices[life.product];
            split::split(life, &mut claims, window, |slice| {
                let hours = slice.from.hours_until(slice.to) * slice.share;
                let cost = rate.cost(slice.from, slice.to).map(|cost| cost * slice.share);
                self.sums.charge(pool, slice.purpose, slice.payer, hours, cost);
            });
        }
        self.sums.into_report(self.question, self.currency)
    }
}

//! The sums of a cost report, and the rows in which they are shown.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use super::question::{By, Question};
use super::split::Purpose;
use azbatch_core::model::JobId;
use azbatch_core::model::event::JobRun;

#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    hours: f64,
    /// NaN once any part has had no price.
    cost: f64,
}

impl Sum {
    fn add(&mut self, other: Sum) {
        self.hours += other.hours;
        self.cost += other.cost;
    }
}

/// What a job, user, account or partition has to pay. A report by job may have a million of these, so
/// each holds only one string.
struct Payer {
    sum: Sum,
    /// The display id, which only some jobs have, then a newline, then the name.
    label: Box<str>,
    /// This and `owner`, an index into [`Sums::owners`], mean something only in a report by job.
    job: JobId,
    owner: u32,
}

/// A job's user, account and partition.
type Owner = [String; 3];

#[derive(Default)]
pub(super) struct Sums {
    payers: Vec<Payer>,
    /// Indices into `payers`, in a report by user, account or partition.
    payer_indices: HashMap<String, u32>,
    owners: Vec<Owner>,
    owner_indices: HashMap<Owner, u32>,
    /// Each pool's sum for each [`Purpose`].
    by_pool: BTreeMap<String, [Option<Sum>; 5]>,
    known_cost: f64,
    unpriced_hours: f64,
    unpriced_pools: BTreeSet<String>,
}

pub struct Report {
    pub(super) question: Question,
    pub(super) currency: String,
    sums: Sums,
}

/// One line of a report.
#[derive(Debug, Serialize)]
pub struct Row<'a> {
    pub kind: Purpose,
    /// The name of the job, user, account, partition or pool. Overhead belongs to a pool and to nobody
    /// else, so its rows have a name only in a report by pool.
    pub name: Option<&'a str>,
    #[serde(flatten)]
    pub job: Option<JobColumns<'a>>,
    pub vm_hours: f64,
    pub cost: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct JobColumns<'a> {
    pub job_id: JobId,
    pub display_id: Option<&'a str>,
    pub user: &'a str,
    pub account: &'a str,
    pub partition: &'a str,
}

#[derive(Debug, Serialize)]
pub struct Total<'a> {
    pub vm_hours: f64,
    pub cost: Option<f64>,
    /// The cost of the VMs that have a price.
    pub known_cost: f64,
    pub unpriced_vm_hours: f64,
    pub unpriced_pools: &'a BTreeSet<String>,
}

impl Sums {
    /// The index of whoever pays for a run. In a report by job each run gets a new one, and
    /// [`Sums::into_report`] merges those of one job. A report by pool has no payers, and ignores the index.
    pub fn payer_of(&mut self, run: &JobRun, by: By) -> u32 {
        let mut add_payer = |display_id: &str, name: &str, job, owner| {
            let label = [display_id, name].join("\n").into();
            self.payers.push(Payer { sum: Sum::default(), label, job, owner });
            self.payers.len() as u32 - 1
        };
        let name = match by {
            By::Job => {
                let owner = [&run.user, &run.account, &run.partition].map(String::clone);
                let owner = *self.owner_indices.entry(owner).or_insert_with_key(|owner| {
                    self.owners.push(owner.clone());
                    self.owners.len() as u32 - 1
                });
                return add_payer(run.display_id.as_deref().unwrap_or_default(), &run.name, run.job, owner);
            }
            By::User => &run.user,
            By::Account => &run.account,
            By::Partition => &run.partition,
            By::Pool => return 0,
        };
        *self.payer_indices.entry(name.clone()).or_insert_with(|| add_payer("", name, 0, 0))
    }

    pub fn charge(
        &mut self,
        pool: &str,
        purpose: Purpose,
        payer: Option<u32>,
        hours: f64,
        cost: Option<f64>,
    ) {
        let sum = Sum { hours, cost: cost.unwrap_or(f64::NAN) };
        if let Some(payer) = payer.and_then(|index| self.payers.get_mut(index as usize)) {
            payer.sum.add(sum);
        }
        self.by_pool.entry(pool.to_owned()).or_default()[purpose as usize].get_or_insert_default().add(sum);
        self.known_cost += cost.unwrap_or(0.0);
        if cost.is_none() {
            self.unpriced_hours += hours;
            self.unpriced_pools.insert(pool.to_owned());
        }
    }

    pub fn into_report(mut self, question: Question, currency: String) -> Report {
        if question.by == By::Job {
            self.payers.sort_unstable_by_key(|payer| (payer.job, payer.owner));
            self.payers.dedup_by(|later, first| {
                let same = (later.job, later.owner) == (first.job, first.owner);
                if same {
                    first.sum.add(later.sum);
                }
                same
            });
        } else {
            self.payers.sort_by(|a, b| a.label.cmp(&b.label));
        }
        Report { question, currency, sums: self }
    }
}

impl Report {
    pub fn by(&self) -> By {
        self.question.by
    }

    /// The rows for jobs' time and then those for overhead. Together they make the total.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> + Clone {
        let sums = &self.sums;
        let payers = sums.payers.iter().map(|payer| {
            let (display_id, name) = payer.label.split_once('\n').unwrap_or_default();
            let job = sums.owners.get(payer.owner as usize).map(|[user, account, partition]| JobColumns {
                job_id: payer.job,
                display_id: Some(display_id).filter(|id| !id.is_empty()),
                user,
                account,
                partition,
            });
            Row { job, ..row(Purpose::Job, Some(name), payer.sum) }
        });
        let pools = sums.by_pool.iter().filter(|_| self.by() == By::Pool).flat_map(|(pool, parts)| {
            let kinds = [Purpose::Job].into_iter().chain(Purpose::OVERHEADS);
            kinds.filter_map(|kind| Some(row(kind, Some(pool), parts[kind as usize]?)))
        });
        let overheads = Purpose::OVERHEADS.into_iter().filter(|_| self.by() != By::Pool).map(|kind| {
            let mut sum = Sum::default();
            sums.by_pool.values().filter_map(|parts| parts[kind as usize]).for_each(|part| sum.add(part));
            row(kind, None, sum)
        });
        payers.chain(pools).chain(overheads)
    }

    pub fn total(&self) -> Total<'_> {
        let sums = &self.sums;
        Total {
            vm_hours: sums.by_pool.values().flatten().flatten().fold(0.0, |hours, sum| hours + sum.hours),
            cost: sums.unpriced_pools.is_empty().then_some(sums.known_cost),
            known_cost: sums.known_cost,
            unpriced_vm_hours: sums.unpriced_hours,
            unpriced_pools: &sums.unpriced_pools,
        }
    }
}

fn row(kind: Purpose, name: Option<&str>, sum: Sum) -> Row<'_> {
    Row { kind, name, job: None, vm_hours: sum.hours, cost: Some(sum.cost).filter(|cost| !cost.is_nan()) }
}

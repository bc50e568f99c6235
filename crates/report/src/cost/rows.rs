//! The sums of a cost report. By job there may be a million, so those are kept compact.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use super::Question;
use super::split::Use;
use azbatch_core::model::event::JobRun;
use azbatch_core::model::{JobId, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum By {
    Job,
    User,
    Account,
    Partition,
    Pool,
}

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

struct Payer {
    sum: Sum,
    /// Only by job.
    job: JobId,
    /// An index into [`Rows::owners`], by job.
    owner: u32,
    /// A range of [`Rows::names`].
    name: (u32, u32),
}

pub(super) struct Rows {
    by: By,
    payers: Vec<Payer>,
    /// The payers' names, end to end.
    names: String,
    /// The jobs that have a display id, each with its range of `display_text`.
    display_ids: Vec<(JobId, u32, u32)>,
    display_text: String,
    /// A user, an account and a partition.
    owners: Vec<[String; 3]>,
    /// Of `owners` by job, and otherwise of `payers` by name.
    indices: HashMap<String, u32>,
    /// Room for an owner's key in `indices`, to spare each job an allocation.
    key: String,
    by_pool: BTreeMap<String, [Option<Sum>; 5]>,
    priced: f64,
    unpriced_hours: f64,
    unpriced_pools: BTreeSet<String>,
}

pub struct Report {
    pub(super) from: Time,
    pub(super) to: Time,
    pub(super) currency: String,
    rows: Rows,
}

/// One line of a report.
#[derive(Debug, Serialize)]
pub struct Row<'a> {
    pub kind: Use,
    /// Of the job, user, account, partition or pool. Only by pool has the overhead one.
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

impl Rows {
    pub fn new(by: By) -> Rows {
        Rows {
            by,
            payers: Vec::new(),
            names: String::new(),
            display_ids: Vec::new(),
            display_text: String::new(),
            owners: Vec::new(),
            indices: HashMap::new(),
            key: String::new(),
            by_pool: BTreeMap::new(),
            priced: 0.0,
            unpriced_hours: 0.0,
            unpriced_pools: BTreeSet::new(),
        }
    }

    /// The row that pays for a run. By job each run has its own, until [`Rows::finish`] merges them.
    pub fn payer(&mut self, run: &JobRun) -> u32 {
        let name = match self.by {
            By::Job => {
                let owner = self.owner(run);
                if let Some(id) = &run.display_id {
                    let start = self.display_text.len() as u32;
                    self.display_text.push_str(id);
                    self.display_ids.push((run.job, start, self.display_text.len() as u32));
                }
                return self.push(&run.name, run.job, owner);
            }
            By::User => &run.user,
            By::Account => &run.account,
            By::Partition => &run.partition,
            By::Pool => return 0,
        };
        self.indices.get(name).copied().unwrap_or_else(|| {
            let row = self.push(name, 0, 0);
            self.indices.insert(name.clone(), row);
            row
        })
    }

    fn owner(&mut self, run: &JobRun) -> u32 {
        self.key.clear();
        self.key.extend([&run.user, "\n", &run.account, "\n", &run.partition]);
        self.indices.get(&self.key).copied().unwrap_or_else(|| {
            let index = self.owners.len() as u32;
            self.owners.push([&run.user, &run.account, &run.partition].map(String::clone));
            self.indices.insert(self.key.clone(), index);
            index
        })
    }

    fn push(&mut self, name: &str, job: JobId, owner: u32) -> u32 {
        let name = match self.payers.last() {
            // The tasks of an array come together and share a name.
            Some(last) if self.name_of(last) == name => last.name,
            _ => {
                let start = self.names.len() as u32;
                self.names.push_str(name);
                (start, self.names.len() as u32)
            }
        };
        self.payers.push(Payer { sum: Sum::default(), job, owner, name });
        self.payers.len() as u32 - 1
    }

    fn name_of(&self, payer: &Payer) -> &str {
        self.names.get(payer.name.0 as usize..payer.name.1 as usize).unwrap_or_default()
    }

    fn display_id_of(&self, job: JobId) -> Option<&str> {
        let (_, start, end) =
            self.display_ids[self.display_ids.binary_search_by_key(&job, |id| id.0).ok()?];
        self.display_text.get(start as usize..end as usize)
    }

    pub fn charge(&mut self, pool: &str, spent_on: Use, payer: Option<u32>, hours: f64, cost: Option<f64>) {
        let sum = Sum { hours, cost: cost.unwrap_or(f64::NAN) };
        if let Some(payer) = payer.and_then(|row| self.payers.get_mut(row as usize)) {
            payer.sum.add(sum);
        }
        let uses = match self.by_pool.get_mut(pool) {
            Some(uses) => uses,
            None => self.by_pool.entry(pool.to_owned()).or_default(),
        };
        uses[spent_on as usize].get_or_insert_default().add(sum);
        self.priced += cost.unwrap_or(0.0);
        if cost.is_none() {
            self.unpriced_hours += hours;
            if !self.unpriced_pools.contains(pool) {
                self.unpriced_pools.insert(pool.to_owned());
            }
        }
    }

    pub fn finish(mut self, question: Question, currency: String) -> Report {
        let mut payers = std::mem::take(&mut self.payers);
        if self.by == By::Job {
            self.display_ids.sort_unstable();
            payers.sort_unstable_by_key(|payer| (payer.job, payer.owner));
            payers.dedup_by(|later, first| {
                let same = (later.job, later.owner) == (first.job, first.owner);
                if same {
                    first.sum.add(later.sum);
                }
                same
            });
        } else {
            payers.sort_by(|a, b| self.name_of(a).cmp(self.name_of(b)));
        }
        Report { from: question.from, to: question.to, currency, rows: Rows { payers, ..self } }
    }
}

impl Report {
    pub fn by(&self) -> By {
        self.rows.by
    }

    /// Jobs' rows and then the overhead's. Together they make the total.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> + Clone {
        let rows = &self.rows;
        let payers = rows.payers.iter().map(|payer| {
            let job = rows.owners.get(payer.owner as usize).map(|[user, account, partition]| JobColumns {
                job_id: payer.job,
                display_id: rows.display_id_of(payer.job),
                user,
                account,
                partition,
            });
            Row { job, ..row(Use::Job, Some(rows.name_of(payer)), payer.sum) }
        });
        let pools = rows.by_pool.iter().filter(|_| rows.by == By::Pool).flat_map(|(pool, uses)| {
            let kinds = [Use::Job].into_iter().chain(Use::OVERHEADS);
            kinds.filter_map(|kind| Some(row(kind, Some(pool), uses[kind as usize]?)))
        });
        let overheads = Use::OVERHEADS.into_iter().filter(|_| rows.by != By::Pool).map(|kind| {
            let mut sum = Sum::default();
            rows.by_pool.values().filter_map(|uses| uses[kind as usize]).for_each(|part| sum.add(part));
            row(kind, None, sum)
        });
        payers.chain(pools).chain(overheads)
    }

    pub fn total(&self) -> Total<'_> {
        let rows = &self.rows;
        Total {
            vm_hours: rows.by_pool.values().flatten().flatten().fold(0.0, |hours, sum| hours + sum.hours),
            cost: rows.unpriced_pools.is_empty().then_some(rows.priced),
            known_cost: rows.priced,
            unpriced_vm_hours: rows.unpriced_hours,
            unpriced_pools: &rows.unpriced_pools,
        }
    }
}

fn row(kind: Use, name: Option<&str>, sum: Sum) -> Row<'_> {
    Row { kind, name, job: None, vm_hours: sum.hours, cost: Some(sum.cost).filter(|cost| !cost.is_nan()) }
}

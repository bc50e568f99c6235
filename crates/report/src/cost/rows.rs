//! The sums of a cost report, and the rows in which they are shown.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use serde::Serialize;

use super::question::{By, Question};
use azbatch_core::model::JobId;
use azbatch_core::model::event::JobRun;
use azbatch_state::account_tree::AccountTree;
use azbatch_state::amount::Amount;
use azbatch_state::corrections::Correction;
use azbatch_state::split::Purpose;

/// An amount for each [`Purpose`].
pub(super) type Parts = [Amount; 5];

/// What a job, user, account or partition has to pay. A report by job may have a million of these, so
/// none has a string of its own.
struct Payer {
    sum: Amount,
    /// Where [`Sums::labels`] has the display id, which only some jobs have, then a newline, then the name.
    label: Range<usize>,
    /// This and `owner`, an index into [`Sums::owners`], mean something only in a report by job.
    job: JobId,
    owner: u32,
}

/// A job's user, account and partition.
type Owner = [String; 3];

#[derive(Default)]
pub(super) struct Sums {
    payers: Vec<Payer>,
    labels: String,
    /// Indices into `payers`, in a report by user, account or partition.
    payer_indices: HashMap<String, u32>,
    owners: Vec<Owner>,
    owner_indices: HashMap<Owner, u32>,
    by_pool: BTreeMap<String, Parts>,
    /// What no payer is charged.
    pub overheads: Parts,
}

pub struct Report {
    pub(super) question: Question,
    pub(super) currency: String,
    /// Those that touch its period.
    pub(super) corrections: Vec<Correction>,
    sums: Sums,
    /// When accounts are rolled up, these take the payers' place: each by its lineage from the top, with what it
    /// was charged itself and together with its sub-accounts.
    pub(super) families: Option<BTreeMap<Vec<String>, [Amount; 2]>>,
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
    /// The cost of the time that has a price.
    pub known_cost: f64,
    #[serde(flatten)]
    pub family: Option<FamilyColumns<'a>>,
}

#[derive(Debug, Serialize)]
pub struct FamilyColumns<'a> {
    pub parent: Option<&'a str>,
    #[serde(skip)]
    pub depth: usize,
    /// Without its sub-accounts. These add up to the total.
    pub own_vm_hours: f64,
    pub own_cost: Option<f64>,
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
    pub unpriced_pools: BTreeSet<&'a str>,
}

impl Sums {
    /// The index of whoever pays for a run. In a report by job each run gets a new one, and
    /// [`Sums::into_report`] merges those of one job. A report by pool has no payers, and ignores the index.
    pub fn payer_of(&mut self, run: &JobRun, by: By) -> u32 {
        let mut add_payer = |display_id: &str, name: &str, job, owner| {
            let start = self.labels.len();
            self.labels.extend([display_id, "\n", name]);
            let label = start..self.labels.len();
            self.payers.push(Payer { sum: Amount::default(), label, job, owner });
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

    /// Adds to the pool's sums, and so to the total.
    pub fn count(&mut self, pool: &str, purpose: Purpose, amount: Amount) {
        self.by_pool.entry(pool.to_owned()).or_default()[purpose as usize] += amount;
    }

    pub fn charge(&mut self, payer: u32, amount: Amount) {
        if let Some(payer) = self.payers.get_mut(payer as usize) {
            payer.sum += amount;
        }
    }

    pub fn into_report(
        mut self,
        question: Question,
        currency: String,
        corrections: Vec<Correction>,
        tree: Option<&AccountTree>,
    ) -> Report {
        if question.by == By::Job {
            self.payers.sort_unstable_by_key(|payer| (payer.job, payer.owner));
            self.payers.dedup_by(|later, first| {
                let same = (later.job, later.owner) == (first.job, first.owner);
                if same {
                    first.sum += later.sum;
                }
                same
            });
        } else {
            self.payers.sort_by_key(|payer| &self.labels[payer.label.clone()]);
        }
        let families = tree.map(|tree| {
            let mut families = BTreeMap::<_, [Amount; 2]>::new();
            for payer in std::mem::take(&mut self.payers) {
                let lineage = tree.lineage(&self.labels[payer.label][1..], question.to);
                let lineage = Vec::from_iter(lineage.into_iter().rev().map(str::to_owned));
                for depth in 1..=lineage.len() {
                    families.entry(lineage[..depth].to_vec()).or_default()[1] += payer.sum;
                }
                families.entry(lineage).or_default()[0] += payer.sum;
            }
            families
        });
        Report { question, currency, corrections, sums: self, families }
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
            let (display_id, name) = sums.labels[payer.label.clone()].split_once('\n').unwrap_or_default();
            let job = sums.owners.get(payer.owner as usize).map(|[user, account, partition]| JobColumns {
                job_id: payer.job,
                display_id: Some(display_id).filter(|id| !id.is_empty()),
                user,
                account,
                partition,
            });
            Row { job, ..row(Purpose::Job, Some(name), payer.sum) }
        });
        let families = self.families.iter().flatten().map(|(lineage, [own, all])| {
            let name = |up: usize| lineage.iter().nth_back(up).map(String::as_str);
            let family = FamilyColumns {
                parent: name(1),
                depth: lineage.len() - 1,
                own_vm_hours: own.hours,
                own_cost: own.cost(),
            };
            Row { family: Some(family), ..row(Purpose::Job, name(0), *all) }
        });
        let pools = sums.by_pool.iter().filter(|_| self.by() == By::Pool).flat_map(|(pool, parts)| {
            let kinds = [Purpose::Job].into_iter().chain(Purpose::OVERHEADS);
            kinds.map(|kind| row(kind, Some(pool), parts[kind as usize])).filter(|row| row.vm_hours > 0.0)
        });
        let overheads = Purpose::OVERHEADS.into_iter().filter(|_| self.by() != By::Pool).map(|kind| {
            let sum = sums.overheads[kind as usize];
            let family =
                FamilyColumns { parent: None, depth: 0, own_vm_hours: sum.hours, own_cost: sum.cost() };
            Row { family: self.families.is_some().then_some(family), ..row(kind, None, sum) }
        });
        let overheads = overheads.filter(|row| !self.question.spread || row.vm_hours > 0.0);
        payers.chain(families).chain(pools).chain(overheads)
    }

    pub fn total(&self) -> Total<'_> {
        let sum: Amount = self.sums.by_pool.values().flatten().copied().sum();
        let unpriced =
            self.sums.by_pool.iter().filter(|(_, parts)| parts.iter().any(|it| it.cost().is_none()));
        Total {
            vm_hours: sum.hours,
            cost: sum.cost(),
            known_cost: sum.known_cost,
            unpriced_vm_hours: sum.unpriced_hours,
            unpriced_pools: unpriced.map(|(pool, _)| pool.as_str()).collect(),
        }
    }
}

fn row(kind: Purpose, name: Option<&str>, sum: Amount) -> Row<'_> {
    Row {
        kind,
        name,
        job: None,
        vm_hours: sum.hours,
        cost: sum.cost(),
        known_cost: sum.known_cost,
        family: None,
    }
}

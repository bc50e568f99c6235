//! Which accounts have spent their budgets, and closing our partitions to them.
//!
//! Slurm forgets a partition's changed list at a reconfigure, so it is judged anew in every round.
//! AllowAccounts is never changed, because Slurm 24.11 lets everyone in once that names no account which exists.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::observed::SlurmView;
use crate::config::Config;
use crate::model::reasons::Cap;
use crate::model::{Access, Job, JobId, Spending};

/// In a partition's list, this before a name marks an account that we have shut out, and nobody else.
const MARK: &str = "azbatch-spent-";

#[derive(Default)]
pub struct SpentAccounts {
    /// Each account that may spend no more, with the budget that stops it.
    caps: HashMap<String, Cap>,
    /// The same for each heterogeneous job, which starts whole or not at all.
    of_leaders: HashMap<JobId, Cap>,
    /// Some account's spending is unknown, so nothing is opened again.
    pub is_in_doubt: bool,
}

impl SpentAccounts {
    pub fn of(config: &Config, spending: &Spending, jobs: &[Job]) -> SpentAccounts {
        let mut spent = SpentAccounts::default();
        for (name, budget) in &config.account_budgets {
            let Some(used) = spending.accounts.get(name) else {
                spent.is_in_doubt = true;
                continue;
            };
            let is_over = |limit: Option<f64>, amount| limit.is_some_and(|limit| amount >= limit);
            let cap = if is_over(budget.total, used.total) {
                Cap::AccountTotal { account: name.clone() }
            } else if is_over(budget.per_month, used.this_month) {
                Cap::AccountMonthly { account: name.clone() }
            } else {
                continue;
            };
            for account in used.sub_accounts.iter().chain([name]) {
                spent.caps.entry(account.clone()).or_insert_with(|| cap.clone());
            }
        }
        let of_leaders = jobs.iter().filter_map(|job| Some((job.leader?, spent.cap_of(job)?.clone())));
        spent.of_leaders = of_leaders.collect();
        spent
    }

    pub fn is_empty(&self) -> bool {
        self.caps.is_empty()
    }

    pub fn cap_of(&self, job: &Job) -> Option<&Cap> {
        let own = (!self.is_empty()).then(|| self.caps.get(&job.account.to_lowercase())).flatten();
        own.or_else(|| self.of_leaders.get(&job.leader?))
    }

    /// The lists to change, so that spent accounts can use no partition that has only our nodes.
    pub fn access_changes(&self, slurm: &SlurmView, only_ours: &HashSet<&str>) -> Vec<(String, Access)> {
        let change = |(partition, access): (&String, &Access)| {
            let mut shut_out = BTreeSet::from_iter(marked(access).filter(|_| self.is_in_doubt));
            if only_ours.contains(partition.as_str()) {
                shut_out.extend(self.caps.keys().map(String::as_str));
            }
            Some((partition.clone(), without(access, &shut_out))).filter(|(_, wanted)| wanted != access)
        };
        slurm.access.iter().filter_map(change).collect()
    }
}

/// Whether any of the list is our doing.
pub fn has_marks(access: &Access) -> bool {
    marked(access).next().is_some()
}

fn marked(access: &Access) -> impl Iterator<Item = &str> {
    access.denied.iter().filter_map(|name| name.strip_prefix(MARK))
}

/// The site's own list, with just these accounts shut out.
fn without(access: &Access, shut_out: &BTreeSet<&str>) -> Access {
    let ours = HashSet::<_>::from_iter(marked(access));
    let is_theirs = |name: &&String| !name.starts_with(MARK) && !ours.contains(name.as_str());
    let mut denied = Vec::from_iter(access.denied.iter().filter(is_theirs).cloned());
    let added = Vec::from_iter(shut_out.iter().filter(|name| denied.iter().all(|it| it != **name)));
    denied.extend(added.into_iter().flat_map(|name| [(*name).to_owned(), format!("{MARK}{name}")]));
    Access { denied }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::AccountSpending;

    #[test]
    fn a_sites_own_list_comes_back_as_it_was() {
        let list = |text: &str| Vec::from_iter(text.split_terminator(',').map(|it| it.replace('*', MARK)));
        let table = [
            (Access { denied: list("") }, Access { denied: list("bio,*bio,physics,*physics") }),
            (Access { denied: list("guests,bio") }, Access { denied: list("guests,bio,physics,*physics") }),
        ];
        for (open, closed) in table {
            assert_eq!(without(&open, &["physics", "bio"].into()), closed);
            assert_eq!(without(&closed, &["physics", "bio"].into()), closed);
            assert_eq!(without(&closed, &BTreeSet::new()), open);
        }
    }

    #[test]
    fn a_spent_budget_stops_its_sub_accounts_and_a_whole_heterogeneous_job() {
        let text = "cluster = 'c'\nslurm.controllers = ['h']\n\
            [budget.accounts]\nphysics = { per_month = 9, total = 20 }\nbio.per_month = 9";
        let config = Config::parse(text, "/azbatch.toml".as_ref()).unwrap();
        let jobs = [("optics", Some(1)), ("bio", Some(1)), ("bio", None)].map(|(account, leader)| Job {
            account: account.into(),
            leader,
            ..Job::default()
        });
        let verdicts = |this_month, total| {
            let physics = AccountSpending { this_month, total, sub_accounts: ["optics".into()].into() };
            let accounts = [("physics".into(), physics), ("bio".into(), AccountSpending::default())].into();
            let spent = SpentAccounts::of(&config, &Spending { accounts, ..Spending::default() }, &jobs);
            jobs.each_ref().map(|job| spent.cap_of(job).cloned())
        };
        let (month, total) = (
            Cap::AccountMonthly { account: "physics".into() },
            Cap::AccountTotal { account: "physics".into() },
        );
        assert_eq!(verdicts(8.9, 19.9), [None, None, None]);
        assert_eq!(verdicts(9.0, 19.9), [Some(month.clone()), Some(month), None]);
        assert_eq!(verdicts(9.0, 20.0), [Some(total.clone()), Some(total), None]);
        assert!(SpentAccounts::of(&config, &Spending::default(), &jobs).is_in_doubt);
    }
}

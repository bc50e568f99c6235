//! Which of Slurm's accounts has been under which, so that neither a deletion nor a move changes an old statement.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::stored;
use azbatch_core::model::Time;

const FILE: &str = "accounts.json";
const FORMAT: u64 = 1;

/// Each account's parent, in lower case. The root's is empty.
pub type Parents = BTreeMap<String, String>;

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AccountTree {
    /// Each account's parents, with when they were first seen. The first also holds for all time before.
    parents: BTreeMap<String, Vec<(Time, String)>>,
}

impl AccountTree {
    pub fn read(state_dir: &Path) -> Result<AccountTree> {
        stored::read_or_default(state_dir, FILE, FORMAT)
    }

    pub fn write(&self, state_dir: &Path) -> Result<()> {
        stored::write(state_dir, FILE, FORMAT, self)
    }

    /// True if any of it is news.
    pub fn note(&mut self, parents: Parents, now: Time) -> bool {
        let mut news = false;
        for (account, parent) in parents {
            let known = self.parents.entry(account).or_default();
            if known.last().is_none_or(|(_, last)| *last != parent) {
                known.push((now, parent));
                news = true;
            }
        }
        news
    }

    pub fn accounts(&self) -> impl Iterator<Item = &str> {
        self.parents.keys().map(String::as_str)
    }

    /// The account, then its parent just before `at`, and so on up to the root.
    pub fn lineage<'a>(&'a self, account: &'a str, at: Time) -> Vec<&'a str> {
        let parent = |account: &str| {
            let known = self.parents.get(account)?;
            Some(known.iter().rfind(|(since, _)| *since < at).or(known.first())?.1.as_str())
        };
        let mut lineage = vec![account];
        // Parents from different times can form a circle.
        while let Some(next) =
            parent(lineage[lineage.len() - 1]).filter(|it| !it.is_empty() && !lineage.contains(it))
        {
            lineage.push(next);
        }
        lineage
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_of_format_1_is_read() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(FILE), include_str!("../../../tests/data/formats/accounts-1.json"))
            .unwrap();
        assert_eq!(
            AccountTree::read(dir.path()).unwrap().lineage("optics", Time(10)),
            ["optics", "physics", "root"]
        );
    }

    #[test]
    fn an_account_keeps_its_past_parents_when_it_is_moved_or_deleted() {
        let parents = |pairs: &[(&str, &str)]| pairs.iter().map(|&(a, b)| (a.into(), b.into())).collect();
        let mut tree = AccountTree::default();
        assert!(tree.note(parents(&[("root", ""), ("a", "root"), ("b", "a"), ("c", "b")]), Time(10)));
        assert!(!tree.note(parents(&[("root", ""), ("a", "root")]), Time(15)));
        assert!(tree.note(parents(&[("b", "root")]), Time(20)));
        assert_eq!(tree.lineage("c", Time(0)), ["c", "b", "a", "root"]);
        assert_eq!(tree.lineage("c", Time(20)), ["c", "b", "a", "root"]);
        assert_eq!(tree.lineage("c", Time(21)), ["c", "b", "root"]);
        assert_eq!(tree.lineage("stranger", Time(21)), ["stranger"]);
    }
}

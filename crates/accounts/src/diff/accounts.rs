//! The accounts of one cluster: which are added, moved, changed and deleted.

use std::collections::{BTreeMap, HashSet};

use super::sides::{Draft, Sides, addition};
use crate::model::{Change, Difference, Error, Field, Name, ROOT, Skip, Value, top_down};

/// The tree as it will be just before the deletions.
pub(super) struct Tree<'a> {
    parents: BTreeMap<&'a Name, &'a Name>,
    order: Vec<&'a Name>,
    ignored: HashSet<&'a str>,
    doomed: HashSet<&'a str>,
}

impl<'a> Tree<'a> {
    pub fn has(&self, account: &Name) -> bool {
        &**account == ROOT || self.parents.contains_key(account)
    }

    pub fn is_ignored(&self, account: &str) -> bool {
        self.ignored.contains(account)
    }

    pub fn is_doomed(&self, account: &str) -> bool {
        self.doomed.contains(account)
    }

    pub fn doomed_leaves_first(&self) -> impl Iterator<Item = &'a Name> {
        self.order.iter().rev().copied().filter(|name| self.is_doomed(name))
    }
}

pub(super) fn compare<'a>(sides: &Sides<'a>, draft: &mut Draft) -> Result<Tree<'a>, Error> {
    let mut tree = arrange(sides)?;
    let parent = |name: &Name| Value::from_text(name.clone());
    let mut modifications = Vec::new();
    // From the top of the final tree down, so no move ever asks for a cycle.
    for &name in tree.order.iter().filter(|name| !tree.is_ignored(name)) {
        let Some(wanted) = sides.desired.account(name) else { continue };
        let target = sides.target.with_account(name);
        let new_parent = parent(tree.parents[name]);
        let Some(held) = sides.current.account(name) else {
            let mut change = addition(target, &wanted.settings);
            change.differences.insert(0, Difference::of(Field::Parent, None, Some(&new_parent)));
            draft.changes.push(change);
            continue;
        };
        let mut differences = sides.compare(Skip::AccountSpecs, &held.settings, &wanted.settings);
        if held.parent != *tree.parents[name] {
            differences
                .insert(0, Difference::of(Field::Parent, Some(&parent(&held.parent)), Some(&new_parent)));
        }
        modifications.extend(Change::modify(target, differences));
    }
    draft.changes.extend(modifications);

    let known = sides.current.accounts.keys().chain(sides.desired.accounts.keys());
    draft.untouchable.extend(known.filter(|name| tree.is_ignored(name) || !tree.has(name)).cloned());
    if !sides.rules.skips(Skip::DeleteAccount) {
        doom_surplus(sides, &mut tree, &mut draft.notes);
    }
    Ok(tree)
}

/// Gives each account the parent that the rules let it have.
fn arrange<'a>(sides: &Sides<'a>) -> Result<Tree<'a>, Error> {
    let &Sides { current, desired, rules, .. } = sides;
    let mut ignored = HashSet::new();
    for side in [current, desired] {
        let mut below: HashSet<&str> = rules.accounts.iter().map(String::as_str).collect();
        for (name, account) in side.accounts() {
            if below.contains(account.parent()) {
                below.insert(name);
            }
        }
        ignored.extend(below);
    }
    let parents = current.accounts.iter().map(|(name, account)| (name, &account.parent)).collect();
    let mut tree = Tree { parents, order: Vec::new(), ignored, doomed: HashSet::new() };
    for name in desired.top_down() {
        let parent = &desired.accounts[name].parent;
        let held_back = if tree.has(name) {
            rules.ignores(Field::Parent, None)
        } else {
            rules.skips(Skip::CreateAccount)
        };
        if !held_back && !tree.is_ignored(name) && tree.has(parent) {
            tree.parents.insert(name, parent);
        }
    }
    tree.order = top_down(tree.parents.iter().map(|(&name, &parent)| (name, parent)));
    if tree.order.len() < tree.parents.len() {
        return Err(Error::new(format!(
            "the accounts of {} would form a cycle, as some that are skipped or ignored cannot move; \
             sync once without those options",
            sides.target
        )));
    }
    Ok(tree)
}

/// Slurm deletes all that is below an account with it, so one that holds anything that stays must stay.
fn doom_surplus<'a>(sides: &Sides<'a>, tree: &mut Tree<'a>, notes: &mut Vec<String>) {
    let ignored_users = sides.rules.users.iter().filter_map(|name| sides.current.user(name));
    let mut needed: HashSet<&str> =
        ignored_users.flat_map(|user| user.associations()).map(|held| held.account()).collect();
    for &name in tree.order.iter().rev() {
        let is_surplus = !sides.desired.has_account(name) && !tree.ignored.contains(&**name);
        if is_surplus && !needed.contains(&**name) {
            tree.doomed.insert(name);
            continue;
        }
        needed.insert(tree.parents[name]);
        if is_surplus {
            let account = sides.target.with_account(name);
            notes.push(format!("{account} stays, as it holds something that is ignored or cannot move"));
        }
    }
}

/// How many of the cluster's associations the rules allow a plan to delete.
pub(super) fn associations_in_reach(sides: &Sides, tree: &Tree) -> usize {
    let users = sides.current.users.iter().filter(|(name, _)| !sides.rules.users.contains(&***name));
    let held = users.flat_map(|(_, user)| user.associations()).map(|held| held.account());
    let accounts = sides.current.accounts.keys().map(|name| &**name);
    1 + accounts.chain(held).filter(|account| !tree.is_ignored(account)).count()
}

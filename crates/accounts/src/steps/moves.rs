//! When an account moves, Slurm 24.11.5 corrects the recorded ancestry of its children but not of their
//! children. Its dumps can then lose records. So no account is moved while it has sub-accounts: those
//! step aside first, leaves first, and come back after it.

use std::collections::{BTreeSet, HashMap};

use super::step::Step;
use crate::model::{Change, Field, Name, State, Target, Value, breadth_first};

/// The sub-accounts of each account in one cluster.
type Children = HashMap<Name, BTreeSet<Name>>;

pub(super) fn one_level_at_a_time<'a>(current: &State, steps: Vec<Step<'a>>) -> Vec<Step<'a>> {
    let is_move =
        |step: &Step| step.change.difference(Field::Parent).is_some_and(|parent| parent.old.is_some());
    if !steps.iter().any(is_move) {
        return steps;
    }
    let mut trees: HashMap<Name, Children> = HashMap::new();
    for (cluster_name, cluster) in &current.clusters {
        let tree = trees.entry(cluster_name.clone()).or_default();
        for (name, account) in &cluster.accounts {
            tree.entry(account.parent.clone()).or_default().insert(name.clone());
        }
    }

    let mut result = Vec::with_capacity(steps.len());
    for step in steps {
        let Some((cluster, account, old, new)) = placement(&step.change) else {
            result.push(step);
            continue;
        };
        let tree = trees.entry(cluster.clone()).or_default();
        let below = descendants(tree, &account);
        let relocate = |name: &Name, from: &Name, to: &Name| {
            let [from, to] = [from, to].map(|parent| Value::from_text(parent.clone()));
            Step::setting(
                Target::of_cluster(&cluster).with_account(name),
                Field::Parent,
                Some(&from),
                Some(&to),
            )
        };
        result.extend(below.iter().rev().map(|(name, parent)| relocate(name, parent, &new)));
        result.push(step);
        result.extend(below.iter().map(|(name, parent)| relocate(name, &new, parent)));

        if let Some(siblings) = old.and_then(|old| tree.get_mut(&old)) {
            siblings.remove(&account);
        }
        tree.entry(new).or_default().insert(account);
    }
    result
}

/// Of a step that adds or moves an account: the cluster, the account, and its old and new parent.
fn placement(change: &Change) -> Option<(Name, Name, Option<Name>, Name)> {
    let parent = change.difference(Field::Parent)?;
    let [old, new] = [parent.before(), parent.after()].map(|value| value?.text().map(Name::from));
    Some((change.target.cluster.clone()?, change.target.account.clone()?, old, new?))
}

/// Each account below `top` with its parent, from the top down.
fn descendants(tree: &Children, top: &Name) -> Vec<(Name, Name)> {
    let children = |parent: &Name| -> Vec<_> {
        tree.get(parent).into_iter().flatten().map(|child| (child.clone(), parent.clone())).collect()
    };
    breadth_first(children(top), |(name, _)| children(name))
}

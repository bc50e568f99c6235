//! Compares two states by meaning: each cluster's `accounts` and `users`, then what is `shared` by all.

mod accounts;
mod names;
mod shared;
mod sides;
mod users;

use crate::model::{
    Action, Change, Cluster, Difference, Error, Field, Kind, Level, Name, ROOT, Rules, Skip, State, Target,
    Value,
};
use crate::read::fresh_cluster;
use crate::steps;
use crate::steps::step::Step;
use sides::{Draft, Sides};

/// The changes that turn the current state into the desired one.
///
/// A limit, share, QOS list or coordinator role that the desired state leaves out is cleared. These are
/// left alone when it leaves them out: `Description`, `Organization`, `Comment`, `DefaultAccount`,
/// `AdminLevel`, WCKeys, a cluster's QOS list, the user root, and whole clusters.
///
/// A plan deletes as much as the states imply. Refusing a cut-off file is up to the caller.
#[derive(Debug)]
pub struct Plan<'a> {
    pub(super) current: &'a State,
    changes: Vec<Change>,
    notes: Vec<String>,
    #[doc(hidden)]
    pub losses: Vec<Loss>,
}

/// What a synced cluster loses. Accounts count as associations, as they do in Slurm.
#[derive(Debug)]
#[doc(hidden)]
pub struct Loss {
    pub cluster: Name,
    pub deleted: usize,
    /// How many it has. Ignored ones are not counted, or they would hide that all the others go.
    pub out_of: usize,
}

impl<'a> Plan<'a> {
    /// Compares the two states.
    ///
    /// # Errors
    /// The desired state cannot be reached: it contradicts itself between clusters, names a default
    /// account or a coordinated account that will not exist, or forms a cycle with what the rules keep.
    /// Or it sets a text that sacctmgr would alter, or adds a name that may differ from another only by accents.
    pub fn new(current: &'a State, desired: &State, rules: &Rules) -> Result<Self, Error> {
        shared::check_clusters_agree(desired)?;
        let mut draft = Draft { notes: rules.unmatched([current, desired]), ..Draft::default() };
        let rules = &names::ignoring_unsafe(current, desired, rules, &mut draft.notes);
        let (mut synced, mut losses) = (Vec::new(), Vec::new());
        let fresh = fresh_cluster();
        for (name, wanted) in desired.clusters.iter().filter(|(name, _)| !rules.clusters.contains(&***name)) {
            let held = current.cluster(name);
            if held.is_none() && rules.skips(Skip::CreateCluster) {
                continue;
            }
            let target = Target::of_cluster(name);
            let sides = Sides { target, current: held.unwrap_or(&fresh), desired: wanted, rules };
            draft.changes.extend(sides.cluster_change(held.is_none(), &mut draft.notes));
            let earlier = draft.deletions.len();
            let tree = accounts::compare(&sides, &mut draft)?;
            users::compare(&sides, &tree, &mut draft)?;
            draft.deletions.extend(
                tree.doomed_leaves_first().map(|name| Change::delete(sides.target.with_account(name))),
            );
            let deleted = draft.deletions.len() - earlier;
            losses.push(Loss {
                cluster: name.clone(),
                deleted,
                out_of: accounts::associations_in_reach(&sides, &tree),
            });
            synced.push(&**name);
        }
        shared::compare_roles(current, desired, &synced, rules, &mut draft)?;
        for (name, cluster) in &current.clusters {
            if desired.cluster(name).is_some() || rules.clusters.contains(&**name) {
                continue;
            }
            if rules.deletes_clusters() && rules.ignores_part_of(cluster) {
                draft.notes.push(format!("cluster {name} stays, as it holds something that is ignored"));
            } else if rules.deletes_clusters() {
                draft.deletions.push(Change::delete(Target::of_cluster(name)));
            } else if !rules.skips(Skip::DeleteCluster) {
                draft.notes.push(format!("cluster {name} is not in the desired state, and is left alone"));
            }
        }
        let Draft { mut changes, deletions, notes, .. } = draft;
        changes.extend(deletions);
        names::check_texts(&changes)?;
        names::check_lookalikes(current, &changes)?;
        names::check_detours(current, &changes)?;
        Ok(Self { current, changes, notes, losses })
    }

    /// Every change, in a safe order: parents before children, and deletions last.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// The `sacctmgr` commands that make the changes, in order. One change may take several.
    ///
    /// Deleting an account deletes all that is below it, so stop at a command that fails.
    pub fn steps(&self) -> Vec<Step<'_>> {
        steps::sequence(self.current, &self.changes)
    }

    /// Remarks for a person: what is surplus but stays, and rules that match nothing.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Whether this lowers a user's admin level, or deletes their last association and the level with it.
    #[doc(hidden)]
    pub fn demotes(&self, user: &str) -> bool {
        let rank = |level: Option<&Value>| {
            ["Operator", "Administrator"].iter().position(|&name| level.and_then(Value::text) == Some(name))
        };
        let held_in = |cluster: &Cluster| cluster.user(user).map_or(0, |user| user.associations.len());
        let mut held: usize = self.current.clusters.values().map(held_in).sum();
        let mut lost = 0;
        for change @ Change { action, target, .. } in &self.changes {
            let is_theirs = target.user().is_some_and(|name| name.eq_ignore_ascii_case(user));
            let level = change.difference(Field::AdminLevel).filter(|_| is_theirs);
            match (action, target.level()) {
                _ if level.is_some_and(|level| rank(level.after()) < rank(level.before())) => return true,
                (Action::Add, Level::Association) if is_theirs => held += 1,
                (Action::Delete, Level::Association) if is_theirs => lost += 1,
                (Action::Delete, Level::Cluster) => {
                    lost += target.cluster().and_then(|name| self.current.cluster(name)).map_or(0, held_in)
                }
                _ => {}
            }
        }
        lost > 0 && lost == held
    }

    /// Whether lines that are missing from the end of the file could account for any of this.
    #[doc(hidden)]
    pub fn takes_away(&self) -> bool {
        let is_loss = |difference: &Difference| match (difference.before(), difference.after()) {
            (None, _) => false,
            (_, None) => true,
            (Some(old), Some(new)) => match difference.field.kind() {
                Kind::Names | Kind::QosList => !old.items().all(|item| new.has(item)),
                _ => difference.field == Field::Parent && new.text() == Some(ROOT),
            },
        };
        self.changes
            .iter()
            .any(|change| change.action == Action::Delete || change.differences.iter().any(is_loss))
    }

    /// Only for a state from Slurm: a file may leave out the cluster's QOS list, which the others inherit.
    #[doc(hidden)]
    pub fn check_default_qos(&self) -> Result<(), Error> {
        steps::check_default_qos(self.current, &self.changes)
    }
}

//! Compares two states by meaning.

mod accounts;
mod names;
mod shared;
mod users;

use std::collections::HashSet;

use super::change::Level;
use super::{
    Action, Change, Cluster, Difference, Error, Field, Name, ROOT, Rules, Settings, Skip, State, Step,
    Target, Value, steps,
};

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
    /// Without the ignored ones, which would hide that all the others go.
    pub out_of: usize,
}

impl<'a> Plan<'a> {
    /// Compares the two states.
    ///
    /// # Errors
    /// The desired state cannot be reached: it contradicts itself between clusters, names a default
    /// account or a coordinated account that will not exist, or forms a cycle with what the rules keep.
    /// Or it sets a text with a backslash, or adds a name that may differ from another only by accents.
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
            draft.changes.extend(sides.cluster_change(held.is_none()));
            let earlier = draft.deletions.len();
            let tree = accounts::compare(&sides, &mut draft)?;
            users::compare(&sides, &tree, &mut draft)?;
            draft.deletions.extend(
                tree.doomed_leaves_first().map(|name| Change::delete(sides.target.with_account(name))),
            );
            let deleted = draft.deletions.len() - earlier;
            losses.push(Loss { cluster: name.clone(), deleted, out_of: sides.associations_in_reach(&tree) });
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
        let plan = Self { current, changes, notes, losses };
        names::check_detours(&plan)?;
        Ok(plan)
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

    /// Only for a state from Slurm: a file may leave out the cluster's QOS list, which the others inherit.
    #[doc(hidden)]
    pub fn check_default_qos(&self) -> Result<(), Error> {
        steps::check_default_qos(self.current, &self.changes)
    }
}

#[derive(Default)]
struct Draft {
    changes: Vec<Change>,
    /// They wait for every cluster's additions: Slurm forgets a user who has no association at all.
    deletions: Vec<Change>,
    notes: Vec<String>,
    /// Accounts that the rules keep us from touching or creating.
    untouchable: HashSet<Name>,
    /// Users who get their first association in a cluster.
    new_users: HashSet<Name>,
    /// Users who lose their last association in a cluster.
    leavers: HashSet<Name>,
}

/// One cluster in both states.
struct Sides<'a> {
    target: Target,
    current: &'a Cluster,
    desired: &'a Cluster,
    rules: &'a Rules,
}

impl Sides<'_> {
    fn associations_in_reach(&self, tree: &accounts::Tree) -> usize {
        let users = self.current.users.iter().filter(|(name, _)| !self.rules.users.contains(&***name));
        let held = users.flat_map(|(_, user)| user.associations()).map(|held| held.account());
        let accounts = self.current.accounts.keys().map(|name| &**name);
        1 + accounts.chain(held).filter(|account| !tree.is_ignored(account)).count()
    }

    fn cluster_change(&self, is_new: bool) -> Option<Change> {
        // Nothing is above a cluster's QOS list, so a relative one adjusts the list that it has.
        let held = self.current.settings.get(Field::Qos);
        let qos = match self.desired.settings.get(Field::Qos) {
            Some(list) if list.is_relative() => {
                Value::from_qos(held.into_iter().flat_map(Value::items).chain(list.items())).or(held.cloned())
            }
            list => list.or(held).cloned(),
        };
        let mut desired = self.desired.settings.clone();
        desired.set(Field::Qos, None, qos);
        if is_new {
            let differences = differences(&self.current.settings, &desired, &Rules::default());
            return Some(Change { action: Action::Add, target: self.target.clone(), differences });
        }
        let differences = self.compare(Skip::ClusterSpecs, &self.current.settings, &desired);
        // A cluster's limits are those of its root account.
        Change::modify(self.target.clone(), differences).filter(|_| !self.rules.accounts.contains(ROOT))
    }

    fn compare(&self, unless: Skip, current: &Settings, desired: &Settings) -> Vec<Difference> {
        if self.rules.skips(unless) { Vec::new() } else { differences(current, desired, self.rules) }
    }
}

fn differences(current: &Settings, desired: &Settings, rules: &Rules) -> Vec<Difference> {
    if current == desired {
        return Vec::new();
    }
    let omitted = current.iter().filter(|held| {
        held.field.is_cleared_when_omitted() && desired.find(held.field, held.resource()).is_none()
    });
    let mut differences: Vec<_> = (desired.iter().chain(omitted))
        .filter(|setting| !rules.ignores(setting.field, setting.resource()))
        .filter_map(|setting| {
            let [old, new] = [current, desired].map(|side| side.find(setting.field, setting.resource()));
            (old != new).then(|| Difference {
                resource: setting.resource.clone(),
                ..Difference::of(setting.field, old, new)
            })
        })
        .collect();
    differences.sort_unstable();
    differences
}

fn addition(target: Target, settings: &Settings) -> Change {
    Change {
        action: Action::Add,
        target,
        differences: differences(&Settings::default(), settings, &Rules::default()),
    }
}

/// What `sacctmgr add cluster` makes.
pub(super) fn fresh_cluster() -> Cluster {
    let text =
        format!("Cluster - new:QOS=normal\nUser - {ROOT}:DefaultAccount={ROOT}:AdminLevel=Administrator");
    State::parse(&text).ok().and_then(|state| state.clusters.into_values().next()).unwrap_or_default()
}

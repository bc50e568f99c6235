//! The two sides of a comparison, and the draft of the plan that it adds to.

use std::collections::HashSet;

use crate::model::{
    Action, Change, Cluster, Difference, Field, Name, ROOT, Rules, Settings, Skip, Target, Value,
};

#[derive(Default)]
pub(super) struct Draft {
    pub(super) changes: Vec<Change>,
    /// They wait for every cluster's additions: Slurm forgets a user who has no association at all.
    pub(super) deletions: Vec<Change>,
    pub(super) notes: Vec<String>,
    /// Accounts that the rules keep us from touching or creating.
    pub(super) untouchable: HashSet<Name>,
    /// Users who get their first association in a cluster.
    pub(super) new_users: HashSet<Name>,
    /// Users who lose their last association in a cluster.
    pub(super) leavers: HashSet<Name>,
}

/// One cluster in both states.
pub(super) struct Sides<'a> {
    pub(super) target: Target,
    pub(super) current: &'a Cluster,
    pub(super) desired: &'a Cluster,
    pub(super) rules: &'a Rules,
}

impl Sides<'_> {
    pub(super) fn cluster_change(&self, is_new: bool, notes: &mut Vec<String>) -> Option<Change> {
        // Nothing is above a cluster's QOS list, so a relative one adjusts the list that it has.
        let held = self.current.settings.get(Field::Qos);
        let qos = match self.desired.settings.get(Field::Qos) {
            Some(list) if list.is_relative() => {
                Value::from_qos(held.into_iter().flat_map(Value::items).chain(list.items())).or(held.cloned())
            }
            list => list.or(held).cloned(),
        };
        let missing = self.default_outside(qos.as_ref(), is_new);
        let qos = Value::from_items(qos.iter().flat_map(Value::items).chain(missing));
        if let Some(default) = missing.filter(|default| !held.is_some_and(|list| list.has(default))) {
            notes.push(format!("{}: its DefaultQOS {default} counts as part of its QOS list", self.target));
        }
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

    /// The cluster's default QOS, if that must be added to `list`. Slurm 24.11 adds it when it loads a cluster,
    /// and no release lets a command leave it out. A cluster that 22.05 has loaded without it may stay so.
    fn default_outside(&self, list: Option<&Value>, is_new: bool) -> Option<&str> {
        let [held, wanted] = [self.current, self.desired].map(|it| it.settings.get(Field::DefaultQos));
        let default = if !is_new && self.rules.ignores(Field::DefaultQos, None) { held } else { wanted };
        let is_unchanged = default == held && list == self.current.settings.get(Field::Qos);
        let name = default?.text()?;
        let is_denied = self.desired.settings.get(Field::Qos).is_some_and(|it| it.has(&format!("-{name}")));
        (!is_unchanged && !is_denied && !list.is_some_and(|list| list.has(name))).then_some(name)
    }

    pub(super) fn compare(&self, unless: Skip, current: &Settings, desired: &Settings) -> Vec<Difference> {
        if self.rules.skips(unless) { Vec::new() } else { differences(current, desired, self.rules) }
    }
}

pub(super) fn differences(current: &Settings, desired: &Settings, rules: &Rules) -> Vec<Difference> {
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

pub(super) fn addition(target: Target, settings: &Settings) -> Change {
    Change {
        action: Action::Add,
        target,
        differences: differences(&Settings::default(), settings, &Rules::default()),
    }
}

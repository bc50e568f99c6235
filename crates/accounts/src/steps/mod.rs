//! Cuts changes into pieces that sacctmgr carries out correctly in one command each.

mod default_account;
mod default_qos;
mod moves;
pub(crate) mod step;

use std::borrow::Cow;

use crate::model::{Action, Change, Difference, Field, Level, Scope, State, Value};
pub(super) use default_qos::check_default_qos;
pub use step::Step;

pub(super) fn sequence<'a>(current: &State, changes: &'a [Change]) -> Vec<Step<'a>> {
    let mut steps = Vec::with_capacity(changes.len());
    for change in changes {
        match pieces(change) {
            Some(pieces) => steps.extend(pieces.into_iter().map(Step::owned)),
            None => steps.push(Step { change: Cow::Borrowed(change), all_partitions: false }),
        }
    }
    let steps = moves::one_level_at_a_time(current, steps);
    let steps = default_qos::keep_valid(current, steps);
    default_account::keep_valid(current, steps)
}

/// `None` if one command does it.
fn pieces(change: &Change) -> Option<Vec<Change>> {
    let modify = |differences| Change::modify(change.target.clone(), differences);
    let only = |scope| change.differences.iter().filter(move |it| it.field.scope() == scope).cloned();
    let limits = || limit_pieces(only(Scope::Limit).collect()).into_iter().filter_map(modify);
    Some(match (change.action, change.target.level()) {
        (Action::Add, Level::Cluster) => {
            [Change { differences: Vec::new(), ..change.clone() }].into_iter().chain(limits()).collect()
        }
        (Action::Add | Action::Delete, _) => return None,
        (Action::Modify, Level::User) => {
            user_pieces(change).into_iter().filter_map(|it| modify(vec![it])).collect()
        }
        (Action::Modify, Level::Association) if change.difference(Field::Qos).is_none() => return None,
        // With other keys beside `Parent`, sacctmgr may discard them.
        (Action::Modify, _) => {
            let (parent, texts) =
                only(Scope::Account).partition(|difference| difference.field == Field::Parent);
            [parent, texts].into_iter().filter_map(modify).chain(limits()).collect()
        }
    })
}

/// A relative QOS list can only grow: `-=` turns `+a` into `-a`. Any other change needs a reset first.
fn limit_pieces(mut limits: Vec<Difference>) -> Vec<Vec<Difference>> {
    let needs_reset = |difference: &&mut Difference| match (difference.before(), difference.after()) {
        (Some(old), Some(new)) => {
            difference.field == Field::Qos && new.is_relative() && !old.items().all(|it| new.has(it))
        }
        _ => false,
    };
    match limits.iter_mut().find(needs_reset) {
        Some(qos) => vec![vec![Difference::of(Field::Qos, qos.old.take().as_ref(), None)], limits],
        None => vec![limits],
    }
}

/// Each field goes alone. A list first only grows, and once the defaults are set it only shrinks.
fn user_pieces(change: &Change) -> Vec<Difference> {
    let (mut first, mut last) = (Vec::new(), Vec::new());
    for difference in &change.differences {
        let (field, old, new) = (difference.field, difference.before(), difference.after());
        if matches!(field, Field::Coordinator | Field::WcKeys) {
            let both = Value::from_items(old.into_iter().chain(new).flat_map(Value::items));
            first.push(Difference::of(field, old, both.as_ref()));
            last.push(Difference::of(field, both.as_ref(), new));
        } else {
            first.push(difference.clone());
        }
    }
    first.into_iter().chain(last).filter(|piece| piece.old != piece.new).collect()
}

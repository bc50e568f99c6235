//! Slurm marks some of a user's associations as the default ones, and no listing shows which. Deleting a
//! marked one while others remain is refused by newer releases, and leaves the user without a default
//! on 22.05, even when the others are in the same account. So the default account needs special steps.

use std::collections::HashMap;

use super::step::Step;
use crate::model::{Action, Change, Field, Level, ROOT, State, Target, Value};

/// The partition of an association in root that holds a user's default for a moment. No job can use it.
const PARKING: &str = "azbatch-parking";

pub(super) fn keep_valid<'a>(current: &State, steps: Vec<Step<'a>>) -> Vec<Step<'a>> {
    let mut places = places_with_deletions(current, &steps);
    if places.is_empty() {
        return steps;
    }
    let mut held_back: HashMap<Target, Vec<Step>> = HashMap::new();
    let mut result = Vec::with_capacity(steps.len());
    for step in steps {
        let place = place_of(&step.change.target);
        let Some(count) = places.get_mut(&place).filter(|_| step.change.action == Action::Delete) else {
            result.push(step);
            continue;
        };
        let deletions = held_back.entry(place.clone()).or_default();
        deletions.push(step);
        if deletions.len() < count.deleted {
            continue;
        }
        if count.deleted == count.all {
            let account = place.account().unwrap_or(ROOT);
            // This marks them all: 22.05 does not delete marked and unmarked ones together.
            result.push(move_default(&place, account, account));
            result.push(Step { all_partitions: true, ..Step::owned(Change::delete(place)) });
        } else {
            result.extend(with_default_parked(&place, std::mem::take(deletions)));
        }
    }
    result
}

/// A user in an account, whatever the partition.
fn place_of(target: &Target) -> Target {
    Target { partition: None, ..target.clone() }
}

struct Count {
    all: usize,
    deleted: usize,
}

/// The default accounts in which their user has several associations and loses some.
fn places_with_deletions(current: &State, steps: &[Step]) -> HashMap<Target, Count> {
    let with = |action| {
        let changes = steps.iter().map(Step::change);
        changes.filter(move |change| change.action == action && change.target.level() == Level::Association)
    };
    let new_defaults: HashMap<_, _> = (steps.iter().map(Step::change))
        .filter_map(|change| Some((&change.target, change.after(Field::DefaultAccount)?.text()?)))
        .collect();
    let mut places = HashMap::new();
    for Change { target, .. } in with(Action::Delete) {
        let Some(user) = target.user_in(current) else { continue };
        if new_defaults.get(&target.user_alone()).copied().or(user.default_account()) == target.account() {
            let all = user.associations().filter(|held| Some(held.account()) == target.account()).count();
            places.entry(place_of(target)).or_insert(Count { all, deleted: 0 }).deleted += 1;
        }
    }
    if !places.is_empty() {
        for change in with(Action::Add) {
            places.entry(place_of(&change.target)).and_modify(|count| count.all += 1);
        }
    }
    places.retain(|_, count| count.all > 1);
    places
}

fn with_default_parked<'a>(place: &Target, deletions: Vec<Step<'a>>) -> Vec<Step<'a>> {
    let account = place.account().unwrap_or(ROOT);
    let parking = Target { account: Some(ROOT.into()), partition: Some(PARKING.into()), ..place.clone() };
    let remove = Change::delete(parking);
    let mut steps = deletions;
    steps.push(move_default(place, ROOT, account));
    if account != ROOT {
        steps.splice(
            ..0,
            [
                Step::owned(Change { action: Action::Add, ..remove.clone() }),
                move_default(place, account, ROOT),
            ],
        );
        steps.push(Step::owned(remove));
    }
    steps
}

fn move_default(place: &Target, from: &str, to: &str) -> Step<'static> {
    let [from, to] = [from, to].map(Value::from_text);
    Step::setting(place.user_alone(), Field::DefaultAccount, Some(&from), Some(&to))
}

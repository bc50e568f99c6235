//! A price over time.

use serde::{Deserialize, Serialize};

use crate::amount::Amount;
use crate::fingerprint::fingerprint;
use azbatch_core::model::Time;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub since: Time,
    /// `None` while no price could be had.
    pub per_hour: Option<f64>,
}

/// The first step also holds for all time before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rate(pub(crate) Vec<Step>);

impl Rate {
    pub fn latest(&self) -> Option<f64> {
        self.0.last()?.per_hour
    }

    fn at(&self, at: Time) -> Option<f64> {
        self.0.iter().rfind(|step| step.since <= at).or(self.0.first())?.per_hour
    }

    /// What one VM comes to.
    pub fn amount(&self, from: Time, to: Time) -> Amount {
        let (mut amount, mut start, mut per_hour) = (Amount::default(), from, self.at(from));
        let changes = self.0.iter().copied().filter(|step| from < step.since && step.since < to);
        for step in changes.chain([Step { since: to, per_hour: None }]) {
            let hours = start.hours_until(step.since);
            let unpriced_hours = if per_hour.is_none() { hours } else { 0.0 };
            amount += Amount { hours, known_cost: hours * per_hour.unwrap_or(0.0), unpriced_hours };
            (start, per_hour) = (step.since, step.per_hour);
        }
        amount
    }

    /// Starts a new price, but never before the last one. True if it is news.
    pub(crate) fn change(&mut self, since: Time, per_hour: Option<f64>) -> bool {
        let last = self.0.last().copied();
        let news = last.is_none_or(|last| last.per_hour != per_hour);
        if news {
            self.0.push(Step {
                since: last.map_or(since, |last| since.max(last.since + std::time::Duration::from_millis(1))),
                per_hour,
            });
        }
        news
    }

    pub(crate) fn correct(&mut self, from: Time, to: Time, per_hour: f64) {
        let first = Step { since: Time(i64::MIN), per_hour: self.at(Time(i64::MIN)) };
        let after = Step { since: to, per_hour: self.at(to) };
        self.0.retain(|step| !(from..=to).contains(&step.since));
        self.0.extend([first, Step { since: from, per_hour: Some(per_hour) }, after]);
        self.0.sort_by_key(|step| step.since);
    }

    /// Differs between two rates that price any time before `until` differently.
    pub(crate) fn fingerprint(&self, until: Time) -> u64 {
        // The last digit of a price may not survive being written and read.
        let bits = |per_hour: Option<f64>| per_hour.map(|price| (price as f32).to_bits());
        let mut steps = vec![(Time(i64::MIN), bits(self.at(Time(i64::MIN))))];
        steps.extend(
            self.0.iter().filter(|step| step.since < until).map(|step| (step.since, bits(step.per_hour))),
        );
        steps.dedup_by_key(|(_, price)| *price);
        fingerprint(steps)
    }
}

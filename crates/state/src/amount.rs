//! VM time, and what it costs.

use std::iter::Sum;
use std::ops::{AddAssign, Mul};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f64; 3]", into = "[f64; 3]")]
pub struct Amount {
    pub hours: f64,
    /// The cost of those hours that have a price.
    pub known_cost: f64,
    pub unpriced_hours: f64,
}

impl Amount {
    /// The whole cost, if every hour has a price.
    pub fn cost(self) -> Option<f64> {
        (self.unpriced_hours == 0.0).then_some(self.known_cost)
    }

    /// The known part of the cost. A missing price never passes for a cost of zero.
    pub fn at_least(self) -> Option<f64> {
        self.cost().or((self.known_cost > 0.0).then_some(self.known_cost))
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Amount) {
        self.hours += other.hours;
        self.known_cost += other.known_cost;
        self.unpriced_hours += other.unpriced_hours;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Amount>>(parts: I) -> Amount {
        let mut sum = Amount::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

impl Mul<f64> for Amount {
    type Output = Amount;

    fn mul(self, share: f64) -> Amount {
        <[f64; 3]>::from(self).map(|part| part * share).into()
    }
}

impl From<[f64; 3]> for Amount {
    fn from([hours, known_cost, unpriced_hours]: [f64; 3]) -> Amount {
        Amount { hours, known_cost, unpriced_hours }
    }
}

impl From<Amount> for [f64; 3] {
    fn from(amount: Amount) -> [f64; 3] {
        [amount.hours, amount.known_cost, amount.unpriced_hours]
    }
}

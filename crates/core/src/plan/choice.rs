//! Chooses among the sources of one node set: the cheapest that can deliver, unless waiting for it is not worth it.

use std::cmp::Ordering;

use super::supply::Supply;
use crate::config::Source;
use crate::model::reasons::Failure;

/// A source that costs up to so many times as much as the cheapest serves if it is quicker.
const WORTH_THE_TIME: f64 = 1.1 + 1e-9;

/// The VM that a source offers, the soonest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Offer {
    Ready,
    Booting,
    Ordered,
    ToOrder,
}

impl Offer {
    pub fn exists(self) -> bool {
        self < Offer::Ordered
    }
}

/// The order in which sources are preferred when time does not count.
pub fn by_price(supply: &Supply, one: &Source, other: &Source) -> Ordering {
    let (one, other) = (&supply[one], &supply[other]);
    one.keeps_evicting.cmp(&other.keeps_evicting).then(one.price.total_cmp(&other.price))
}

/// `waited_for` names the source that the node was given before. Of equal offers, the first is taken.
pub fn best<'a>(
    offers: &[(&'a Source, Offer)],
    waited_for: Option<&str>,
    supply: &Supply,
) -> Option<(&'a Source, Offer)> {
    let cheapest = offers.iter().map(|it| it.0).min_by(|one, other| by_price(supply, one, other))?;
    let is_near = |source: &Source, to: &Source| {
        supply[source].keeps_evicting <= supply[to].keeps_evicting
            && supply[source].price <= supply[to].price * WORTH_THE_TIME
    };
    let kept =
        offers.iter().find(|(source, offer)| Some(&*source.name) == waited_for && *offer != Offer::ToOrder);
    // A VM that is paid for already serves at any price. But a node whose own is on its way leaves a dearer one to
    // the job that it was bought for.
    let is_worth_it = |&(source, offer): &(&Source, Offer)| match offer {
        Offer::ToOrder => is_near(source, cheapest),
        _ => kept.is_none_or(|(kept, _)| is_near(source, kept)),
    };
    let delay = |&(source, offer): &(&Source, Offer)| {
        let is_new = offer == Offer::ToOrder;
        (offer, is_new && supply[source].is_busy, is_new && supply[source].has_vms_to_remove)
    };
    let worthwhile = offers.iter().copied().filter(is_worth_it);
    worthwhile.min_by(|one, other| delay(one).cmp(&delay(other)).then(by_price(supply, one.0, other.0)))
}

/// Why a source that made an offer was not chosen, though it may be cheaper.
pub fn why_not(source: &Source, chosen: Offer, supply: &Supply) -> Failure {
    let (stock, source) = (&supply[source], source.name.clone());
    match chosen {
        _ if stock.keeps_evicting => Failure::KeepsEvicting { source },
        _ if stock.is_busy => Failure::Busy { source },
        Offer::ToOrder => Failure::Busy { source },
        _ => Failure::NotTheQuickest { source },
    }
}

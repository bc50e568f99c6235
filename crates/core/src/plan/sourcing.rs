//! Notes, in the ledger and in the history, which source each waiting node has been sent to.

use std::collections::BTreeMap;

use super::choice::Offer;
use super::draft::Draft;
use super::promise::{Member, Promise};
use super::snapshot::Snapshot;
use super::supply::Supply;
use crate::model::event::EventKind;

pub fn record<'a>(
    seen: &Snapshot<'a>,
    members: &mut [Member<'_, 'a>],
    promises: &[Promise],
    supply: &mut Supply,
    draft: &mut Draft,
) {
    // The nodes that have news, by source, with the first of their promises.
    let mut moved = BTreeMap::<_, (&Promise, Vec<String>)>::new();
    for ((request, record), promise) in members.iter_mut().zip(promises) {
        let (source, groups) = (promise.source, seen.lenders.groups_for(request.set));
        record.sets_tried = promise.sets_tried;
        let before = record.source.as_deref().and_then(|name| seen.config.source_named(name));
        if let Some(failed) = before.filter(|it| it.id != source.id && supply[*it].cooldown.is_some()) {
            record
                .sources_left
                .extend(record.source.take().filter(|_| !record.sources_left.contains(&failed.name)));
        }
        if !promise.vm.exists() {
            for (position, group) in groups.iter().enumerate() {
                let left = group
                    .iter()
                    .filter(|it| position < promise.sets_tried || record.sources_left.contains(&it.name));
                left.for_each(|source| supply[*source].may_be_needed = true);
            }
        }
        // While every source is busy, the node goes to whichever is free first.
        let is_chosen = seen.config[source.owner].sources.len() > 1
            && !(promise.vm == Offer::ToOrder && supply[source].is_busy)
            && record.source.replace(source.name.clone()).as_ref() != Some(&source.name);
        if is_chosen || promise.borrowed_for.is_some() {
            moved.entry(source.id).or_insert((promise, Vec::new())).1.push(request.node.name.to_owned());
        }
    }
    for (promise, nodes) in moved.into_values() {
        let pool = promise.source.name.clone();
        draft.record(match promise.borrowed_for.clone() {
            Some(reason) => EventKind::Borrowing { pool, nodes, reason },
            None => EventKind::SourceChosen { pool, nodes, passed_over: promise.passed_over.clone() },
        });
    }
}

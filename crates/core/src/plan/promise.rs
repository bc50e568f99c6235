//! Chooses the source from which one waiting node is to get its VM.

use std::time::Duration;

use super::node::follow::Request;
use super::snapshot::Snapshot;
use super::supply::{Supply, count};
use crate::config::Source;
use crate::model::ledger::{Cause, NodeRecord};
use crate::model::reasons::Failure;

/// How long a request waits for a new look at a source that was unusable, in case that has been put right.
const RECHECK: Duration = Duration::from_secs(5);

/// A promise of one VM.
pub struct Promise<'a> {
    pub source: &'a Source,
    /// How many sources come before it in the node set's list.
    pub position: usize,
    pub vm: PromisedVm,
    /// Why the source before it was passed over, if that happened in this round.
    pub passed_over: Option<Failure>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PromisedVm {
    Ready,
    Booting,
    ToBuy,
}

/// Why there is no VM for a node.
pub struct Denial {
    pub failure: Failure,
    pub prospect: Prospect,
}

/// Whether a denial may pass by itself. Of several sources' prospects, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prospect {
    None,
    /// The source has as many VMs as it may have.
    OnceVmsAreFree,
    OnceBudgetIsFree,
    /// The source was unusable when it was last read, which was before this request.
    AfterAnotherLook,
}

/// Finds the first source that can give a VM, among those that have not failed this node already.
pub fn find<'a>(
    seen: &Snapshot<'a>,
    request: &Request<'a>,
    record: &NodeRecord,
    supply: &Supply,
) -> Result<Promise<'a>, Denial> {
    let tried = record.sources_tried.min(seen.sources_of(request.set).count() - 1);
    let mut denials: Vec<Denial> = Vec::new();
    for (position, source) in seen.sources_of(request.set).enumerate().skip(tried) {
        match offer(seen, request, record, source, supply) {
            Ok(vm) => {
                return Ok(Promise { source, position, vm, passed_over: denials.pop().map(|it| it.failure) });
            }
            Err(denial) => denials.push(denial),
        }
    }
    let prospect = denials.iter().map(|denial| denial.prospect).max().unwrap_or(Prospect::None);
    let earlier =
        supply[&request.set.source].cooldown.iter().filter(|_| tried > 0).map(|it| it.reason.clone());
    let mut failures = Vec::from_iter(earlier.chain(denials.into_iter().map(|denial| denial.failure)));
    let failure = if failures.len() == 1 { failures.remove(0) } else { Failure::EverySource { failures } };
    Err(Denial { failure, prospect })
}

fn offer(
    seen: &Snapshot,
    request: &Request,
    record: &NodeRecord,
    source: &Source,
    supply: &Supply,
) -> Result<PromisedVm, Denial> {
    let stock = &supply[source];
    let is_own = source.owner == request.set.id && !request.node.shown.dynamic_cloud;
    let is_full = if is_own { stock.committed() >= source.max_vms } else { supply.room(source) == 0 };
    if is_full {
        let failure = Failure::SourceFull { source: source.name.clone() };
        return Err(Denial { failure, prospect: Prospect::OnceVmsAreFree });
    }
    if stock.promised < stock.spares() {
        return Ok(if stock.promised < count(&stock.ready) {
            PromisedVm::Ready
        } else {
            PromisedVm::Booting
        });
    }
    if let Some(cooldown) = &stock.cooldown {
        let last_read = seen.pool_of(source).observation.and_then(|observation| observation.tried);
        let confirmed = last_read >= Some(record.asked) || seen.now.since(record.asked) > RECHECK;
        let prospect = if cooldown.cause == Cause::Access && !confirmed {
            Prospect::AfterAnotherLook
        } else {
            Prospect::None
        };
        return Err(Denial { failure: cooldown.reason.clone(), prospect });
    }
    match supply.allowance(seen, source).filter(|allowance| allowance.vms == 0) {
        Some(spent) => {
            Err(Denial { failure: Failure::Capped { cap: spent.cap }, prospect: Prospect::OnceBudgetIsFree })
        }
        None => Ok(PromisedVm::ToBuy),
    }
}

//! What Azure's documentation leaves open, and what a run has shown of it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::Serialize;

use azbatch_core::config::Source;
use azbatch_core::model::event::{Event, EventKind, VmRef};
use azbatch_core::model::reasons::{Failure, Lack};
use azbatch_core::model::{PoolState, Vm, VmState};

/// VMs that were allocated further apart than this did not come together.
const TOGETHER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unknown {
    OmittedTarget,
    TargetAfterRemoval,
    AbsentVm,
    BusyCode,
    Arrival,
    Address,
    FailedResize,
    ShortfallFilled,
    RestoredVm,
    EtagAfterStop,
    StopWhenSteady,
    RetryAfter,
    TimedOutWrite,
    IdReuse,
    AddressReuse,
}

const NEEDS_AN_EMPTY_POOL: &str = "it is tried only on an empty pool, at the end of a run";
const NEEDS_AN_EARLIER_VM: &str = "it takes a new VM in a pool that has had one before";

/// Each unknown, what it asks, and why a run may not show it.
#[rustfmt::skip]
const ALL: [(Unknown, &str, &str); 15] = [
    (Unknown::OmittedTarget, "a target that a resize leaves out", "trying it could remove VMs, and we always send both"),
    (Unknown::TargetAfterRemoval, "the target after a removal", "no removal was seen under way"),
    (Unknown::AbsentVm, "removing an unknown VM", NEEDS_AN_EMPTY_POOL),
    (Unknown::BusyCode, "resizing a busy pool", "the pool was never both busy and without a VM to keep"),
    (Unknown::Arrival, "the VMs of one resize arrive", "no resize of two VMs was seen under way"),
    (Unknown::Address, "a new VM has its address", "no VM was seen while it was being created"),
    (Unknown::FailedResize, "a resize that falls short", "none fell short"),
    (Unknown::ShortfallFilled, "a shortfall on a steady pool", "the reconciler lowers the target at once"),
    (Unknown::RestoredVm, "a restored spot VM's address and disk", "the reconciler removes an evicted VM at once"),
    (Unknown::EtagAfterStop, "the ETag after a resize is stopped", "it takes an empty pool, and a resize that lasts long enough to stop"),
    (Unknown::StopWhenSteady, "stopping a steady pool", NEEDS_AN_EMPTY_POOL),
    (Unknown::RetryAfter, "Retry-After on a throttled request", "none was throttled"),
    (Unknown::TimedOutWrite, "a write that timed out", "none of the check's own timed out"),
    (Unknown::IdReuse, "the id of a removed VM", NEEDS_AN_EARLIER_VM),
    (Unknown::AddressReuse, "the address of a removed VM", NEEDS_AN_EARLIER_VM),
];

#[derive(Debug, Serialize)]
pub struct Note {
    pub unknown: Unknown,
    pub question: &'static str,
    pub answer: Option<&'static str>,
    pub azure_code: Option<String>,
    /// Why there is no answer.
    pub not_shown: Option<&'static str>,
}

/// The text, if it has the form of one of Azure's codes. An account's name has no capital, so it never has.
pub fn azure_code(text: &str) -> Option<String> {
    let is_one = text.starts_with(|it: char| it.is_ascii_uppercase())
        && text.chars().all(|it| it.is_ascii_alphabetic());
    is_one.then(|| text.to_owned())
}

/// A pool and its VMs at one moment.
pub struct Sample {
    pub pool: PoolState,
    pub vms: Vec<Vm>,
}

#[derive(Default)]
pub struct Answers(BTreeMap<Unknown, (&'static str, Option<String>)>);

impl Answers {
    pub fn note(&mut self, unknown: Unknown, answer: &'static str) {
        self.note_with_code(unknown, answer, "");
    }

    pub fn note_with_code(&mut self, unknown: Unknown, answer: &'static str, code: &str) {
        self.0.insert(unknown, (answer, azure_code(code)));
    }

    pub fn has(&self, unknown: Unknown) -> bool {
        self.0.contains_key(&unknown)
    }

    pub fn learn_from_sample(&mut self, source: &Source, Sample { pool, vms }: &Sample) {
        let vms = Vec::from_iter(vms.iter().filter(|vm| vm.priority == source.priority));
        for vm in vms.iter().filter(|vm| vm.state == VmState::Creating) {
            if vm.address.is_none() || !self.has(Unknown::Address) {
                self.note(Unknown::Address, if vm.address.is_some() { "at once" } else { "later" });
            }
        }
        let staying = vms.iter().filter(|vm| vm.state != VmState::Leaving).count();
        // The reconciler removes VMs only while the target equals their number.
        if !pool.steady && staying < vms.len() && !self.has(Unknown::TargetAfterRemoval) {
            let is_lowered = pool.target[source.priority] as usize <= staying;
            self.note(Unknown::TargetAfterRemoval, if is_lowered { "lowered" } else { "unchanged" });
        }
    }

    /// `earlier` has the VMs that the source had before the run, and `now` those that were seen during it.
    pub fn learn_from_history(
        &mut self,
        source: &Source,
        events: &[Event],
        earlier: &[(VmRef, Option<IpAddr>)],
        now: &[Vm],
    ) {
        let (mut orders, mut new) = (0, Vec::new());
        for event in events {
            match &event.kind {
                EventKind::Resizing { pools, from, to } if pools.contains(&source.name) => {
                    orders += u32::from(to[source.priority] > from[source.priority])
                }
                EventKind::VmAppeared { vm, .. } if vm.pool == source.name => new.push(vm),
                EventKind::AzureError { pools, error: Failure::Shortfall { lack, code, .. } }
                    if pools.contains(&source.name) && *lack != Lack::CapacityInTime =>
                {
                    self.note_with_code(Unknown::FailedResize, "ends before its time-out", code)
                }
                EventKind::CoolingDown { pool, reason: Failure::SourceClosed { cause, .. }, .. }
                    if *pool == source.name && matches!(**cause, Failure::AllocationTimeout { .. }) =>
                {
                    self.note(Unknown::FailedResize, "goes on past allocation_timeout")
                }
                _ => {}
            }
        }
        let times = Vec::from_iter(new.iter().filter_map(|vm| vm.allocated));
        if let (1, [_, _, ..], Some((first, last))) =
            (orders, &times[..], times.iter().min().zip(times.iter().max()))
        {
            self.note(Unknown::Arrival, if last.since(*first) > TOGETHER { "in waves" } else { "together" });
        }
        let is_new = |vm: &&Vm| new.iter().any(|it| (&it.id, it.allocated) == (&vm.id, vm.allocated));
        let now = Vec::from_iter(now.iter().filter(is_new).filter(|vm| vm.address.is_some()));
        if !now.is_empty() && !earlier.is_empty() {
            let word = |is_reused| if is_reused { "reused" } else { "not reused" };
            let id = now.iter().any(|vm| earlier.iter().any(|(old, _)| old.id == vm.id));
            let address = now.iter().any(|vm| earlier.iter().any(|(_, old)| *old == vm.address));
            self.note(Unknown::IdReuse, word(id));
            self.note(Unknown::AddressReuse, word(address));
        }
    }

    pub fn into_notes(mut self) -> Vec<Note> {
        let note = |(unknown, question, why_not)| {
            let (answer, code) = self.0.remove(&unknown).unzip();
            Note {
                unknown,
                question,
                answer,
                azure_code: code.flatten(),
                not_shown: answer.is_none().then_some(why_not),
            }
        };
        ALL.map(note).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_code_is_passed_on_as_one() {
        let texts = ["PoolBeingResized", "myaccount", "", "See https://myaccount.eastus.batch.azure.com"];
        assert_eq!(texts.map(azure_code), [Some("PoolBeingResized".into()), None, None, None]);
    }
}

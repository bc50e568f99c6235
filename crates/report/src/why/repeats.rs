//! Finds the failed boots that only repeat an earlier one, so that a story tells of each cause once.

use std::collections::{HashMap, HashSet};

use azbatch_core::model::boot_output::without_numbers;
use azbatch_core::model::event::{Event, EventKind, VmRef};

/// The VMs that failed for the same reason as an earlier one, and wrote the same or nothing.
pub(super) fn vms(events: &[Event]) -> HashSet<&VmRef> {
    let outputs = HashMap::<_, _>::from_iter(events.iter().filter_map(|event| match &event.kind {
        EventKind::StartTaskOutput { vm, output } => Some((vm, without_numbers(output))),
        _ => None,
    }));
    let (mut told, mut repeats) = (HashMap::<_, HashSet<_>>::new(), HashSet::new());
    for event in events {
        let EventKind::VmFailed { vm, reason, .. } = &event.kind else { continue };
        let (earlier, output) = (told.entry(reason.to_string()).or_default(), outputs.get(vm));
        let is_news = earlier.is_empty() || (output.is_some() && !earlier.contains(&output));
        earlier.insert(output);
        repeats.extend((!is_news).then_some(vm));
    }
    repeats
}

pub(super) fn vm_in(event: &Event) -> Option<&VmRef> {
    match &event.kind {
        EventKind::VmAppeared { vm, .. }
        | EventKind::VmReady { vm }
        | EventKind::Bound { vm, .. }
        | EventKind::VmFailed { vm, .. }
        | EventKind::StartTaskOutput { vm, .. }
        | EventKind::VmGone { vm, .. } => Some(vm),
        _ => None,
    }
}

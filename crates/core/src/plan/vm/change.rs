//! The only way in which a VM goes from one stage to another.

use core::net::IpAddr;

use crate::model::Time;
use crate::model::event::EventKind;
use crate::model::ledger::{VmRecord, VmStage};
use crate::model::reasons::{Failure, ReleaseReason};
use crate::plan::draft::Draft;
use crate::plan::snapshot::{OurNode, Pool};

#[derive(Clone, Debug, PartialEq)]
pub enum VmChange {
    Ready,
    NoLongerReady,
    /// It gets a node with so many CPUs, MiB and GPUs.
    Bound {
        node: String,
        address: IpAddr,
        size: (u32, u64, u32),
    },
    Registered,
    Failed(Failure),
    /// With the time that Batch gives for it.
    Evicted(Option<Time>),
    Released(ReleaseReason),
}

impl VmChange {
    pub fn bind(node: OurNode, address: IpAddr) -> VmChange {
        let size = (node.shown.cpus, node.shown.memory_mib, node.shown.gpus);
        VmChange::Bound { node: node.name.to_owned(), address, size }
    }

    /// The stage to which this change leads from `stage`, if it can happen there.
    fn leads_to(&self, stage: VmStage) -> Option<VmStage> {
        use VmStage::{Booting, Bound, Failed, Leaving, Ready, Registered};
        match (stage, self) {
            (Booting, VmChange::Ready) => Some(Ready),
            (Ready, VmChange::NoLongerReady) => Some(Booting),
            // A retired VM comes back only if its slurmd registered just as we gave up on it.
            (Booting | Ready | Failed | Leaving, VmChange::Bound { .. }) => Some(Bound),
            (Bound | Failed | Leaving, VmChange::Registered) => Some(Registered),
            (Failed | Leaving, _) => None,
            (_, VmChange::Failed(_)) => Some(Failed),
            (_, VmChange::Evicted(_) | VmChange::Released(_)) => Some(Leaving),
            _ => None,
        }
    }

    /// Moves the VM on and records the event. A change that cannot happen at its stage does nothing.
    pub fn apply(self, pool: &Pool, id: &str, record: &mut VmRecord, now: Time, draft: &mut Draft) {
        let Some(stage) = self.leads_to(record.stage) else { return };
        (record.stage, record.since) = (stage, now);
        let (vm, node) = (pool.vm_ref(id, record), record.name.clone());
        draft.record(match self {
            VmChange::Ready => EventKind::VmReady { vm },
            VmChange::NoLongerReady => return,
            VmChange::Bound { node, address, size: (cpus, memory_mib, gpus) } => {
                (record.name, record.address) = (Some(node.clone()), Some(address));
                EventKind::Bound { vm, node, address: Some(address), cpus, memory_mib, gpus }
            }
            VmChange::Registered => EventKind::Registered { vm, node: node.unwrap_or_default() },
            VmChange::Failed(reason) => EventKind::VmFailed { vm, node, reason },
            VmChange::Evicted(since) => EventKind::VmEvicted { vm, node, since },
            VmChange::Released(reason) => EventKind::VmReleased { vm, node, reason },
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_change_can_happen_only_at_some_stages() {
        let bound = VmChange::Bound { node: "a-0".into(), address: [10, 0, 0, 1].into(), size: (1, 1, 0) };
        let table = [
            (VmChange::Ready, "Booting>Ready"),
            (VmChange::NoLongerReady, "Ready>Booting"),
            (bound, "Booting>Bound Ready>Bound Failed>Bound Leaving>Bound"),
            (VmChange::Registered, "Bound>Registered Failed>Registered Leaving>Registered"),
            (
                VmChange::Failed(Failure::ResumeTimeout),
                "Booting>Failed Ready>Failed Bound>Failed Registered>Failed",
            ),
            (VmChange::Evicted(None), "Booting>Leaving Ready>Leaving Bound>Leaving Registered>Leaving"),
            (
                VmChange::Released(ReleaseReason::Surplus),
                "Booting>Leaving Ready>Leaving Bound>Leaving Registered>Leaving",
            ),
        ];
        use VmStage::*;
        for (change, expected) in table {
            let stages = [Booting, Ready, Bound, Registered, Failed, Leaving].into_iter();
            let moves = stages.filter_map(|from| Some(format!("{from:?}>{:?}", change.leads_to(from)?)));
            assert_eq!(Vec::from_iter(moves).join(" "), expected, "{change:?}");
        }
    }
}

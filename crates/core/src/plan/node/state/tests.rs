//! The state of a node for each combination of Slurm's flags and its Reason.

use super::*;
use crate::model::{NextState, Priority, Reboot};

/// `words` are Slurm's flags in capitals, and what else is so in lower case.
fn state_of(words: &str, reason: &str) -> String {
    let has = |word: &str| words.split(' ').any(|given| given == word);
    let pick = |choices: &[&'static str]| choices.iter().position(|word| has(word)).map_or(0, |nth| nth + 1);
    let shown = Node {
        power: [Power::On, Power::PoweringUp, Power::PoweringDown, Power::Off]
            [pick(&["POWERING_UP", "POWERING_DOWN", "POWERED_DOWN"])],
        activity: [Activity::Idle, Activity::Busy, Activity::Down][pick(&["ALLOCATED", "DOWN"])],
        drained: has("DRAIN"),
        features: if has("old-shape") { OLD_SHAPE.into() } else { String::new() },
        not_responding: has("NOT_RESPONDING"),
        power_down_pending: has("POWER_DOWN"),
        invalid_registration: has("INVALID_REG"),
        reboot: has("REBOOT_ISSUED").then_some(Reboot { issued: true, next_state: NextState::AsBefore }),
        reason: Some(reason.to_owned()).filter(|reason| !reason.is_empty()),
        ..Node::default()
    };
    let record = NodeRecord {
        failure: has("evicted").then_some(Failure::Evicted),
        admins_drain: has("remembered").then(|| "bad disk".to_owned()),
        was_for_a_job: has("cancelled"),
        outdated: has("was-outdated").then_some(Failure::OldShape),
        ..NodeRecord::default()
    };
    let (id, priority, state) = ("vm".to_owned(), Priority::Spot, VmState::Unusable);
    let unusable = Vm {
        id,
        allocated: None,
        priority,
        state,
        state_since: None,
        address: None,
        runs_batch_task: false,
        error: None,
    };
    let state = classify(&NodeFacts {
        shown: &without_old_reason(
            &shown,
            &mut has("resumed").then(|| OldReason { text: "bad disk".into(), at: None }),
        ),
        record: &record,
        vm: has("vm").then(|| [10, 0, 0, 1].into()),
        listed: has("unusable").then_some(&unusable),
        runs_a_job: has("job"),
        is_in_config: !has("dropped"),
        vm_is_outdated: has("outdated").then_some(Failure::OldStartTask),
        finding: has("found").then_some("health: no share"),
        is_paused: has("paused"),
        kept_until: has("kept").then_some(Time(1)),
        is_to_be_replaced: has("replace"),
        is_stuck: has("stuck").then(|| !has("job")),
        vm_is_unknown: has("unlisted"),
        old_vm_exists: has("old-vm"),
        idle_for: if has("long") { Duration::MAX } else { Duration::ZERO },
        suspend_time: &|| SCHEDULERS_TURN,
    });
    format!("{state:?}")
}

#[test]
fn each_combination_of_flags_and_reason_has_its_state() {
    let low_memory = "Low RealMemory (reported:13600 < 90.00% of configured:16000)";
    let table = [
        ("POWERING_UP ALLOCATED", "", "Requested"),
        ("POWERING_UP vm", "", "Registering(10.0.0.1)"),
        ("POWERING_UP unlisted", "", "AwaitingListing"),
        ("ALLOCATED vm job dropped", "", "Outdated(LeftTheConfig)"),
        ("vm old-shape", "", "Outdated(OldShape)"),
        ("ALLOCATED vm job outdated", "", "Outdated(OldStartTask)"),
        ("POWERING_UP vm outdated", "", "Registering("),
        ("DRAIN vm outdated", "azbatch: old start task", "Drained"),
        ("POWERING_UP dropped", "", "Dropped"),
        ("POWERING_UP DOWN vm", "bad disk", "Down { loss: None }"),
        ("POWERING_UP DRAIN vm", "gres/gpu count reported lower than configured (1 < 4)", "found: Gpus(1)"),
        ("POWERING_UP vm job", "", "Disputed"),
        ("vm", "", "InService { idle: true }"),
        ("vm job", "left over from a drain", "InService { idle: false }"),
        ("DRAIN vm", "bad disk", "IdleUnderAdminsDrain(Running)"),
        ("DRAIN vm long", "bad disk : Epilog error", "IdleUnderAdminsDrain(Over)"),
        ("DRAIN vm", "Epilog error", "Sick { fault: \"Epilog error\", idle: Some(Running) }"),
        ("DRAIN ALLOCATED vm job", "NHC: no share", "Sick { fault: \"NHC: no share\", idle: None }"),
        ("DRAIN vm paused", "health: no share", "idle: Some(Over)"),
        ("DRAIN vm kept stuck replace", "health: no share", "Kept("),
        ("POWERING_DOWN kept", "", "kept_until: Some("),
        ("DRAIN vm replace", "bad disk", "ToBeReplaced { idle: true }"),
        ("vm stuck", "", "Stuck { may_go: false }"),
        ("DRAIN ALLOCATED vm job stuck", "Kill task failed", "Stuck { may_go: false }"),
        ("DRAIN vm stuck", "Kill task failed", "Stuck { may_go: true }"),
        ("POWERING_UP paused", "", "Abandoned(Over)"),
        ("POWERING_UP ALLOCATED paused", "", "Requested"),
        ("DRAIN vm resumed", "bad disk : Prolog error", "Sick { fault: \"Prolog error\""),
        ("DOWN vm resumed", "bad disk", "LostBySlurm("),
        ("POWERING_UP DRAIN vm", "health: no GPU", "Sick {"),
        ("POWERING_UP cancelled", "", "Abandoned(Running)"),
        ("POWERING_UP cancelled long", "", "Abandoned(Over)"),
        ("POWERED_DOWN DRAIN", "Epilog error", "return_by: [Idle]"),
        ("POWERING_DOWN DRAIN", "azbatch: sold out", "return_by: [Idle, Resume]"),
        ("POWERED_DOWN NOT_RESPONDING", "", "stranded: true, return_by: []"),
        ("POWERED_DOWN NOT_RESPONDING long", "", "return_by: [Drain("),
        ("POWERED_DOWN NOT_RESPONDING DRAIN", "azbatch: sold out", "return_by: [PowerDownForce]"),
        ("DRAIN ALLOCATED vm job", "azbatch: eviction notice", "Draining"),
        ("DRAIN vm", "azbatch: eviction notice", "Drained"),
        ("DRAIN vm unusable", "bad disk", "Drained"),
        ("ALLOCATED vm job unusable", "", "OnBrokenVm(Unusable"),
        ("ALLOCATED job evicted", "", "VmLost(Evicted)"),
        ("DOWN vm", "Not responding", "LostBySlurm(LostBySlurm { verdict: Some(\"Not responding\")"),
        ("DOWN vm", "left over : Not responding", "LostBySlurm("),
        ("DOWN vm", "azbatch: left over", "Down { loss: Some("),
        ("DOWN vm", "bad disk", "Down { loss: None }"),
        ("DRAIN INVALID_REG vm", low_memory, "found: MemoryMib(13600)"),
        ("DRAIN INVALID_REG vm job", low_memory, "Draining"),
        ("REBOOT_ISSUED vm", "reboot issued", "Rebooting { admins_reason: None }"),
        ("REBOOT_ISSUED DRAIN vm", "bad disk : reboot issued", "Down { loss: None }"),
        ("POWER_DOWN DRAIN vm", "POWER_DOWN_ASAP", "PowerDownPending"),
        ("POWERED_DOWN", "", "fenced: false, stranded: false, return_by: []"),
        ("POWERED_DOWN DRAIN", "azbatch: sold out", "return_by: [Idle]"),
        ("POWERING_DOWN old-vm", "", "fenced: true, stranded: false, return_by: [Resume]"),
        ("POWERING_DOWN vm job", "", "Disputed"),
        ("POWERED_DOWN ALLOCATED", "", "Allocated"),
        ("POWERED_DOWN DOWN old-vm", "ResumeTimeout reached", "TimedOut"),
        ("POWERED_DOWN DOWN NOT_RESPONDING", "ResumeTimeout reached", "return_by: [PowerDownForce]"),
        ("POWERED_DOWN DRAIN", "bad disk", "DrainedByAdmin"),
        ("POWERING_DOWN remembered", "", "AdminsDrainCleared(\"bad disk\")"),
    ];
    let old_shape = for_slurm(&Failure::OldShape);
    let after_a_change = [
        ("DRAIN ALLOCATED vm job was-outdated", old_shape.as_str(), "UpToDateAgain"),
        ("DRAIN ALLOCATED vm job was-outdated found", &old_shape, "SickAndUndrained("),
        ("vm found", "", "SickAndUndrained("),
        ("DRAIN ALLOCATED vm job was-outdated old-shape", &old_shape, "Draining"),
        ("DRAIN ALLOCATED vm job was-outdated", "azbatch: eviction notice", "Draining"),
    ];
    for (words, reason, expected) in table.into_iter().chain(after_a_change) {
        let state = state_of(words, reason);
        let fits = if expected.starts_with(char::is_uppercase) {
            state.starts_with(expected)
        } else {
            state.contains(expected)
        };
        assert!(fits, "{words} with the reason {reason:?} is {state}");
    }
}

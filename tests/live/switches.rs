//! A check that passes notes what the simulator's switches are set to.

use std::time::Duration;

use batch_sim::{ApiFault, BusyCode, Failure, Operation, Switches, TargetAfterRemoval, Timing, UnknownNode};
use testbed::{Slurm, wait_until};

use crate::{Check, Results, bought, cluster, pool};

const SITE: &str = "[agent]
mounts = ['/shared /data none bind']
users = ['alice:4242:4242:/data']
script = '/shared/install-driver'
";
const GPU_POOL: &str = "vm_size = 'Standard_NC6s_v3'\nmemory = '40G'\nprice = 3.0";
const INSTALL_DRIVER: &str = "#!/bin/sh
printf '#!/bin/sh\\necho GPU 0: Tesla V100\\n' >/usr/bin/nvidia-smi
chmod 755 /usr/bin/nvidia-smi
";

/// The check can note only what lasts long enough for it to look.
fn timing() -> Timing {
    let long = Duration::from_secs(7);
    let retry = Duration::from_secs(60);
    Timing { allocation: long, creating: long, removal: long, empty_resize: long, retry, ..Timing::instant() }
}

/// With `has_faults`, Batch throttles for a while, and lets the check's own resize time out.
fn run(slurm: Slurm, switches: Switches, has_faults: bool) -> Results {
    let config = format!("{SITE}{}", pool("g", GPU_POOL));
    let cluster = cluster(slurm, &config).switches(switches).timing(timing()).start();
    cluster.head().write_with_mode("/shared/install-driver", INSTALL_DRIVER, 0o755);
    // The pool has had a VM, whose id and address could come back.
    let g = cluster.pool("g");
    cluster.sim().world().set_timing(g, Timing { retry: timing().retry, ..Timing::instant() });
    cluster.run(&["scontrol", "update", "NodeName=g-0", "State=POWER_UP"]);
    wait_until("g-0 is up", || !cluster.node("g-0").state().contains("POWER"));
    cluster.run(&["scontrol", "update", "NodeName=g-0", "State=POWER_DOWN"]);
    cluster.wait_for_node("g-0", "POWERED_DOWN");
    cluster.wait_for_pool_size("g", 0);
    cluster.sim().world().set_timing(g, timing());

    let check = Check::start(&cluster, "g", &["--user", "alice"]);
    if has_faults {
        // The reconciler's order comes first, and then the check's try while the VMs leave.
        cluster
            .sim()
            .world()
            .inject(ApiFault::new(Failure::TimedOut).on(Operation::Resize).after(2).times(1));
        cluster.vm_of("g-2");
        cluster.sim().world().inject(ApiFault::new(Failure::Throttled).on(Operation::GetPool).times(10));
    }
    let results = check.finish();

    assert_eq!(
        results.stages("ok"),
        "queue, allocation, boot, registration, job, names, mounts, users, gpus, release"
    );
    assert_eq!((results.status, bought(&cluster, "g"), cluster.vms("g").len()), (Some(0), 3, 0));
    assert!(results.text.contains("at most 2 VMs") && results.text.contains("6.00 USD an hour"));
    assert!(results.json["stages"][2]["seconds"].as_f64() > Some(1.0), "the boot's time is not given");
    for unknown in ["omitted_target", "failed_resize", "shortfall_filled", "restored_vm"] {
        assert_eq!(results.answer(unknown), "");
    }
    results
}

#[track_caller]
fn assert_answers(results: &Results, expected: [(&str, &str); 11]) {
    let found = expected.map(|(unknown, _)| (unknown, results.answer(unknown)));
    assert_eq!(found, expected.map(|(unknown, answer)| (unknown, answer.to_owned())));
}

#[test]
fn under_the_default_switches() {
    let expected = [
        ("target_after_removal", "lowered"),
        ("absent_vm", "refused NodeNotFound"),
        ("busy_code", "refused PoolBeingResized"),
        ("arrival", "together"),
        ("address", "at once"),
        ("etag_after_stop", ""),
        ("stop_when_steady", "accepted"),
        ("retry_after", "given"),
        ("timed_out_write", "had no effect"),
        ("id_reuse", "not reused"),
        ("address_reuse", "not reused"),
    ];
    assert_answers(&run(Slurm::main(), Switches::default(), true), expected);
}

#[test]
fn under_the_opposite_switches() {
    let switches = Switches {
        omitted_target_becomes_zero: true,
        target_after_removal: TargetAfterRemoval::CurrentMinusN,
        unknown_node: UnknownNode::FailsLater,
        busy_code: BusyCode::OperationInvalidForCurrentState,
        waves: true,
        late_address: true,
        failure_waits_for_timeout: true,
        shortfall_filled_later: true,
        restored_vm_changes_address: true,
        restored_vm_keeps_disk: true,
        stop_changes_etag: true,
        stop_refused_when_steady: true,
        no_retry_after: true,
        timed_out_write_applies: true,
        reuse_at_once: true,
    };
    let expected = [
        ("target_after_removal", "lowered"),
        ("absent_vm", "fails later RemoveNodesFailed"),
        ("busy_code", "refused OperationInvalidForCurrentState"),
        ("arrival", "in waves"),
        ("address", "later"),
        ("etag_after_stop", "changed"),
        ("stop_when_steady", "refused OperationInvalidForCurrentState"),
        ("retry_after", "missing"),
        ("timed_out_write", "took effect"),
        ("id_reuse", "reused"),
        ("address_reuse", "reused"),
    ];
    assert_answers(&run(Slurm::main(), switches, true), expected);
}

#[test]
fn under_the_remaining_switches_on_the_installed_slurm() {
    let switches = Switches {
        target_after_removal: TargetAfterRemoval::Unchanged,
        unknown_node: UnknownNode::Ignored,
        busy_code: BusyCode::Unlisted,
        late_address: true,
        shortfall_filled_later: true,
        ..Switches::default()
    };
    let expected = [
        ("target_after_removal", "unchanged"),
        ("absent_vm", "ignored"),
        ("busy_code", "refused PoolNotSteady"),
        ("arrival", "together"),
        ("address", "later"),
        ("etag_after_stop", "unchanged"),
        ("stop_when_steady", "accepted"),
        ("retry_after", ""),
        ("timed_out_write", ""),
        ("id_reuse", "not reused"),
        ("address_reuse", "not reused"),
    ];
    assert_answers(&run(Slurm::Installed, switches, false), expected);
}

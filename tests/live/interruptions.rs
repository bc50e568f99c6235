//! The VMs go however the check ends, and other jobs keep theirs.

use std::time::Duration;

use batch_sim::{BootFault, Timing};
use testbed::{Cluster, Slurm, wait_until};

use crate::{Check, bought, cluster, pool};

#[test]
fn ctrl_c_releases_the_vms_and_spares_another_job_of_the_pool() {
    let cluster = cluster(Slurm::main(), &pool("a", "")).start();
    let job = cluster.sbatch(&["--partition=a", "--nodelist=a-2"], "sleep 1000");
    cluster.wait_for_job(job, "RUNNING");
    let (a, theirs) = (cluster.pool("a"), cluster.vm_of("a-2").key);
    cluster.sim().world().fail_boots(a, BootFault::StartTaskHangs, 2);

    let check = Check::start(&cluster, "a", &[]);
    cluster.wait_for_pool_size("a", 3);
    check.signal("INT");
    let results = check.finish();
    assert!(results.stages("problem").ends_with("interrupted") && results.stages("ok").ends_with("release"));
    assert_eq!(Vec::from_iter(cluster.vms("a").iter().map(|vm| vm.key)), [theirs]);

    // A whole run leaves it alone too, and sends no probe to a pool that is in use.
    let results = Check::start(&cluster, "a", &[]).finish();
    assert_eq!((results.status, bought(&cluster, "a")), (Some(0), 5));
    assert_eq!(["busy_code", "stop_when_steady", "absent_vm"].map(|it| results.answer(it)), ["", "", ""]);
    assert_eq!(Vec::from_iter(cluster.vms("a").iter().map(|vm| vm.key)), [theirs]);
    assert!(cluster.job(job).is("RUNNING") && cluster.job(job).get("Restarts") == "0");
}

#[test]
fn warm_vms_serve_the_check_and_the_pool_is_left_as_warm_as_it_was() {
    let cluster = cluster(Slurm::main(), &pool("a", "max_nodes = 4\nwarm = 2")).start();
    cluster.start_follower();
    cluster.wait_for_pool_size("a", 2);
    wait_until("the reconciler knows both VMs", || {
        cluster.sh("cat /var/lib/slurm-azbatch/history/* || true").matches("vm_ready").count() == 2
    });

    let results = Check::start(&cluster, "a", &[]).finish();
    assert!(results.text.contains("had a VM to spare already"));
    assert_eq!((results.status, bought(&cluster, "a"), cluster.vms("a").len()), (Some(0), 4, 2));
}

fn kill(mut check: Check) {
    check.signal("KILL");
    check.child.wait().unwrap();
}

fn kill_srun(cluster: &Cluster, partition: &str) {
    for pid in cluster.head().pids(&format!("^[^ ]*srun .*--partition={partition} ")) {
        cluster.head().signal(pid, "KILL");
    }
}

#[test]
fn after_kill_9_at_any_stage_the_job_ends_and_the_vms_go() {
    let config =
        ["pending", "ordered", "failing", "booted"].map(|name| pool(name, "max_nodes = 2\nkeep_up = 1"));
    let timing = Timing { allocation: Duration::from_secs(5), ..Timing::instant() };
    let cluster = cluster(Slurm::main(), &config.concat()).timing(timing).start();
    cluster.sh("scontrol create reservation StartTime=now Duration=60 Users=alice Nodes=pending-[0-1]");
    let failing = cluster.pool("failing");
    cluster.sim().world().fail_boots(failing, BootFault::StartTaskFails, usize::MAX);

    let mut jobs = Vec::new();
    for (pool, state) in [("pending", "PENDING"), ("ordered", "CONFIGURING"), ("failing", "CONFIGURING")] {
        let check = Check::start(&cluster, pool, &[]);
        jobs.push(check.job(state));
        kill(check);
    }
    kill_srun(&cluster, "pending");
    kill_srun(&cluster, "failing");
    let check = Check::start(&cluster, "booted", &[]);
    cluster.vm_of("booted-0");
    kill(check);

    wait_until("every job has ended", || cluster.run(&["squeue", "-h"]).is_empty());
    assert!(cluster.job(jobs[0]).is("DEADLINE"), "{:?}", cluster.job(jobs[0]));
    for (pool, vms) in [("pending", 0), ("ordered", 2), ("failing", 2), ("booted", 2)] {
        cluster.wait_for_pool_size(pool, 0);
        assert_eq!(bought(&cluster, pool), vms, "{pool}");
    }
}

//! What Slurm's PrivateData hides from a user, no report and no file shows.

use testbed::{Cluster, STATE_DIR, Slurm, wait_until};

use crate::{TWO_POOLS, cluster, text};

/// All that alice gets from a command, whether or not it fails.
fn as_alice(cluster: &Cluster, command: &str) -> String {
    cluster.head().run_as("alice", &["sh", "-c", &format!("{command} 2>&1 || true")])
}

/// Gives a job of root's, which is in the history and which alice can still see there.
fn recorded_job(cluster: &Cluster) -> String {
    let job = cluster.run(&["sbatch", "--parsable", "-Jsecret", "--wrap=true"]);
    cluster.wait_for_job(job.parse().unwrap(), "CONFIGURING");
    wait_until("its node is asked for", || text(cluster, &["why", &job]).contains("Slurm asked for"));
    cluster.run(&["scancel", &job]);
    wait_until("it is recorded", || {
        as_alice(cluster, &format!("grep -r secret {STATE_DIR}")).contains("secret")
    });
    cluster.reconciler_pids().iter().for_each(|&pid| _ = cluster.head().signal(pid, "KILL"));
    wait_until("the reconciler has ended", || cluster.reconciler_pids().is_empty());
    job
}

fn assert_closed_by_the_next_reconciler(cluster: &Cluster) {
    cluster.start_follower();
    let grep = format!("grep -r secret {STATE_DIR} {STATE_DIR}/history/000001.jsonl");
    wait_until("the files are closed", || !as_alice(cluster, &grep).contains("secret"));
    for verb in ["cost --by job", "why small-0", "status", "metrics"] {
        assert!(
            as_alice(cluster, &format!("slurm-azbatch {verb}")).contains("not for you to read"),
            "{verb}"
        );
    }
}

#[test]
fn once_slurmctld_hides_jobs_a_user_sees_only_her_own_in_an_existing_state_folder() {
    let cluster = &cluster(Slurm::main(), TWO_POOLS).hollow_vms().start();
    let job = recorded_job(cluster);
    cluster.sh("echo PrivateData=jobs >>/etc/slurm/slurm.conf; scontrol reconfigure");
    wait_until("Slurm hides jobs", || {
        cluster.sh("scontrol show config | grep PrivateData || true").contains("jobs")
    });
    assert!(as_alice(cluster, "slurm-azbatch cost --by job").contains("not for you to read"));
    assert!(as_alice(cluster, &format!("slurm-azbatch why {job}")).contains("Slurm shows you no job"));
    assert_closed_by_the_next_reconciler(cluster);

    let own = cluster.sbatch(&["--hold", "-Jhers"], "true").to_string();
    assert!(text(cluster, &["why", &own]).contains("alice submitted"));
    let jobs = text(cluster, &["jobs", "--all"]);
    assert!(jobs.contains("hers") && !jobs.contains("secret"), "{jobs}");
    assert!(cluster.head().run_as("slurm", &["slurm-azbatch", "why", &job]).contains("Slurm asked for"));
}

#[test]
fn what_only_slurmdbd_hides_is_hidden_too() {
    let cluster = &cluster(Slurm::main(), TWO_POOLS).hollow_vms().accounting().start();
    recorded_job(cluster);
    cluster.sh("echo PrivateData=usage >>/etc/slurm/slurmdbd.conf; systemctl restart slurmdbd");
    wait_until("slurmdbd is back", || cluster.head().succeeds(&["sacctmgr", "list", "cluster"]));
    assert_closed_by_the_next_reconciler(cluster);
}

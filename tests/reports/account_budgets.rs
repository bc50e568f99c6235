//! An account whose budget is spent, under real Slurm with slurmdbd.

use testbed::{Cluster, Slurm, wait_until};

use crate::{RESUME, assert_in_order, cluster, power};

const SPENT: &str = "the account physics has spent its budget for this month";
const UNTIL_TOLD: &str = "until [ -e /shared/done ]; do sleep 0.2; done";

/// `p` is open to all, `few` to some accounts, and `mixed` has a node of the site's.
fn config(per_month: f64) -> String {
    format!(
        "[slurm]\nsettings.AccountingStorageEnforce = 'associations'\n\
         lines = ['NodeName=own1 NodeAddr=10.0.0.20 CPUs=1 RealMemory=100']\n\
         [pools.a]\nmax_nodes = 3\nvm_size = 'Standard_F8s_v2'\nprice = 36\n\
         [partitions.p]\npools = ['a']\ndefault = true\noptions.DenyAccounts = 'guests'\n\
         [partitions.few]\npools = ['a']\noptions.AllowAccounts = 'optics,bio'\n\
         [partitions.mixed]\npools = ['a']\nnodes = ['own1']\n\
         [budget.accounts.physics]\nper_month = {per_month}\n"
    )
}

fn submit(cluster: &Cluster, options: &str, script: &str) -> u32 {
    cluster.sbatch(&Vec::from_iter(options.split(' ').chain(["--mem=50"])), script)
}

#[track_caller]
fn wait_for_comment(cluster: &Cluster, job: u32, words: &str) {
    wait_until(&format!("job {job} is pending and told {words}"), || {
        let job = cluster.job(job);
        job.is("PENDING") && job.get("AdminComment").contains(words)
    });
}

fn lists(cluster: &Cluster) -> String {
    cluster.sh("scontrol -o show partitions | grep -oE '(Allow|Deny)Accounts=[^ ]*' | xargs")
}

fn a_spent_account_waits_and_goes_on_by_itself_while_others_notice_nothing(slurm: Slurm) {
    let cluster = &cluster(slurm, &config(1e6)).accounting().start();
    cluster.sh(
        "sacctmgr -i add account physics,bio,guests && sacctmgr -i add account optics parent=physics && \
         sacctmgr -i add user alice account=bio,optics",
    );
    wait_until("slurmctld knows the accounts", || {
        cluster
            .head()
            .command_as("alice", "sbatch")
            .args(["--test-only", "-Aoptics", "--wrap=true"])
            .output()
            .unwrap()
            .status
            .success()
    });
    cluster.run(&["scontrol", "reconfigure"]);
    let _own1 = cluster.start_node("own1", [10, 0, 0, 20]);
    cluster.start_follower();
    let open = lists(cluster);

    power(cluster, RESUME, "a-0");
    let running = submit(cluster, "-Aoptics -wa-0", UNTIL_TOLD);
    let at_home = submit(cluster, "-Abio -pmixed -wown1", "until [ -e /shared/free ]; do sleep 0.2; done");
    [running, at_home].iter().for_each(|&job| drop(cluster.wait_for_job(job, "RUNNING")));
    let later = format!("-Aoptics --dependency=afterany:{running}");
    let (queued, array) =
        (submit(cluster, &later, "true"), submit(cluster, &format!("{later} --array=1-3"), "true"));
    let (shared, wide) = (
        submit(cluster, &format!("{later} -pmixed"), "true"),
        submit(cluster, &format!("{later} -pmixed -N2"), "true"),
    );
    let own_hold = submit(cluster, "-Aoptics --hold", "true");

    cluster.write_config(&config(0.001));
    [queued, array, shared, wide].iter().for_each(|&job| wait_for_comment(cluster, job, SPENT));
    let mut sbatch = cluster.head().command_as("alice", "sbatch");
    assert!(!sbatch.args(["-Aoptics", "--wrap=true"]).output().unwrap().status.success());
    assert!(lists(cluster).contains("AllowAccounts=optics,bio"));
    // The site's comment replaces ours, which must not strand the job. Slurm sets it, and complains of the partition.
    cluster.head().succeeds(&["scontrol", "update", &format!("JobId={queued}"), "AdminComment=grant=7"]);
    wait_for_comment(cluster, queued, &format!("grant=7 azbatch: held until there is money: {SPENT}"));
    let on_a_login_node = format!(
        "mv /etc/slurm/azbatch.toml /tmp; slurm-azbatch why {queued}; mv /tmp/azbatch.toml /etc/slurm"
    );
    for why in [on_a_login_node, format!("slurm-azbatch why {queued}")] {
        assert_in_order(&cluster.sh(&why), &["alice submitted", "is pending", SPENT, "goes on by itself"]);
    }

    // With no reconciler to close the partitions again, and an idle node, no job of the account starts.
    cluster.reconciler_pids().iter().for_each(|&pid| assert!(cluster.head().signal(pid, "STOP")));
    cluster.run(&["scontrol", "reconfigure"]);
    cluster.head().write("/shared/done", "");
    assert_eq!(cluster.wait_for_job(running, "COMPLETED").get("Restarts"), "0");
    cluster.wait_for_job(submit(cluster, "-Abio -wa-0", "true"), "COMPLETED");
    let slipped = submit(cluster, "-Aoptics -wa-1", "true");
    cluster.wait_for_node("a-1", "POWERING_UP");
    cluster.reconciler_pids().iter().for_each(|&pid| assert!(cluster.head().signal(pid, "CONT")));
    wait_for_comment(cluster, slipped, "held until there is money");
    assert!(lists(cluster).contains("azbatch-spent-optics"));
    assert!([queued, array, shared, wide].iter().all(|&job| cluster.job(job).is("PENDING")));
    assert_eq!(cluster.sim().world().all_vms().len(), 1);

    cluster.head().write("/shared/free", "");
    assert_eq!(cluster.wait_for_job(shared, "COMPLETED").get("NodeList"), "own1");
    cluster.wait_for_job(submit(cluster, "-Abio -pfew -N2", "true"), "COMPLETED");

    cluster.write_config(&config(1e6));
    wait_until("the partitions are as they were", || lists(cluster) == open);
    wait_until("only the job that its owner held is left", || {
        cluster.run(&["squeue", "-h", "-o%A"]).trim() == own_hold.to_string()
    });
    assert!([queued, wide, slipped].iter().all(|&job| cluster.job(job).is("COMPLETED")));
    assert_eq!(cluster.job(queued).get("AdminComment"), "grant=7");

    cluster.write_config(&config(1e6).replace("accounts.physics", "accounts.physiks"));
    assert_in_order(&cluster.sh("slurm-azbatch check || true"), &["no account physiks", "physics"]);
}

#[test]
fn a_spent_account_on_the_main_slurm() {
    a_spent_account_waits_and_goes_on_by_itself_while_others_notice_nothing(Slurm::main());
}

#[test]
fn a_spent_account_on_the_installed_slurm() {
    a_spent_account_waits_and_goes_on_by_itself_while_others_notice_nothing(Slurm::Installed);
}

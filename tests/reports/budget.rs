use std::process::Stdio;

use testbed::{Cluster, Slurm, wait_until};

use crate::{RESUME, assert_in_order, cluster, pool_status, power, text};

/// `more` continues the pool's table.
fn config(more: &str) -> String {
    format!(
        "[partitions.p]\npools = ['a']\ndefault = true\n\
         [pools.a]\nmax_nodes = 4\nvm_size = 'Standard_F8s_v2'\n{more}"
    )
}

fn vms_ever_bought(cluster: &Cluster) -> usize {
    cluster.sim().world().all_vms().len()
}

#[track_caller]
fn wait_until_it_says_why(cluster: &Cluster, job: u32, cause: &str) {
    wait_until(&format!("job {job} is pending because of {cause}"), || {
        let job = cluster.job(job);
        job.is("PENDING") && job.get("AdminComment").contains(cause)
    });
    assert_in_order(&text(cluster, &["why", &job.to_string()]), &["is pending", cause, "Next: ", cause]);
    assert!(text(cluster, &["jobs"]).contains(cause));
}

#[test]
fn at_the_hourly_cap_a_job_waits_and_says_why_until_there_is_room() {
    // The price comes from the list: 0.40 an hour.
    let cluster = cluster(Slurm::main(), &config("budget = { per_hour = 0.5 }")).start();
    let first = cluster.sbatch(&["--exclusive"], "sleep 600");
    cluster.wait_for_pool_size("a", 1);
    let second = cluster.sbatch(&["--exclusive"], "sleep 600");
    wait_until_it_says_why(&cluster, second, "budget of 0.5 an hour");
    assert_eq!(vms_ever_bought(&cluster), 1);
    assert!(text(&cluster, &["status"]).contains("a: buys nothing"));

    cluster.write_config(&config("budget = { per_hour = 0.8 }"));
    cluster.wait_for_pool_size("a", 2);
    assert_eq!(cluster.job(first).get("Restarts"), "0");
}

#[test]
fn an_srun_waits_at_the_clusters_cap_and_then_runs() {
    let cluster = cluster(Slurm::main(), &config("price = 2.0\n[budget]\nper_hour = 3")).start();
    power(&cluster, RESUME, "a-0");
    let first = cluster.sbatch(&["--exclusive"], "sleep 600");
    cluster.wait_for_job(first, "RUNNING");
    wait_until("the other names are held back", || cluster.node("a-3").is("DRAIN"));
    let mut srun = cluster.head().command_as("alice", "srun");
    let srun = srun.args(["--quiet", "--exclusive", "hostname"]).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("srun has its job", || cluster.run(&["squeue", "-h"]).lines().count() == 2);
    wait_until_it_says_why(&cluster, first + 1, "the cluster's budget of 3 an hour");

    cluster.run(&["scancel", &first.to_string()]);
    cluster.wait_for_job(first + 1, "COMPLETED");
    assert_eq!(srun.wait_with_output().unwrap().stdout, b"a-0\n");
    assert_eq!(vms_ever_bought(&cluster), 1);
}

#[test]
fn a_job_too_large_for_the_hourly_cap_says_why_after_the_sites_own_comment() {
    let cluster =
        cluster(Slurm::main(), &config("price = 1.0\nbudget = { per_hour = 2 }")).hollow_vms().start();
    cluster.start_follower();
    wait_until("the other names are held back", || cluster.node("a-3").is("DRAIN"));
    let job = cluster.sbatch(&["--hold", "--nodes=3"], "true");
    cluster.run(&["scontrol", "update", &format!("JobId={job}"), "AdminComment=budget=physics"]);
    cluster.run(&["scontrol", "release", &job.to_string()]);
    wait_until_it_says_why(&cluster, job, "budget of 2 an hour");
    cluster.write_config(&config("price = 1.0\nbudget = { per_hour = 1 }"));
    wait_until_it_says_why(&cluster, job, "budget of 1 an hour");
    assert!(cluster.job(job).get("AdminComment").starts_with("budget=physics"));
    assert_eq!(vms_ever_bought(&cluster), 0);
}

#[test]
fn a_job_that_spans_pools_is_held_until_the_clusters_cap_has_room_for_it() {
    let with_cap = |cap: u32| {
        let table = "max_nodes = 2\nvm_size = 'Standard_F8s_v2'\nprice = 1";
        format!("[pools.a]\n{table}\n[pools.b]\n{table}\n[budget]\nper_hour = {cap}")
    };
    let cluster = cluster(Slurm::main(), &with_cap(2)).hollow_vms().start();
    let job = cluster.sbatch(&["--nodes=3"], "true");
    wait_until("the job is held", || cluster.job(job).get("Reason") == "JobHeldAdmin");
    wait_until_it_says_why(&cluster, job, "budget");
    assert_eq!(vms_ever_bought(&cluster), 0);

    cluster.write_config(&with_cap(3));
    wait_until("its VMs are bought", || vms_ever_bought(&cluster) == 3);
    assert_eq!(cluster.job(job).get("Restarts"), "1");
}

#[test]
fn a_warm_vm_goes_when_the_hourly_cap_leaves_no_room_for_it() {
    let with_cap = |cap: u32| config(&format!("price = 1.0\nwarm = 3\nbudget = {{ per_hour = {cap} }}"));
    let cluster = cluster(Slurm::main(), &with_cap(2)).hollow_vms().start();
    cluster.start_follower();
    cluster.wait_for_pool_size("a", 2);
    cluster.write_config(&with_cap(1));
    cluster.wait_for_pool_size("a", 1);
    assert_eq!(vms_ever_bought(&cluster), 2);
}

#[test]
fn once_the_month_is_spent_idle_vms_go_and_a_running_job_is_left_alone() {
    // A VM costs 1 a second.
    let with_cap =
        |cap: f64| config(&format!("price = 3600\nwarm = 1\nkeep_up = 2\n[budget]\nper_month = {cap}"));
    let cluster = cluster(Slurm::main(), &with_cap(1e6)).start();
    power(&cluster, RESUME, "a-[0-1]");
    cluster.wait_for_pool_size("a", 3);
    let running =
        cluster.sbatch(&["--nodelist=a-0", "--exclusive"], "until [ -e /shared/done ]; do sleep 0.2; done");
    cluster.wait_for_job(running, "RUNNING");
    let spent = pool_status(&cluster, "a")["cost_this_month"].as_f64().unwrap();
    cluster.write_config(&with_cap(spent.round() + 10.0));

    cluster.wait_for_pool_size("a", 1);
    assert_eq!(cluster.vms("a")[0].key, cluster.vm_of("a-0").key);
    let waiting = cluster.sbatch(&[], "true");
    wait_until_it_says_why(&cluster, waiting, "a month is spent");
    wait_until("the busy node takes no new job", || cluster.node("a-0").is("DRAIN"));
    cluster.head().write("/shared/done", "");
    assert_eq!(cluster.wait_for_job(running, "COMPLETED").get("Restarts"), "0");
    cluster.wait_for_pool_size("a", 0);
    assert!(cluster.job(waiting).is("PENDING"));

    // A new reconciler learns from the history what has been spent.
    let old = cluster.reconciler_pids();
    old.iter().for_each(|&pid| assert!(cluster.head().signal(pid, "KILL")));
    wait_until("the reconciler has ended", || cluster.reconciler_pids().is_empty());
    cluster.start_follower();
    wait_until_it_says_why(&cluster, cluster.sbatch(&[], "true"), "a month is spent");
    assert_eq!(vms_ever_bought(&cluster), 3);
}

#[test]
fn a_capped_pool_without_a_price_buys_nothing_and_says_so() {
    let cluster = cluster(Slurm::main(), &config("budget = { per_month = 100 }")).hollow_vms().start();
    cluster.sim().world().sizes.clear();
    wait_until_it_says_why(&cluster, cluster.sbatch(&[], "true"), "no known price");
    assert_eq!(vms_ever_bought(&cluster), 0);
    let check = cluster.command("slurm-azbatch").arg("check").output().unwrap();
    assert!(!check.status.success() && String::from_utf8_lossy(&check.stdout).contains("price"), "{check:?}");
}

#[test]
fn a_spent_cap_holds_when_its_table_is_renamed() {
    let spent = config("pool_id = 'a'\nprice = 3600\nwarm = 1\nbudget = { per_month = 2 }");
    let cluster = cluster(Slurm::main(), &spent).hollow_vms().start();
    cluster.start_follower();
    wait_until("the cap is spent", || pool_status(&cluster, "a")["capped"].is_string());
    cluster.wait_for_pool_size("a", 0);
    cluster.write_config(&spent.replace("pools.a", "pools.b").replace("['a']", "['b']"));
    wait_until("the cap holds under the new name", || pool_status(&cluster, "b")["capped"].is_string());
    assert!(pool_status(&cluster, "b")["cost_this_month"].as_f64().unwrap() >= 2.0);
    assert_eq!(vms_ever_bought(&cluster), 1);
}

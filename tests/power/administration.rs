//! What administrators do to a cluster that is at work.

use testbed::{STATE_DIR, Slurm, wait_until};

use crate::{Site, cluster, on_both_releases, two_pools};

on_both_releases!(
    a_reconfigure_disturbs_neither_a_job_nor_a_boot,
    a_suspended_job_keeps_its_vm,
    a_rebooted_node_loses_its_vm_and_ends_in_the_state_that_was_asked_for,
    a_rebooting_node_that_is_idle_again_still_loses_its_vm,
);

fn a_reconfigure_disturbs_neither_a_job_nor_a_boot(slurm: Slurm) {
    let site = Site::start(slurm, &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &[]);
    // Slurm compares boot times to the second, and allows a little slack.
    wait_until("the node has been up a while", || site.job(job).get("RunTime") > "00:00:07");
    let started = site.node("a-0").get("SlurmdStartTime").to_owned();
    site.update("b-0", &["State=POWER_UP"]);
    // In the moment before it has any address, slurmctld would stall on its name. The README lists what that can cost.
    wait_until("b-0 has an address", || site.node("b-0").get("NodeAddr") != "b-0");

    site.run(&["scontrol", "reconfigure"]);
    if !slurm.is_22_05() {
        wait_until("slurmd has started afresh", || {
            !["None", &started].contains(&site.node("a-0").get("SlurmdStartTime"))
        });
    }
    site.wait_until_up("b-0");
    site.head().run_as("alice", &["srun", &format!("--jobid={job}"), "--overlap", "true"]);
    site.assert_undisturbed(job, "a", &vm);
    assert_eq!(site.sim().world().all_vms().len(), 2);
}

/// Slurm 22.05 shows the node of a suspended job as idle.
fn a_suspended_job_keeps_its_vm(slurm: Slurm) {
    let site = Site::start(slurm, &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &[]);
    site.run(&["scontrol", "suspend", &job.to_string()]);
    site.wait_for_job(job, "SUSPENDED");
    let by_hand = site.sh("/usr/libexec/slurm-azbatch/suspend a-0 2>&1 || true");
    assert!(by_hand.contains("there are jobs on a-0"), "{by_hand}");
    site.sim().world().make_unusable(vm.key);
    site.wait_for_reason("a-0", "unusable");

    site.power_up("b-0");
    assert!(site.job(job).is("SUSPENDED"), "{:?}", site.job(job));
    site.run(&["scontrol", "resume", &job.to_string()]);
    site.assert_undisturbed(job, "a", &vm);
}

fn with_nodes_up(slurm: Slurm, nodes_up: &[&str]) -> Site {
    let site = Site::start(slurm, &two_pools("", ""));
    site.update(&nodes_up.join(","), &["State=POWER_UP"]);
    nodes_up.iter().for_each(|name| drop(site.wait_until_up(name)));
    site
}

fn a_rebooted_node_loses_its_vm_and_ends_in_the_state_that_was_asked_for(slurm: Slurm) {
    let site = with_nodes_up(slurm, &["a-0", "a-1", "a-2", "a-3", "b-0", "b-1"]);
    site.run(&["scontrol", "reboot", "ASAP", "nextstate=RESUME", "a-0"]);
    site.run(&["scontrol", "reboot", "ASAP", "reason=new kernel", "a-1"]);
    site.run(&["scontrol", "reboot", "reason=new kernel", "a-2"]);
    // Without the drain of ASAP, Slurm 22.05 may drop the reason.
    site.run(&["scontrol", "reboot", "ASAP", "nextstate=DOWN", "reason=suspect", "a-3"]);
    site.run(&["scontrol", "reboot", "nextstate=DOWN", "b-0"]);
    site.update("b-1", &["State=DRAIN", "Reason=bad disk"]);
    site.run(&["scontrol", "reboot", "b-1"]);

    ["a", "b"].iter().for_each(|pool| site.wait_for_pool_size(pool, 0));
    ["a-0", "a-1", "a-2"].iter().for_each(|name| site.wait_until_available(name));
    site.wait_for_reason("a-3", "suspect");
    site.wait_for_reason("b-0", "nextstate=DOWN");
    site.wait_for_reason("b-1", "bad disk");
}

/// Slurm does this by itself when the node answers a ping within a second of starting.
fn a_rebooting_node_that_is_idle_again_still_loses_its_vm(slurm: Slurm) {
    let site = with_nodes_up(slurm, &["a-0"]);
    site.kill_reconcilers();
    site.run(&["scontrol", "reboot", "a-0"]);
    site.wait_for_node("a-0", "REBOOT_ISSUED");
    // The newest Slurm refuses this, and the node is then like any other that reboots.
    let is_idle = site.head().succeeds(&["scontrol", "update", "NodeName=a-0", "State=IDLE"]);
    let node = site.node("a-0");
    assert!(node.is("IDLE") == is_idle && node.is("REBOOT_ISSUED"), "{node:?}");

    site.run(&["slurm-azbatch", "reconcile"]);
    site.wait_for_pool_size("a", 0);
    site.wait_until_available("a-0");
}

#[test]
fn a_mistyped_endpoint_is_forgotten_once_it_is_corrected() {
    let site = Site(cluster(Slurm::main(), &two_pools("", "")).hollow_vms().start());
    site.write_config(&format!("[batch.main]\nendpoint = 'http://127.0.0.1:9'\n{}", two_pools("", "")));
    assert!(!site.head().succeeds(&["slurm-azbatch", "reconcile"]));

    site.write_config(&two_pools("", ""));
    wait_until("the reconciler has nothing left to do", || site.reconciler_pids().is_empty());
    site.run(&["slurm-azbatch", "reconcile"]);
    assert!(!site.head().read(&format!("{STATE_DIR}/ledger.toml")).unwrap().contains("127.0.0.1:9\""));
}

#[test]
fn saving_the_config_ends_a_cool_down() {
    let site = Site(cluster(Slurm::main(), &two_pools("cooldown = '1h'", "")).hollow_vms().start());
    site.sell_out("a", Some(0));
    site.update("a-0", &["State=POWER_UP"]);
    site.wait_for_reason("a-1", "AllocationFailed");

    site.run(&["touch", "/etc/slurm/azbatch.toml"]);
    ["a-0", "a-1"].iter().for_each(|name| site.wait_until_available(name));
}

#[test]
fn a_job_that_waits_for_a_pool_is_told_when_the_pool_has_left_the_config_without_a_trace() {
    let switches = batch_sim::Switches { failure_waits_for_timeout: true, ..Default::default() };
    let site = Site(cluster(Slurm::main(), &two_pools("", "")).switches(switches).hollow_vms().start());
    site.sell_out("a", Some(0));
    let job = site.sbatch(&[], crate::ENDLESS);
    wait_until("Batch is looking for a VM", || site.sim().count(batch_sim::Operation::Resize) == 1);

    site.kill_reconcilers();
    site.write_config("[pools.b]\nvm_size = 'Standard_F32s_v2'\nmax_nodes = 3\n");
    site.run(&["rm", &format!("{STATE_DIR}/last-good-config.toml")]);
    site.start_follower();
    wait_until("the job is requeued", || site.job(job).get("Restarts") != "0");
    assert!(site.job(job).get("AdminComment").contains("no longer in the config"), "{:?}", site.job(job));
}

#[test]
fn a_service_under_the_wrong_user_does_not_take_over() {
    let site = Site(cluster(Slurm::main(), &two_pools("", "")).hollow_vms().start());
    site.run(&["chmod", "-R", "a+rwX", STATE_DIR]);
    let mut service = site.head().command_as("alice", "timeout");
    let output = service.args(["60", "slurm-azbatch", "reconcile", "--follow"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("SlurmUser, which is slurm("), "{output:?}");
}

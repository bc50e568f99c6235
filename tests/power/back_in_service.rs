//! A node that was out of service for a passing cause runs jobs again, unaided.

use testbed::{Slurm, wait_until};

use crate::{Site, cluster, on_both_releases, one_pool};

on_both_releases!(
    after_a_stock_out_and_a_reconfigure_every_node_runs_a_job,
    a_failed_prolog_or_epilog_and_a_health_check_each_cost_one_vm,
    a_node_that_slurm_would_never_schedule_fails_check_until_it_is_repaired,
    an_idle_vm_under_an_administrators_drain_goes_although_it_is_kept_up,
);

const FAIL_ONCE: &str = "#!/bin/sh\n! /bin/rm /shared/fail-$SLURM_SCRIPT_CONTEXT\n";

fn after_a_stock_out_and_a_reconfigure_every_node_runs_a_job(slurm: Slurm) {
    let site = Site::start(slurm, &one_pool("cooldown = '8s'"));
    site.sell_out("a", Some(0));
    site.update("a-0", &["State=POWER_UP"]);
    site.wait_for_reason("a-3", "AllocationFailed");
    site.sell_out("a", None);
    ["a-0", "a-1", "a-2", "a-3"].iter().for_each(|name| site.wait_until_available(name));

    site.run(&["scontrol", "reconfigure"]);
    assert_eq!(site.srun(&["--nodes=4", "echo", "ran"]).lines().count(), 4);
}

fn a_failed_prolog_or_epilog_and_a_health_check_each_cost_one_vm(slurm: Slurm) {
    let scripts = "[slurm]\nsettings = { Prolog = '/shared/fail-once', Epilog = '/shared/fail-once' }\n";
    let site = Site(
        cluster(slurm, &format!("{scripts}{}", one_pool(""))).file("/shared/fail-once", FAIL_ONCE).start(),
    );
    let is_replaced = |fault: &dyn Fn()| {
        let vm = site.power_up("a-0");
        fault();
        wait_until("the VM has gone", || site.sim().world().vm(vm.key).gone.is_some());
    };
    let fail = |script: &str| {
        site.head().write(&format!("/shared/fail-{script}_slurmd"), "");
        site.sbatch(&["--nodelist=a-0", "--no-requeue"], "true");
    };
    is_replaced(&|| fail("epilog"));
    assert!(site.run(&["slurm-azbatch", "why", "a-0"]).contains("its node was drained (Epilog error"));
    site.wait_until_available("a-0");
    is_replaced(&|| fail("prolog"));
    site.wait_until_available("a-0");
    is_replaced(&|| site.update("a-0", &["State=DRAIN", "Reason=NHC: check_fs_mount"]));

    site.wait_for_reason("a-1", "NHC: check_fs_mount");
    let status = site.run(&["slurm-azbatch", "status"]);
    assert!(status.contains("nodes are out of service") && status.contains("3 VMs in a row"), "{status}");
    site.run(&["touch", "/etc/slurm/azbatch.toml"]);
    site.wait_until_available("a-0");
    assert_eq!(site.srun(&["--nodelist=a-0", "echo", "ran"]), "ran");
}

fn a_node_that_slurm_would_never_schedule_fails_check_until_it_is_repaired(slurm: Slurm) {
    let site = Site::start(slurm, &one_pool(""));
    site.update("a-[0-1]", &["State=DRAIN", "Reason=bad cable"]);
    site.update("a-0", &["State=RESUME"]);
    let check = || {
        let output = site.command("slurm-azbatch").args(["check", "--json"]).output().unwrap();
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let findings = report.get("findings").unwrap_or(&report).as_array().unwrap().iter();
        let about_nodes = findings.filter(|finding| finding["check"] == "nodes");
        Vec::from_iter(about_nodes.map(|it| format!("{}: {}", it["status"], it["message"]).replace('"', "")))
    };
    let drained = "warning: 1 node is out of service (a-1): bad cable";
    // The newest Slurm no longer marks a node that is resumed while it is off.
    let is_stranded = site.node("a-0").is("NOT_RESPONDING");
    let found = check();
    assert!(is_stranded || !slurm.is_22_05());
    assert_eq!(found[0].starts_with("problem: 1 node is out of service (a-0)"), is_stranded, "{found:?}");
    assert_eq!(found.last().unwrap(), drained);

    site.run(&["slurm-azbatch", "reconcile"]);
    wait_until("only the drained node is left", || check() == [drained]);
    site.run(&["scontrol", "reconfigure"]);
    assert_eq!(site.srun(&["--nodelist=a-0", "echo", "ran"]), "ran");
}

fn an_idle_vm_under_an_administrators_drain_goes_although_it_is_kept_up(slurm: Slurm) {
    let slurm_keys = "[slurm]\nsuspend_time = '10s'\nsettings = { SuspendExcNodes = 'a-0' }\n";
    let site = Site::start(slurm, &format!("{slurm_keys}{}", one_pool("")));
    site.power_up("a-0");
    site.update("a-0", &["State=DRAIN", "Reason=bad disk"]);

    site.wait_for_pool_size("a", 0);
    site.wait_for_node("a-0", "POWERING_DOWN");
    site.wait_for_reason("a-0", "bad disk");
}

/// Slurm 24.11 keeps showing the reason of a drain that has ended.
#[test]
fn a_reboot_after_a_drain_has_ended_is_handled_as_any_reboot() {
    // Test hosts share the kernel's uptime, so slurmd must be told that it has just booted.
    let site = Site::start(Slurm::main(), &format!("{}[agent]\nslurmd_args = ['-b']\n", one_pool("")));
    let (job, vm) = site.occupy("a-0", &[]);
    site.update("a-0", &["State=DRAIN", "Reason=bad disk"]);
    site.update("a-0", &["State=RESUME"]);
    // Slurm compares boot times to the second, and allows a little slack.
    wait_until("the node has been up a while", || site.job(job).get("RunTime") > "00:00:07");
    site.sim().world().reboot(vm.key);

    wait_until("the rebooted VM has gone", || site.sim().world().vm(vm.key).gone.is_some());
    site.run(&["scancel", &job.to_string()]);
    assert_eq!(site.srun(&["--nodelist=a-0", "echo", "ran"]), "ran");
}

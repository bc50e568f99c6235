//! Whatever happens, every VM that Slurm does not need goes, and no other.

use std::time::Duration;

use batch_sim::{ApiFault, Failure, Operation, PoolSpec, Priority, Timing};
use testbed::{STATE_DIR, Slurm, wait_until};

use crate::{ENDLESS, Site, cluster, on_both_releases, two_pools, two_pools_under};

on_both_releases!(
    nothing_goes_while_slurmctld_is_down,
    someone_elses_drain_outlives_the_power_down,
    an_outage_longer_than_suspend_timeout_loses_no_removal,
);

fn ledger() -> String {
    format!("{STATE_DIR}/ledger.toml")
}

fn nothing_goes_while_slurmctld_is_down(slurm: Slurm) {
    let site = Site::start(slurm, &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &[]);
    site.stop_slurmctld();
    wait_until("the reconciler has noticed", || site.log().contains("Unable to contact slurm controller"));
    site.start_slurmctld();

    site.power_up("b-0");
    site.update("b-0", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("b", 0);
    site.assert_undisturbed(job, "a", &vm);
}

fn someone_elses_drain_outlives_the_power_down(slurm: Slurm) {
    let site = Site::start(slurm, &two_pools("", ""));
    site.power_up("a-0");
    site.update("a-0", &["State=DRAIN", "Reason=bad cable"]);
    wait_until("the drain is saved", || {
        site.head().read(&ledger()).unwrap_or_default().contains("bad cable")
    });
    site.update("a-0", &["State=POWER_DOWN"]);

    site.wait_for_pool_size("a", 0);
    site.wait_for_reason("a-0", "bad cable");
    wait_until("the reconciler has nothing left to do", || site.reconciler_pids().is_empty());
    site.wait_for_reason("a-0", "bad cable");
}

fn an_outage_longer_than_suspend_timeout_loses_no_removal(slurm: Slurm) {
    let site = Site::start(slurm, &two_pools_under("suspend_timeout = '5s'"));
    site.power_up("a-0");
    site.sim().world().inject(ApiFault::new(Failure::Unavailable));
    site.update("a-0", &["State=POWER_DOWN"]);
    site.wait_for_node("a-0", "POWERED_DOWN");
    site.kill_reconcilers();
    site.start_follower();

    assert_eq!(site.vms("a").len(), 1);
    site.sim().world().clear_api_faults();
    site.wait_for_pool_size("a", 0);
}

#[test]
fn killing_the_reconciler_again_and_again_leaks_none_of_250_vms() {
    let config = "[pools.a]\nvm_size = 'Standard_F2s_v2'\nmax_nodes = 250\n[partitions.p]\npools = ['a']\n";
    let timing = Timing::uniform(Duration::from_millis(700));
    let site = Site(cluster(Slurm::main(), config).timing(timing).hollow_vms().start());
    let mut random = fastrand::Rng::with_seed(3);
    let mut harass_until = |done: &dyn Fn() -> bool| {
        // Each may live a little longer than the last, so that a busy machine gets the work done too.
        let mut longest = 1500;
        wait_until("the work is done, in spite of the killing", || {
            site.command("slurm-azbatch").args(["reconcile", "--detached"]).spawn().map(drop).unwrap();
            longest += 100;
            std::thread::sleep(Duration::from_millis(random.u64(0..longest)));
            site.kill_reconcilers();
            done()
        });
    };

    site.update("a-[0-249]", &["State=POWER_UP"]);
    harass_until(&|| site.run(&["sinfo", "-h", "-N", "-O", "NodeAddr"]).matches("10.2.").count() == 250);
    // While one stays, the others must go by name.
    site.update("a-[1-249]", &["State=POWER_DOWN_FORCE"]);
    harass_until(&|| site.vms("a").len() == 1);
    site.update("a-0", &["State=POWER_DOWN_FORCE"]);

    site.run(&["slurm-azbatch", "reconcile"]);
    site.wait_for_pool_size("a", 0);
    assert_eq!(site.sim().world().all_vms().len(), 250, "a VM was bought twice");
    assert!(site.sim().count(Operation::RemoveNodes) >= 3);
}

#[test]
fn a_full_disk_does_not_keep_a_vm_billing() {
    let site = Site(cluster(Slurm::main(), &two_pools("", "")).small_state_dir().start());
    let (job, vm) = site.occupy("a-0", &[]);
    site.power_up("b-0");
    site.fill_state_dir();
    site.kill_reconcilers();

    site.update("b-0", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("b", 0);
    site.free_state_dir();
    site.wait_until_available("b-0");
    site.assert_undisturbed(job, "a", &vm);
}

#[test]
fn a_lost_reply_buys_nothing_twice_and_a_late_vm_is_removed() {
    let site = Site(cluster(Slurm::main(), &two_pools("", "")).hollow_vms().start());
    site.sim().world().inject(ApiFault::new(Failure::LostReply).on(Operation::Resize).times(1));
    site.update("a-0", &["State=POWER_UP"]);
    let vm = site.vm_of("a-0");
    assert_eq!(site.sim().world().all_vms().len(), 1);

    let a = site.pool("a");
    let late = site.sim().world().add_late_vm(a, Priority::Spot).unwrap();
    wait_until("the late VM is gone", || site.sim().world().vm(late).gone.is_some());
    site.wait_for_pool_size("a", 1);
    assert_eq!(site.vms("a")[0].key, vm.key);
}

#[test]
fn a_pool_dropped_from_the_config_is_emptied_once_its_job_ends() {
    let site = Site::start(Slurm::main(), &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &[]);
    site.write_config(
        "[pools.b]\nvm_size = 'Standard_F32s_v2'\nmax_nodes = 3\n[partitions.p]\npools = ['b']\n",
    );
    site.kill_reconcilers();
    site.power_up("b-0");
    site.assert_undisturbed(job, "a", &vm);

    site.run(&["scancel", &job.to_string()]);
    site.update("a-0", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("a", 0);
}

#[test]
fn with_a_typo_in_the_config_a_new_reconciler_still_releases_vms_and_reports_still_answer() {
    let site = Site::start(Slurm::main(), &two_pools("", ""));
    site.power_up("a-0");
    site.kill_reconcilers();
    site.write_config(&two_pools("max_nodez = 3", ""));
    for report in ["status", "why a-0", "cost", "metrics"] {
        let said = site.sh(&format!("slurm-azbatch {report} 2>&1"));
        assert!(said.contains("max_nodez") && said.lines().count() > 3, "{said}");
    }
    assert!(!site.head().succeeds(&["slurm-azbatch", "apply", "--yes"]));

    // SlurmUser can write the copy, so the programs that it names must not run as root.
    site.head().write_with_mode("/tmp/bin/scontrol", "#!/bin/sh\nid -un >/tmp/ran-as\n", 0o755);
    site.sh("cp /tmp/bin/scontrol /tmp/bin/squeue; chmod 755 /tmp/bin");
    let copy = format!("{STATE_DIR}/last-good-config.toml");
    site.sh(&format!("cp {copy} /tmp/copy; sed -i '/^\\[slurm]/a bin_dir = \"/tmp/bin\"' {copy}"));
    site.sh(&format!("slurm-azbatch status; cat /tmp/copy >{copy}"));
    assert_eq!(site.head().read("/tmp/ran-as").unwrap().trim(), "slurm");

    site.update("a-0", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("a", 0);
}

#[test]
fn a_damaged_ledger_is_rebuilt_and_a_dry_run_shows_the_repair_first() {
    let site = Site::start(Slurm::main(), &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &[]);
    let stray = site.power_up("a-1");
    site.sh("mv /etc/slurm/azbatch.toml /etc/slurm/hidden.toml");
    site.kill_reconcilers();
    site.update("a-1", &["State=POWER_DOWN"]);
    site.wait_for_node("a-1", "POWERING_DOWN");
    wait_until("the hook has failed", || site.log().contains("azbatch.toml"));
    site.sh(&format!("mv /etc/slurm/hidden.toml /etc/slurm/azbatch.toml; rm {}", ledger()));

    let dry = site.command("slurm-azbatch").args(["reconcile", "--dry-run"]).output().unwrap();
    let repair = String::from_utf8_lossy(&dry.stdout);
    assert_eq!(dry.status.code(), Some(3), "{dry:?}");
    assert!(repair.contains(&format!("would remove {}", stray.id)) && !repair.contains(&vm.id), "{repair}");
    assert_eq!((site.vms("a").len(), site.head().read(&ledger())), (2, None));

    site.head().write(&ledger(), "format = 1\n[nodes\0");
    site.run(&["slurm-azbatch", "reconcile"]);
    site.assert_undisturbed(job, "a", &vm);
    assert!(site.head().read(&format!("{}.damaged", ledger())).is_some());
    assert_eq!(site.run(&["slurm-azbatch", "reconcile", "--dry-run"]), "Batch agrees with Slurm.");
}

#[test]
fn a_ledger_of_a_newer_format_is_refused_untouched() {
    let site = Site(cluster(Slurm::main(), &two_pools("", "")).hollow_vms().start());
    site.head().write(&ledger(), "format = 99\n");
    let run = site.command("slurm-azbatch").arg("reconcile").output().unwrap();
    assert!(!run.status.success() && String::from_utf8_lossy(&run.stderr).contains("99"), "{run:?}");
    assert_eq!(site.head().read(&ledger()).unwrap(), "format = 99\n");
}

#[test]
fn a_backup_controller_releases_what_the_primary_bought() {
    let config = two_pools_under("settings = { SlurmctldTimeout = 10, MessageTimeout = 5 }");
    let site = Site(cluster(Slurm::main(), &config).backup_controller().start());
    let (job, vm) = site.occupy("a-0", &[]);
    site.power_up("b-0");
    site.stop_slurmctld();
    site.kill_reconcilers();

    let backup = site.backup();
    wait_until("the backup is in control", || {
        backup.succeeds(&["scontrol", "update", "NodeName=b-0", "State=POWER_DOWN"])
    });
    site.wait_for_pool_size("b", 0);
    assert!(site.reconciler_pids().is_empty(), "the work was the backup's");
    site.assert_undisturbed(job, "a", &vm);
}

#[test]
fn another_clusters_pool_is_left_untouched() {
    let theirs = PoolSpec::new("a", "Standard_F8s_v2").with_metadata("slurm-azbatch-cluster", "other@host");
    let site = Site(cluster(Slurm::main(), &two_pools("", "")).pool(theirs).hollow_vms().start());
    let a = site.pool("a");
    site.sim().world().add_late_vm(a, Priority::Spot).unwrap();
    let etag = site.sim().world().pool(a).etag();

    let job = site.sbatch(&[], ENDLESS);
    site.wait_until_placed_on(job, "b-");
    site.wait_for_reason("a-1", "belongs to the cluster other@host");
    assert_eq!((site.vms("a").len(), site.sim().world().pool(a).etag()), (1, etag));
}

#[test]
fn nothing_is_written_for_a_controller_of_another_name() {
    let site = Site(cluster(Slurm::main(), &two_pools("", "")).hollow_vms().start());
    site.write_config(&format!("cluster = 'other'\n{}", two_pools("warm = 1", "")));
    let run = site.command("slurm-azbatch").arg("reconcile").output().unwrap();
    assert!(
        !run.status.success() && String::from_utf8_lossy(&run.stderr).contains("ClusterName is demo"),
        "{run:?}"
    );
    assert!(site.sim().requests().iter().all(|logged| logged.request.method == "GET"));
}

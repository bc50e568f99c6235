//! The operator's verbs. Each holds through a restart of the reconciler and of slurmctld, and kills no job.

use batch_sim::Vm;
use testbed::{Slurm, wait_for, wait_until};

use crate::{ENDLESS, Site, cluster, on_both_releases, one_pool, two_pools};

on_both_releases!(
    a_pause_stops_all_spending_but_that_of_placed_jobs,
    a_kept_vm_outlasts_its_node_and_a_replaced_one_its_job,
    a_vm_that_is_stuck_completing_goes_but_not_under_another_job,
);

impl Site {
    #[track_caller]
    pub(crate) fn admin(&self, words: &str) -> String {
        self.sh(&format!("slurm-azbatch {words}"))
    }

    fn restart_everything(&self) {
        self.kill_reconcilers();
        self.stop_slurmctld();
        self.start_slurmctld();
        self.command("slurm-azbatch").args(["reconcile", "--detached"]).spawn().map(drop).unwrap();
    }

    pub(crate) fn is_going(&self, vm: &Vm) -> bool {
        self.sim().world().vm(vm.key).departure.is_some()
    }

    #[track_caller]
    pub(crate) fn wait_for_status(&self, words: &str) {
        wait_until(&format!("status says {words}"), || self.admin("status").contains(words));
    }
}

fn a_pause_stops_all_spending_but_that_of_placed_jobs(slurm: Slurm) {
    let site = Site::start(slurm, &one_pool("warm = 1"));
    let (running, _) = site.occupy("a-0", &["--nodelist=a-0"]);
    let idle = site.power_up("a-1");
    assert_eq!(site.sh("slurm-azbatch pause >/dev/null 2>&1 || echo $?"), "2");
    let placed = site.sbatch(&["--nodelist=a-2"], ENDLESS);
    wait_until("Slurm has placed it", || !site.job(placed).is("PENDING"));

    assert!(site.admin("pause --yes").contains("2 jobs"));
    site.wait_for_job(placed, "RUNNING");
    site.wait_for_reason("a-2", "paused");
    let pending = site.sbatch(&[], "true");
    wait_until("the idle and the warm VM have gone", || site.is_going(&idle) && site.vms("a").len() == 2);
    let bought = site.sim().world().all_vms().len();
    site.restart_everything();
    wait_until("the job is told", || site.job(pending).get("AdminComment").contains("paused pool a"));
    assert!(site.admin(&format!("why {pending}")).contains("slurm-azbatch unpause"));
    site.wait_for_status("a: paused");
    site.update("a-3", &["State=RESUME"]);
    site.wait_for_reason("a-3", "paused");
    site.run(&["scancel", &placed.to_string()]);
    site.wait_for_pool_size("a", 1);
    assert!(site.job(pending).is("PENDING") && site.sim().world().all_vms().len() == bought);

    site.admin("unpause a");
    site.wait_for_job(pending, "COMPLETED");
    wait_until("no node is drained", || !site.run(&["sinfo", "-ho", "%T"]).contains("drain"));
    assert!(site.job(running).is("RUNNING") && site.job(running).get("Restarts") == "0");
}

fn a_kept_vm_outlasts_its_node_and_a_replaced_one_its_job(slurm: Slurm) {
    let site = Site::start(slurm, &one_pool(""));
    let (job, busy) = site.occupy("a-0", &["--nodelist=a-0"]);
    let (kept, brief) = (site.power_up("a-1"), site.power_up("a-2"));
    site.admin("node replace a-0");
    assert!(site.admin("node keep a-1 --for 1h").contains(&kept.address.to_string()));
    site.restart_everything();
    // Slurm does the same after suspend_time.
    site.update("a-1", &["State=POWER_DOWN"]);
    site.admin("node keep a-2 --for 8s");
    wait_until("the VM has gone at its deadline", || site.is_going(&brief));
    site.wait_for_node("a-1", "POWERING_DOWN");
    site.wait_for_reason("a-1", "kept for debugging");
    site.wait_for_status("the VM of a-1 is kept");
    site.wait_for_status("to be replaced once free (a-0)");
    assert!(site.admin("node list | grep ^a-1").contains("kept for 5"));
    assert!(site.admin("node logs a-0").contains("pass the health checks"));
    assert!(!site.is_going(&kept) && !site.is_going(&busy) && site.job(job).is("RUNNING"));

    site.admin("node release a-1");
    site.run(&["scancel", &job.to_string()]);
    site.wait_for_pool_size("a", 0);
    ["a-0", "a-1", "a-2"].iter().for_each(|name| site.wait_until_available(name));

    let (job, _) = site.occupy("a-0", &["--nodelist=a-0"]);
    site.admin("node replace a-0 --force");
    wait_until("the job is told", || site.job(job).get("AdminComment").contains("has replaced its VM"));
    wait_until("the job has started again", || {
        site.job(job).is("RUNNING") && site.job(job).get("Restarts") == "1"
    });
}

fn a_vm_that_is_stuck_completing_goes_but_not_under_another_job(slurm: Slurm) {
    let config =
        format!("[slurm]\ncompleting_timeout = '6s'\nsettings.Epilog = '/shared/epilog'\n{}", one_pool(""));
    let epilog = "#!/bin/sh\n[ $SLURM_JOB_ID != 2 ] || /bin/sleep 1000\n";
    let site = Site(cluster(slurm, &config).file("/shared/epilog", epilog).start());
    let (other, vm) = site.occupy("a-0", &[]);
    site.sbatch(&["--nodelist=a-0"], "true");
    site.wait_for_reason("a-0", "completing_timeout");
    site.wait_for_status("a-0 has been stuck COMPLETING");
    assert!(site.admin("why a-0").contains("stuck COMPLETING") && site.admin("node list").contains("stuck"));
    site.assert_undisturbed(other, "a", &vm);

    site.run(&["scancel", &other.to_string()]);
    site.wait_for_pool_size("a", 0);
    site.wait_until_available("a-0");
    assert_eq!(site.run(&["squeue", "-h"]), "");
}

#[test]
fn a_failed_vm_is_kept_once_and_every_failed_boots_output_outlasts_its_vm() {
    let script = "echo 'E: the first error'; seq 3000 | tr 0-9 a-j; echo the end; [ -e /shared/mended ]";
    let config = format!("[agent]\nscript = '/shared/script'\n{}", one_pool("").replace("= 4", "= 1"));
    let site = Site(cluster(Slurm::main(), &config).file("/shared/script", script).start());
    site.admin("pool keep-failed a --for 1h");
    site.wait_for_status("the next VM that fails to boot is kept for 1h");
    let job = site.sbatch(&[], "true");
    site.wait_for_status("3 boots in a row failed");
    site.wait_for_pool_size("a", 1);
    let kept = wait_for("one VM is listed", || {
        let rows: Vec<serde_json::Value> = serde_json::from_str(&site.admin("node list --json")).unwrap();
        (rows.len() == 1).then(|| rows[0].clone())
    });
    assert_eq!(kept["id"], site.sim().world().all_vms()[0].id);

    let why = site.admin(&format!("why {job}"));
    assert!(
        why.lines().count() < 50 && why.contains("E: the first error") && why.contains("1 more VM failed"),
        "{why}"
    );
    for name in ["a-0", "a", kept["address"].as_str().unwrap()] {
        let output = site.admin(&format!("node logs {name}"));
        assert!(output.lines().count() > 3000 && output.starts_with("E: the first error"), "{name}");
    }
    site.admin("node release a");
    site.wait_for_pool_size("a", 0);
}

#[test]
fn a_paused_pool_lends_nothing_and_the_others_go_on() {
    let site = Site::start(Slurm::main(), &two_pools("fallback = ['b']", ""));
    site.admin("pause b --yes");
    assert_eq!(site.srun(&["printenv", "SLURMD_NODENAME"]), "a-0");
    site.sell_out("a", Some(1));
    let job = site.sbatch(&["--nodelist=a-1"], "true");
    wait_until("the job is told", || site.job(job).get("AdminComment").contains("paused pool b"));
    assert_eq!(site.sim().world().all_vms().len(), 1);
}

//! Our Batch pools stay ours, no copy of the controller gets them, and one reconciler looks after them.

use std::process::Command;

use batch_sim::{NameValue, PoolSpec, Priority};
use testbed::{Host, STATE_DIR, Slurm, wait_until};

use crate::{ENDLESS, Site, cluster, on_both_releases, two_pools};

const KEY: &str = "slurm-azbatch-cluster";
const OURS: &str = "demo@10.0.0.4";

impl Site {
    fn mark(&self, pool_id: &str) -> Option<String> {
        let pool = self.pool(pool_id);
        let metadata = self.sim().world().pool(pool).spec.metadata.clone();
        metadata.into_iter().find(|item| item.name == KEY).map(|item| item.value)
    }

    #[track_caller]
    fn wait_for_mark(&self, pool_id: &str, mark: &str) {
        wait_until(&format!("{pool_id} is marked {mark}"), || self.mark(pool_id).as_deref() == Some(mark));
    }

    fn replace_metadata(&self, pool_id: &str, name: &str, value: &str) {
        let (pool, item) = (self.pool(pool_id), NameValue { name: name.into(), value: value.into() });
        self.sim().world().edit_pool(pool, |spec| spec.metadata = vec![item]);
    }

    fn writes(&self) -> usize {
        self.sim().requests().iter().filter(|logged| logged.request.method != "GET").count()
    }

    fn lose_state(&self) {
        self.kill_reconcilers();
        self.sh(&format!("rm -r {STATE_DIR}/ledger.toml {STATE_DIR}/history"));
    }

    /// A machine at 10.0.0.9 with the head's name and files. It runs no slurmctld yet.
    fn copy_head(&self) -> Host {
        let copy = self.boot_member("head", [10, 0, 0, 9]);
        self.sh(&format!("mkdir /shared/disk; cp -a --parents /etc/slurm /shared/disk; cp -a {STATE_DIR} /shared/copy || true"));
        copy.sh(&format!("cp -a /shared/disk/etc/slurm /etc; cp -a /shared/copy {STATE_DIR}"));
        self.serve_azure_on(&copy);
        copy
    }
}

/// Whether it succeeded, and all that it printed.
fn product(host: &Host, arguments: &[&str]) -> (bool, String) {
    let output = host.command("slurm-azbatch").args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[track_caller]
fn assert_is_refused(copy: &Host) {
    let (succeeded, said) = product(copy, &["reconcile"]);
    assert!(!succeeded && said.contains("belongs to the cluster demo@10.0.0.4"), "{said}");
    for (verb, advice) in [("status", "pool attach --take-over"), ("check", "pool attach a --take-over")] {
        let (_, said) = product(copy, &[verb]);
        assert!(said.contains(advice), "{said}");
    }
    assert!(!product(copy, &["pool", "attach"]).0);
}

#[test]
fn a_copy_of_the_head_node_is_refused_and_changes_nothing() {
    let site = Site::start(Slurm::Trixie, &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &[]);
    let (copy, writes) = (site.copy_head(), site.writes());

    // With the very same files, the Slurm that answers it is the original's.
    assert_is_refused(&copy);
    assert!(!site.sh("sinfo -h -N -O StateComplete").contains("drain"));

    copy.sh(&format!(
        "sed -i s/10.0.0.4/10.0.0.9/ /etc/slurm/slurm.conf; rm -r {STATE_DIR}/*/*_state*; slurmctld -c -i"
    ));
    wait_until("its own Slurm answers", || copy.succeeds(&["squeue"]));
    assert_eq!(copy.run(&["squeue", "-h"]), "");
    assert_is_refused(&copy);
    for edit in ["s/(10.0.0.4)/(10.0.0.9)/", "s/(10.0.0.9)//"] {
        copy.run(&["sed", "-i", edit, "/etc/slurm/azbatch.toml"]);
        // A reconciler that stays makes `reconcile` say only that.
        copy.pids("^[^ ]*slurm-azbatch .*reconcile").into_iter().for_each(|pid| _ = copy.signal(pid, "KILL"));
        assert_is_refused(&copy);
    }
    assert_eq!(site.writes(), writes);
    site.assert_undisturbed(job, "a", &vm);
}

#[test]
fn a_pool_stays_ours_through_renames_a_new_primary_lost_state_and_other_tools_edits() {
    let site = Site::start(Slurm::Trixie, &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &[]);
    let controllers =
        |list: &str| site.write_config(&format!("[slurm]\ncontrollers = {list}\n{}", two_pools("", "")));
    controllers("['new(10.0.0.6)', 'head(10.0.0.4)']");
    site.wait_for_mark("a", "demo@10.0.0.4,10.0.0.6");
    site.wait_for_mark("b", "demo@10.0.0.4,10.0.0.6");
    controllers("['renamed(10.0.0.4)']");
    site.wait_for_mark("a", OURS);
    controllers("['head']");

    for (name, value) in [(KEY, "demo@head"), ("SLURM-AZBATCH-CLUSTER", "OLD@10.0.0.4"), ("team", "physics")]
    {
        site.replace_metadata("a", name, value);
        site.wait_for_mark("a", OURS);
    }
    site.lose_state();
    site.replace_metadata("a", "team", "physics");
    site.run(&["slurm-azbatch", "reconcile"]);
    site.wait_for_mark("a", OURS);
    site.assert_undisturbed(job, "a", &vm);

    site.run(&["scancel", &job.to_string()]);
    site.update("a-0", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("a", 0);
}

#[test]
fn taking_a_pool_over_keeps_the_vms_that_this_slurm_uses() {
    let site = Site::start(Slurm::Trixie, &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &[]);
    site.lose_state();
    site.replace_metadata("a", KEY, "demo@10.0.0.77");
    let a = site.pool("a");
    site.sim().world().add_late_vm(a, Priority::Spot).unwrap();
    site.start_follower();
    site.wait_for_reason("a-1", "--take-over");
    assert_eq!((site.vms("a").len(), site.mark("a").unwrap()), (2, "demo@10.0.0.77".into()));

    site.run(&["slurm-azbatch", "pool", "attach", "--take-over"]);
    site.wait_for_pool_size("a", 1);
    site.wait_until_available("a-1");
    site.assert_undisturbed(job, "a", &vm);
}

#[test]
fn a_pool_that_neither_config_nor_ledger_knows_is_found_by_its_mark_and_emptied() {
    let theirs = PoolSpec::new("theirs", "Standard_F8s_v2").with_metadata(KEY, "other@10.0.0.4");
    let site = Site(cluster(Slurm::Trixie, &two_pools("", "")).pool(theirs).start());
    let (job, vm) = site.occupy("a-0", &[]);
    site.write_config(
        "[pools.b]\nvm_size = 'Standard_F32s_v2'\nmax_nodes = 3\n[partitions.p]\npools = ['b']\n",
    );
    site.lose_state();
    for pool in [site.pool("a"), site.pool("theirs")] {
        site.sim().world().add_late_vm(pool, Priority::Spot).unwrap();
    }

    site.run(&["slurm-azbatch", "reconcile"]);
    site.wait_for_pool_size("a", 1);
    site.assert_undisturbed(job, "a", &vm);
    assert!(site.run(&["slurm-azbatch", "status"]).contains("so it is being emptied"));

    site.run(&["scancel", &job.to_string()]);
    site.update("a-0", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("a", 0);
    assert_eq!(site.vms("theirs").len(), 1);
}

#[test]
fn a_reconciler_whose_lease_has_ended_stands_by() {
    let site = Site(cluster(Slurm::Trixie, &two_pools("", "")).hollow_vms().start());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/power/lost_lease.c");
    let library = site.network().shared_dir().join("lease.so");
    assert!(
        Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(library).status().unwrap().success()
    );
    site.head().write(
        "/etc/systemd/system/old.service",
        "[Service]\nUser=slurm\nEnvironment=LD_PRELOAD=/shared/lease.so\nExecStart=slurm-azbatch reconcile --follow\n",
    );
    site.run(&["systemctl", "start", "old"]);
    let holder = || site.head().read(&format!("{STATE_DIR}/reconciler.lock")).unwrap_or_default();
    wait_until("the old one has the lock", || holder().starts_with("follow"));
    site.update("a-0", &["State=POWER_UP"]);
    site.vm_of("a-0");

    // The network is cut, the lease ends, and another reconciler takes the lock before it is cut off too.
    let old = site.reconciler_pids()[0];
    wait_until("the old one is stopped between two updates", || {
        site.head().signal(old, "CONT");
        site.head().signal(old, "STOP");
        site.head().succeeds(&["flock", "-n", &format!("{STATE_DIR}/ledger.lock"), "true"])
    });
    site.sh(&format!("cd {STATE_DIR}; mv reconciler.lock reconciler.lock.expired"));
    site.start_follower();
    wait_until("the new one has the lock", || holder().starts_with("follow"));
    let new = site.reconciler_pids().into_iter().find(|pid| *pid != old).unwrap();
    site.update("b-0", &["State=POWER_UP"]);
    site.vm_of("b-0");
    site.head().signal(new, "STOP");
    site.update("a-0", &["State=POWER_DOWN_FORCE"]);
    site.wait_for_node("a-0", "POWERING_DOWN");

    let writes = site.writes();
    site.head().signal(old, "CONT");
    wait_until("the old one stands by", || site.log().contains("standing by"));
    assert_eq!((site.writes(), site.vms("a").len()), (writes, 1));
    site.head().signal(new, "KILL");
    site.wait_for_pool_size("a", 0);
}

#[test]
fn a_read_only_state_dir_keeps_no_vm_billing_and_status_says_so() {
    let site = Site(cluster(Slurm::Trixie, &two_pools("", "")).small_state_dir().start());
    let (job, vm) = site.occupy("a-0", &[]);
    site.update("b-[0-1]", &["State=POWER_UP"]);
    site.wait_until_up("b-0");
    site.wait_until_up("b-1");
    site.sh(&format!("mount --bind -o ro {STATE_DIR} {STATE_DIR}"));

    site.update("b-0", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("b", 1);
    site.kill_reconcilers();
    site.update("b-1", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("b", 0);

    let waiting = site.sbatch(&["--exclusive"], ENDLESS);
    site.wait_for_reason("a-3", "Read-only file system");
    let (succeeded, said) = product(site.head(), &["status"]);
    assert!(!succeeded && said.contains("Read-only file system") && !said.contains("READY"), "{said}");
    assert_eq!(site.sim().world().all_vms().len(), 3);
    site.assert_undisturbed(job, "a", &vm);

    site.run(&["scancel", &waiting.to_string()]);
    site.run(&["umount", "--lazy", STATE_DIR]);
    site.wait_until_available("b-2");
    site.power_up("b-2");
    assert!(product(site.head(), &["status"]).0);
}

on_both_releases!(vms_still_go_after_a_reconciler_has_died_with_slurmctld);

fn vms_still_go_after_a_reconciler_has_died_with_slurmctld(slurm: Slurm) {
    let site = Site::start(slurm, &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &[]);
    let a = site.pool("a");
    wait_until("the triggers are set", || site.run(&["strigger", "--get"]).matches("--wake").count() == 2);
    for _ in 0..2 {
        // This is what systemd does to the unit's control group. No hook will be called for the VM that comes.
        site.stop_slurmctld();
        site.kill_reconcilers();
        let late = site.sim().world().add_late_vm(a, Priority::Spot).unwrap();
        site.start_slurmctld();
        wait_until("the late VM is gone", || site.sim().world().vm(late).gone.is_some());
    }
    site.assert_undisturbed(job, "a", &vm);
    assert!(!site.log().contains("nothing will start"), "{}", site.log());
}

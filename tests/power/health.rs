//! The agents' health checks, and what the reconciler makes of their findings.

use testbed::{Slurm, wait_until};

use crate::{Site, cluster, on_both_releases, one_pool};

on_both_releases!(
    a_sick_vm_finishes_its_job_and_is_replaced,
    an_outage_costs_a_fifth_of_the_vms_and_the_rest_recover
);

const CHECK: &str =
    "if [ -e /shared/outage ] || [ -e /etc/sick ]; then echo 'the licence server is down'; exit 1; fi";

fn start(slurm: Slurm, more: &str) -> Site {
    let config =
        format!("[agent]\nhealth_script = '/shared/check'\nhealth_interval = '2s'\n{}", one_pool(more));
    Site(cluster(slurm, &config).file("/shared/check", CHECK).start())
}

fn a_sick_vm_finishes_its_job_and_is_replaced(slurm: Slurm) {
    let site = start(slurm, "");
    let (job, vm) = site.occupy("a-0", &[]);
    site.host_of(vm.key).write("/etc/sick", "");
    site.wait_for_reason("a-0", "health: health_script failed: the licence server is down");
    let next = site.sbatch(&["--nodelist=a-0"], "test ! -e /etc/sick");
    wait_until("node list shows it", || site.admin("node list").contains("licence server"));
    site.assert_undisturbed(job, "a", &vm);

    site.run(&["scancel", &job.to_string()]);
    assert_eq!(site.wait_for_job(next, "COMPLETED").get("Restarts"), "0");
    assert!(site.is_going(&vm));
    assert!(site.admin("why a-0 --all").contains("a-0 was drained as sick: health: health_script failed"));
}

fn an_outage_costs_a_fifth_of_the_vms_and_the_rest_recover(slurm: Slurm) {
    let (site, names) = (start(slurm, ""), ["a-0", "a-1", "a-2", "a-3"]);
    site.update("a-[0-3]", &["State=POWER_UP"]);
    let vms = names.map(|name| site.wait_until_up(name));
    site.update("a-3", &["State=DRAIN", "Reason=bad cable"]);
    site.head().write("/shared/outage", "");
    site.wait_for_status("the cause may lie outside the VMs");
    site.wait_for_status("2 nodes are out of service");

    site.sh("rm /shared/outage");
    wait_until("only the administrator's drain is left", || {
        site.run(&["sinfo", "-RhN", "-o", "%N %E"]) == "a-3 bad cable"
    });
    assert_eq!(vms.iter().filter(|vm| site.is_going(vm)).count(), 1);
    assert_eq!(site.srun(&["--nodes=3", "echo", "ran"]).lines().count(), 3);
    assert_eq!(site.sh("cat /var/lib/slurm-azbatch/history/* | grep -c replacing_halted"), "1");
}

#[test]
fn a_warm_vm_that_has_fallen_sick_never_registers() {
    let site = start(Slurm::main(), "warm = 1");
    site.start_follower();
    wait_until("a VM is warm", || site.vms("a").iter().any(|vm| vm.ready.is_some()));
    let (vm, log) = (site.vms("a").remove(0), "/var/log/units/azbatch-node.service.log");
    let host = site.host_of(vm.key);
    host.write("/etc/sick", "");
    wait_until("its agent knows", || host.read(log).is_some_and(|log| log.contains("this VM is sick")));
    assert_eq!(site.srun(&["sh", "-c", "test ! -e /etc/sick && echo well"]), "well");
    assert!(site.admin("why a-0").contains("failed its health check"));
}

#[test]
fn a_lost_mount_and_a_full_disk_are_found_and_munged_is_started_again() {
    let config = format!("[agent]\nmounts = ['none /data tmpfs']\nhealth_interval = '2s'\n{}", one_pool(""));
    let site = Site::start(Slurm::main(), &config);
    let (job, vm) = site.occupy("a-0", &[]);
    let host = site.host_of(vm.key);
    host.sh("systemctl stop munge; umount /data");
    site.wait_for_reason("a-0", "health: /data is not mounted");
    host.sh("mount -t tmpfs none /data");
    wait_until("it is back in service", || !site.node("a-0").is("DRAIN"));
    host.sh("mount -t tmpfs -o size=1m none /tmp; cat /dev/zero >/tmp/fill || true");
    site.wait_for_reason("a-0", "health: the disk of /tmp is full");
    site.assert_undisturbed(job, "a", &vm);
}

#[test]
fn a_node_that_falls_sick_during_a_pause_takes_no_job_after_it() {
    let site = start(Slurm::main(), "");
    let (_, vm) = site.occupy("a-0", &[]);
    site.admin("pause --yes");
    let host = site.host_of(vm.key);
    host.write("/etc/sick", "");
    wait_until("node list shows it", || site.admin("node list").contains("licence server"));
    // Its agent must not be what drains it.
    let agent = host.pids("^[^ ]*node-agent run")[0];
    host.signal(agent, "STOP");
    let job = site.sbatch(&["--nodelist=a-0"], "test ! -e /etc/sick");
    site.admin("unpause");
    site.wait_for_reason("a-0", "health: health_script failed");
    assert!(site.job(job).is("PENDING"));

    host.sh("rm /etc/sick");
    host.signal(agent, "CONT");
    site.wait_for_job(job, "COMPLETED");
    assert!(
        !site.is_going(&vm) && !site.run(&["scontrol", "show", "node", "a-0"]).contains("Comment=azbatch")
    );
}

//! How the service learns its name, and when it starts slurmd.

use testbed::{Slurm, stdout_of, wait_until};

use crate::rig::Rig;

fn a_vm_takes_only_the_name_that_slurm_confirms(slurm: Slurm) {
    let rig = Rig::new(slurm);
    stdout_of(&mut rig.start_task(&[]));
    rig.bind("a-1", "10.1.0.8");
    wait_until("the agent has turned another VM's name down", || {
        rig.announce("a-1");
        rig.service_log().contains("does not show a-1")
    });
    assert!(rig.slurmd_pids().is_empty());

    rig.bind("a-0", "10.1.0.7");
    rig.announce_until_registered("a-0");
    assert_eq!(rig.next_slurmd(None).1, "/usr/sbin/slurmd -D -N a-0 --conf-server 10.0.0.4:6817 -b");
    assert_eq!(rig.vm.read("/etc/slurm/slurm.conf"), None);
    let job = rig.cluster.sbatch(&["--nodelist=a-0"], "srun hostname; hostname --ip-address");
    rig.cluster.wait_for_job(job, "COMPLETED");
    assert_eq!(rig.cluster.job_output(job), "a-0\n10.1.0.7\n");
}

#[test]
fn a_vm_takes_only_the_name_that_slurm_22_05_confirms() {
    a_vm_takes_only_the_name_that_slurm_confirms(Slurm::Installed);
}

#[test]
fn a_vm_takes_only_the_name_that_slurm_24_11_confirms() {
    a_vm_takes_only_the_name_that_slurm_confirms(Slurm::main());
}

#[test]
fn a_vm_that_no_datagram_reaches_finds_its_name_in_the_full_listing() {
    let rig = Rig::new(Slurm::main());
    rig.bind("a-0", "10.1.0.8");
    rig.bind("a-1", "10.1.0.7");
    stdout_of(&mut rig.start_task(&[]));
    wait_until("a-1 has registered", || !rig.cluster.node("a-1").is("POWERING_UP"));
    assert_eq!(rig.vm.run(&["hostname"]), "a-1");
}

#[test]
fn a_node_made_with_scontrol_create_registers() {
    for slurm in [Slurm::Installed, Slurm::main()] {
        let rig = Rig::new(slurm);
        stdout_of(&mut rig.start_task(&[]));
        rig.cluster.run(&["scontrol", "create", "NodeName=d-1", "State=CLOUD", "CPUs=1"]);
        rig.bind("d-1", "10.1.0.7");
        rig.announce_until_registered("d-1");
        assert!(rig.next_slurmd(None).1.ends_with("-b -Z"));
        rig.cluster.wait_for_job(rig.cluster.sbatch(&["--nodelist=d-1"], "true"), "COMPLETED");
    }
}

#[test]
fn a_job_survives_the_death_of_the_agent_and_of_slurmd() {
    let rig = Rig::new(Slurm::main());
    rig.join(&[]);
    let job = rig.start_job("echo started; until [ -e /shared/finish ]; do sleep 0.2; done");
    let (first, _) = rig.next_slurmd(None);

    assert!(rig.vm.signal(rig.vm.pids("^[^ ]*node-agent run")[0], "KILL"));
    wait_until("a new agent has found slurmd", || rig.service_log().contains("slurmd runs already as a-0"));
    assert_eq!(rig.slurmd_pids(), [first]);

    assert!(rig.vm.signal(first, "KILL"));
    let (_, command_line) = rig.next_slurmd(Some(first));
    assert!(!command_line.contains("-b"), "{command_line}");
    rig.vm.write("/shared/finish", "");
    assert_eq!(rig.cluster.wait_for_job(job, "COMPLETED").get("Restarts"), "0");
    rig.cluster.wait_for_node("a-0", "IDLE");
}

#[test]
fn slurmd_is_not_started_again_for_a_name_that_was_suspended() {
    let rig = Rig::new(Slurm::main());
    rig.join(&[]);
    rig.update("a-0", &["State=POWER_DOWN"]);
    assert_eq!(rig.cluster.wait_for_node("a-0", "POWERING_DOWN").get("NodeAddr"), "10.1.0.7");
    assert!(rig.vm.signal(rig.next_slurmd(None).0, "KILL"));
    wait_until("the agent has asked Slurm", || rig.service_log().contains("does not show a-0"));
    assert!(rig.slurmd_pids().is_empty());
}

#[test]
fn a_vm_that_slurm_gives_a_new_name_drops_the_old_one() {
    let rig = Rig::new(Slurm::main());
    rig.join(&[]);
    let (first, _) = rig.next_slurmd(None);
    rig.update("a-0", &["State=POWER_DOWN"]);
    rig.cluster.wait_for_node("a-0", "POWERING_DOWN");
    rig.bind("a-1", "10.1.0.7");
    rig.announce_until_registered("a-1");
    assert_eq!(rig.slurmd_pids(), [rig.next_slurmd(Some(first)).0]);
    assert!(!rig.vm.succeeds(&["getent", "hosts", "a-0"]));
}

#[test]
fn a_backup_controller_is_found_when_the_primary_is_away() {
    let rig = Rig::new(Slurm::main());
    // An address where nothing listens, and which says so at once.
    let mut start_task = rig.vm.command(crate::rig::AGENT);
    start_task.args([
        "start",
        "--cluster=demo",
        "--controller=gone(10.0.0.9)",
        "--controller=head(10.0.0.4)",
    ]);
    stdout_of(start_task.args([
        "--metadata-url",
        &rig.metadata.url(),
        "--munge-key-file",
        testbed::MUNGE_KEY,
    ]));
    rig.bind("a-0", "10.1.0.7");
    rig.announce_until_registered("a-0");
    assert!(rig.next_slurmd(None).1.contains("--conf-server 10.0.0.9:6817,10.0.0.4:6817"));
}

#[test]
fn a_vm_that_lacks_a_gpu_says_so_since_its_slurmd_cannot() {
    let rig = Rig::new(Slurm::main());
    stdout_of(&mut rig.start_task(&[]));
    rig.bind("g-0", "10.1.0.7");
    let complaint = "azbatch: 10.1.0.7 gres/gpu count reported lower than configured (1 < 2)";
    wait_until("the node has the comment", || {
        rig.announce("g-0");
        rig.cluster.run(&["scontrol", "show", "node", "g-0"]).contains(complaint)
    });
    assert!(!rig.cluster.node("g-0").is("DRAIN"), "a drain would cost the waiting job its place");
}

/// Test hosts share the kernel's uptime, so a time namespace makes this one seem to have booted just now.
fn boot_afresh(rig: &Rig) {
    let uptime = rig.vm.read("/proc/uptime").unwrap();
    let offset = format!("--boottime=-{}", uptime.split('.').next().unwrap());
    stdout_of(&mut rig.start_task_under("unshare", &["--time", "--fork", &offset]));
}

#[test]
fn a_vm_that_booted_after_the_request_reports_its_true_boot_and_its_job_survives_reconfigures() {
    for slurm in [Slurm::Installed, Slurm::main()] {
        let rig = Rig::new(slurm);
        rig.bind("a-0", "10.1.0.7");
        // Slurm compares boot times to the second.
        std::thread::sleep(std::time::Duration::from_secs(3));
        boot_afresh(&rig);
        rig.announce_until_registered("a-0");
        assert_eq!(rig.next_slurmd(None).1, "/usr/sbin/slurmd -D -N a-0 --conf-server 10.0.0.4:6817");

        let job = rig.start_job("echo started; until [ -e /shared/finish ]; do sleep 0.2; done");
        rig.cluster.run(&["scontrol", "reconfigure"]);
        rig.vm.write("/shared/finish", "");
        assert_eq!(rig.cluster.wait_for_job(job, "COMPLETED").get("Restarts"), "0");
    }
}

#[test]
fn a_young_vm_that_booted_before_the_request_still_registers() {
    let rig = Rig::new(Slurm::main());
    boot_afresh(&rig);
    // Slurm compares boot times to the second.
    std::thread::sleep(std::time::Duration::from_secs(3));
    rig.bind("a-0", "10.1.0.7");
    rig.announce_until_registered("a-0");
    assert!(
        rig.service_log().contains("Slurm still waits for a-0") && rig.next_slurmd(None).1.ends_with("-b")
    );
}

/// Slurm takes a node's boot to be its uptime before the registration arrives, and ends its jobs if that
/// is later than the node's last answer.
fn a_warm_vms_job_survives_a_slow_registration_and_a_restart_in_its_first_seconds(slurm: Slurm) {
    let rig = Rig::new(slurm);
    let registrations = || {
        let count = "sdiag | sed -n 's/.*MESSAGE_NODE_REGISTRATION_STATUS.* count:\\([0-9]*\\).*/\\1/p'";
        rig.cluster.sh(count).parse().unwrap_or(0)
    };
    rig.join(&[]);
    // Such a job sends the node nothing, so its first registration stays its last answer.
    rig.cluster.run(&["salloc", "--no-shell", "--nodelist=a-0"]);
    let before = registrations();
    let slurmctld = rig.cluster.head().pids("^[^ ]*slurmctld ")[0];
    assert!(rig.cluster.head().signal(slurmctld, "STOP"));
    assert!(rig.vm.signal(rig.next_slurmd(None).0, "HUP"));
    // This is how busy slurmctld is.
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert!(rig.cluster.head().signal(slurmctld, "CONT"));
    wait_until("slurmd has registered again", || registrations() > before);
    assert_eq!(rig.cluster.job(1).get("JobState"), "RUNNING");

    rig.cluster.stop_slurmctld();
    rig.cluster.start_slurmctld();
    wait_until("slurmd has registered again", || registrations() > 0);
    assert_eq!(rig.cluster.job(1).get("JobState"), "RUNNING");
}

#[test]
fn a_warm_vms_job_survives_a_slow_registration_and_a_restart_in_its_first_seconds_on_22_05() {
    a_warm_vms_job_survives_a_slow_registration_and_a_restart_in_its_first_seconds(Slurm::Installed);
}

#[test]
fn a_warm_vms_job_survives_a_slow_registration_and_a_restart_in_its_first_seconds_on_24_11() {
    a_warm_vms_job_survives_a_slow_registration_and_a_restart_in_its_first_seconds(Slurm::main());
}

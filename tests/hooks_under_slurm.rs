//! The three hooks as slurmctld really runs them.
//!
//! 22.05 closes their descriptors and blocks their signals. 24.11 kills their process group, and answers
//! nobody during a reconfiguration until they have ended. Neither gives them a PATH or reads their output.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use batch_sim::{ApiFault, BootFault, Failure, Operation};
use testbed::{Builder, Cluster, STATE_DIR, Slurm, binaries, wait_for, wait_until};

const CONFIG: &str = "
    [slurm]
    lines = ['NodeName=theirs State=CLOUD CPUs=1', 'PartitionName=theirs Nodes=theirs']

    [partitions.p]
    pools = ['a']
    default = true

    [pools.a]
    vm_size = 'Standard_F8s_v2'
    max_nodes = 8
";

macro_rules! on_both_releases {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn on_the_installed_slurm() {
                super::$test(testbed::Slurm::Installed);
            }

            #[test]
            fn on_the_main_slurm() {
                super::$test(testbed::Slurm::main());
            }
        }
    )*};
}

on_both_releases![
    the_reconciler_outlives_the_hook_as_slurm_user_and_can_be_stopped,
    a_reconfiguration_neither_waits_for_a_boot_nor_disturbs_it,
    overlapping_and_unpaired_calls_leave_one_vm_for_each_node_that_is_up,
    a_broken_config_fails_the_hook_and_reaches_the_log_and_the_node,
];

fn hollow(slurm: Slurm, config: &str) -> Builder {
    Cluster::builder(slurm, binaries!()).config(config).hollow_vms()
}

fn set_state(cluster: &Cluster, nodes: &str, state: &str) {
    cluster.run(&["scontrol", "update", &format!("NodeName={nodes}"), &format!("State={state}")]);
}

fn wait_until_no_hook_runs(cluster: &Cluster) {
    wait_until("no hook runs", || {
        !cluster.head().succeeds(&["pgrep", "--exact", "resume|suspend|resume-fail"])
    });
}

fn the_reconciler_outlives_the_hook_as_slurm_user_and_can_be_stopped(slurm: Slurm) {
    let cluster = hollow(slurm, CONFIG).start();
    let job = cluster.sbatch(&["--nodelist=a-3"], "true");
    cluster.vm_of("a-3");
    wait_until_no_hook_runs(&cluster);
    wait_until("the history names the job", || {
        cluster.run(&["slurm-azbatch", "why", "a-3"]).contains(&format!("for job {job}"))
    });
    wait_until("the log, a file for want of syslog, names the node", || cluster.log().contains("a-3"));
    assert_eq!(cluster.run(&["find", STATE_DIR, "-ignore_readdir_race", "!", "-user", "slurm"]), "");

    // A child of the reconciler looks the same until it has started its program.
    let pid = wait_for("one reconciler runs", || <[u32; 1]>::try_from(cluster.reconciler_pids()).ok())[0];
    let identity = cluster.run(&["ps", "-o", "user=,sid=", "-p", &pid.to_string()]);
    assert_eq!(identity.split_whitespace().collect::<Vec<_>>(), ["slurm", &pid.to_string()]);

    // It has not inherited the blocked signals, and the next hook starts another.
    assert!(cluster.head().signal(pid, "TERM"));
    wait_until("the reconciler has ended", || cluster.reconciler_pids().is_empty());
    set_state(&cluster, "a-0", "POWER_UP");
    cluster.wait_for_pool_size("a", 2);
}

fn a_reconfiguration_neither_waits_for_a_boot_nor_disturbs_it(slurm: Slurm) {
    let cluster = hollow(slurm, CONFIG).start();
    let pool = cluster.pool("a");
    cluster.sim().world().fail_boots(pool, BootFault::StartTaskHangs, 1);
    set_state(&cluster, "a-0", "POWER_UP");
    cluster.wait_for_pool_size("a", 1);
    let booting = cluster.vms("a")[0].key;

    wait_until_no_hook_runs(&cluster);
    cluster.run(&["scontrol", "reconfigure"]);
    wait_until("slurmctld answers again", || cluster.head().succeeds(&["squeue"]));
    assert!(cluster.node("a-0").is("POWERING_UP"));

    // Only now does the boot get anywhere.
    cluster.sim().world().reboot(booting);
    assert_eq!(cluster.vm_of("a-0").key, booting);
    assert_eq!(cluster.sim().count(Operation::Resize), 1);
}

fn overlapping_and_unpaired_calls_leave_one_vm_for_each_node_that_is_up(slurm: Slurm) {
    let cluster = hollow(slurm, CONFIG).start();
    set_state(&cluster, "a-[0-3],theirs", "POWER_UP");
    let vms = || ["a-0", "a-1", "a-2", "a-3"].map(|node| cluster.vm_of(node).key);
    let before = vms();

    // Calls that come twice or late, all at once, about nodes that are up and nodes that are off.
    let calls = "for hook in resume suspend resume-fail resume suspend resume; do
                     env -i SLURM_CONF=/etc/slurm/slurm.conf /usr/libexec/slurm-azbatch/$hook 'a-[2-5]' <&- >&- 2>&- &
                     hooks+=($!)
                 done
                 for hook in ${hooks[@]}; do wait $hook; done";
    cluster.head().run_as("slurm", &["bash", "-ec", calls]);
    // Slurm suspends a node that it never resumed.
    set_state(&cluster, "a-7", "POWER_DOWN");
    set_state(&cluster, "a-6", "POWER_UP");
    cluster.vm_of("a-6");
    assert_eq!(vms(), before);

    set_state(&cluster, "a-1", "POWER_DOWN_FORCE");
    cluster.wait_for_pool_size("a", 4);
    let world = cluster.sim().world();
    let gone: Vec<_> = world.all_vms().iter().filter(|vm| vm.gone.is_some()).map(|vm| vm.key).collect();
    drop(world);
    assert_eq!(gone, [before[1]]);
    let theirs = cluster.node("theirs");
    assert!(theirs.is("POWERING_UP") && theirs.get("NodeAddr") == "theirs", "{theirs:?}");
}

fn a_broken_config_fails_the_hook_and_reaches_the_log_and_the_node(slurm: Slurm) {
    let cluster = hollow(slurm, CONFIG).start();
    cluster.run(&["chmod", "600", "/etc/slurm/azbatch.toml"]);
    let requests = cluster.sim().requests().len();
    cluster.sbatch(&["--nodelist=a-0"], "true");

    let names_the_cause = |text: &str| text.contains("azbatch.toml") && text.contains("Permission denied");
    wait_until("the node's reason has the cause", || names_the_cause(cluster.node("a-0").get("Reason")));
    assert!(names_the_cause(&cluster.log()));
    let mut again = cluster.head().command_as("slurm", "env");
    let output = again.args(["-i", "/usr/libexec/slurm-azbatch/resume", "a-0"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert_eq!(cluster.head().read(&format!("{STATE_DIR}/ledger.toml")), None);
    assert_eq!(cluster.sim().requests().len(), requests);
}

#[test]
fn a_hung_api_reaches_the_log_and_the_nodes_reason() {
    let cluster = hollow(Slurm::main(), &format!("{CONFIG}allocation_timeout = '5s'")).start();
    cluster.sim().world().inject(ApiFault::new(Failure::Hang).times(usize::MAX));
    set_state(&cluster, "a-0", "POWER_UP");
    let reason = wait_for("the pool's other nodes have a reason of ours", || {
        let reason = cluster.node("a-1").get("Reason").strip_prefix("azbatch: ")?.to_owned();
        reason.split(" [").next().map(str::to_owned)
    });
    assert!(reason.contains("answer"), "{reason}");
    wait_until_no_hook_runs(&cluster);
    wait_until("the log has it too", || cluster.log().contains("answer"));
}

#[test]
fn with_a_syslog_the_log_goes_there_and_not_to_a_file() {
    let cluster = hollow(Slurm::main(), CONFIG).start();
    let syslog = cluster.head().within(|| {
        let socket = UnixDatagram::bind("/dev/log").unwrap();
        std::fs::set_permissions("/dev/log", PermissionsExt::from_mode(0o666)).unwrap();
        socket
    });
    syslog.set_read_timeout(Some(testbed::PATIENCE)).unwrap();
    set_state(&cluster, "a-0", "POWER_UP");
    let mut message = [0; 4096];
    loop {
        let length = syslog.recv(&mut message).expect("syslog hears about the node");
        let text = String::from_utf8_lossy(&message[..length]);
        if text.contains("azbatch") && text.contains("a-0") {
            assert!(!cluster.log().contains(text.rsplit(": ").next().unwrap_or_default().trim()));
            break;
        }
    }
}

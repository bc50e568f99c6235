//! `resume`, `suspend` and `resume-fail`, run by hand and as Slurm runs them.

use std::process::Command;

use batch_sim::Operation;
use testbed::{Builder, Cluster, STATE_DIR, Slurm, binaries, wait_until};

const CONFIG: &str = "
    [pools.a]
    max_nodes = 3
    vm_size = 'Standard_F8s_v2'
    [partitions.p]
    pools = ['a']
    default = true
";

fn cluster(slurm: Slurm) -> Builder {
    Cluster::builder(slurm, binaries!()).config(CONFIG)
}

/// The exit status and the messages.
fn outcome(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "");
    (output.status.code().unwrap(), String::from_utf8_lossy(&output.stderr).into_owned())
}

fn path_of(hook: &str) -> String {
    format!("/usr/libexec/slurm-azbatch/{hook}")
}

fn by_hand(cluster: &Cluster, words: &[&str]) -> (i32, String) {
    outcome(cluster.command("timeout").args(["170", &path_of(words[0])]).args(&words[1..]))
}

fn as_slurm_does(cluster: &Cluster, hook: &str, arguments: &[&str]) -> (i32, String) {
    let mut env = cluster.head().command_as("slurm", "env");
    outcome(env.args(["-i", "SLURM_CONF=/etc/slurm/slurm.conf", &path_of(hook)]).args(arguments))
}

#[track_caller]
fn expect((status, messages): (i32, String), wanted: i32, words: &[&str]) -> String {
    assert!(
        status == wanted && words.iter().all(|word| messages.contains(word)),
        "exit {status}: {messages}"
    );
    messages
}

fn ledger(cluster: &Cluster) -> Option<String> {
    cluster.head().read(&format!("{STATE_DIR}/ledger.toml"))
}

fn nodes_are_powered_by_hand(slurm: Slurm) {
    let cluster = cluster(slurm).start();
    let progress = ["skipping elsewhere", "resize of a", "is bound to VM", ": up"];
    expect(by_hand(&cluster, &["resume", "a-[0-1],elsewhere", "--wait"]), 0, &progress);
    assert!(
        ["a-0", "a-1"]
            .iter()
            .all(|node| cluster.node(node).is("IDLE") && !cluster.node(node).state().contains("POWER"))
    );
    expect(by_hand(&cluster, &["resume", "--wait", "a-0"]), 0, &["a-0: up"]);

    let job = cluster.sbatch(&["--nodelist=a-0", "--no-requeue"], "sleep 600");
    cluster.wait_for_job(job, "RUNNING");
    expect(by_hand(&cluster, &["suspend", "a-[0-1]"]), 1, &["jobs on a-0;", "--force"]);
    let busy = cluster.vm_of("a-0").key;
    expect(by_hand(&cluster, &["suspend", "--wait", "a-1"]), 0, &["a-1: off"]);
    assert_eq!(cluster.vms("a").iter().map(|vm| vm.key).collect::<Vec<_>>(), [busy]);
    assert!(cluster.job(job).is("RUNNING"));

    expect(by_hand(&cluster, &["suspend", "--wait", "--force", "a-0"]), 0, &["a-0: off"]);
    assert!(cluster.vms("a").is_empty());
    wait_until("every node can be used again", || cluster.run(&["sinfo", "-h", "-o", "%D %T"]) == "3 idle~");
    assert_eq!(cluster.run(&["find", STATE_DIR, "!", "-user", "slurm"]), "", "root keeps no file there");
}

#[test]
fn nodes_are_powered_by_hand_on_the_installed_slurm() {
    nodes_are_powered_by_hand(Slurm::Installed);
}

#[test]
fn nodes_are_powered_by_hand_on_the_main_slurm() {
    nodes_are_powered_by_hand(Slurm::main());
}

#[test]
fn a_wrong_hostlist_or_config_gives_one_message_and_leaves_the_ledger_alone() {
    let cluster = cluster(Slurm::main()).hollow_vms().start();
    cluster.run(&["slurm-azbatch", "reconcile"]);
    wait_until("no reconciler runs", || cluster.reconciler_pids().is_empty());
    let before = ledger(&cluster).unwrap();
    let refused = |hostlist, cause| {
        for hook in ["resume", "suspend", "resume-fail"] {
            for outcome in [by_hand(&cluster, &[hook, hostlist]), as_slurm_does(&cluster, hook, &[hostlist])]
            {
                assert_eq!(expect(outcome, 2, &[cause]).lines().count(), 1);
            }
        }
        assert!(cluster.log().contains(cause));
    };
    refused("a-0,a-[2-1]", "runs backwards");
    refused("a-[0-", "brackets");
    refused("a-[0-99999999]", "at most");
    refused(",", "is empty");
    expect(by_hand(&cluster, &["resume", "a-3"]), 2, &["none of these nodes"]);
    expect(as_slurm_does(&cluster, "resume", &["a-3"]), 0, &["skipping a-3"]);
    cluster.write_config(&format!("cluster = 'other'\n{CONFIG}"));
    expect(by_hand(&cluster, &["resume", "a-0"]), 2, &["ClusterName is demo"]);
    assert!(cluster.node("a-0").is("POWERED_DOWN"));

    cluster.write_config(&CONFIG.replace("max_nodes", "max_node"));
    cluster.run(&["scontrol", "update", "NodeName=a-2", "State=DRAIN", "Reason=mine"]);
    expect(as_slurm_does(&cluster, "resume", &["a-3"]), 0, &["max_nodes"]);
    assert!(cluster.log().contains("going on with the config as it was"));
    // From here on it is as if no reconciler had ever run on a good config.
    cluster.sh("rm /var/lib/slurm-azbatch/last-good-config.toml");
    refused("a-2", "max_nodes");
    assert!(cluster.node("a-2").get("Reason").starts_with("mine"));
    let job = cluster.sbatch(&["--nodelist=a-1"], "true");
    wait_until("the node says why it stays down", || {
        cluster.node("a-1").get("Reason").starts_with("azbatch: /etc/slurm/azbatch.toml")
    });
    assert_eq!(ledger(&cluster).unwrap(), before);
    assert!(cluster.reconciler_pids().is_empty());

    cluster.write_config(CONFIG);
    cluster.start_follower();
    wait_until("the node is back in service", || !cluster.node("a-1").is("DRAIN"));
    assert!(!cluster.job(job).is("NODE_FAIL"));
    cluster.vm_of("a-1");
}

#[test]
fn a_ledger_of_a_later_release_is_left_untouched() {
    let cluster = cluster(Slurm::main()).hollow_vms().start();
    cluster.head().write(&format!("{STATE_DIR}/ledger.toml"), "format = 99\n");
    expect(as_slurm_does(&cluster, "resume", &["a-0"]), 1, &["format 99", "upgrade"]);
    wait_until("no reconciler runs", || cluster.reconciler_pids().is_empty());
    assert_eq!(ledger(&cluster).unwrap(), "format = 99\n");
}

#[test]
fn a_wrong_pool_id_fails_its_nodes_with_the_cause_and_the_others_are_served() {
    let config = format!(
        "{CONFIG}\n[partitions.q]\npools = ['b']\n[pools.b]\nmax_nodes = 1\nvm_size = 'Standard_F8s_v2'\n"
    );
    let cluster = cluster(Slurm::main()).config(&config).start();
    cluster.write_config(&format!("{config}pool_id = 'misspelt'"));
    expect(
        by_hand(&cluster, &["resume", "--wait", "a-0,b-0"]),
        1,
        &["error: b-0: ", "PoolNotFound", "a-0: up"],
    );
    wait_until("the node has the cause", || cluster.node("b-0").get("Reason").contains("PoolNotFound"));
    assert!(cluster.log().contains("PoolNotFound"));
}

#[test]
fn a_wrong_credential_fails_the_wait_with_the_cause_and_shows_no_secret() {
    const KEY: &str = "d3Jvbmcga2V5IHdyb25nIGtleQ==";
    let cluster = cluster(Slurm::main()).hollow_vms().start();
    cluster.head().write_with_mode("/etc/slurm/batch.key", KEY, 0o600);
    cluster.run(&["chown", "slurm", "/etc/slurm/batch.key"]);
    cluster.write_config(&format!("{CONFIG}\n[batch.main]\nauth = 'shared-key'\nkey_file = 'batch.key'"));
    let messages = expect(by_hand(&cluster, &["resume", "--wait", "a-0"]), 1, &["AuthenticationFailed"]);
    wait_until("the node has the cause", || {
        cluster.node("a-0").get("Reason").contains("AuthenticationFailed")
    });
    assert!(cluster.log().contains("AuthenticationFailed"));
    assert!(!messages.contains(KEY) && !cluster.head().succeeds(&["grep", "-r", KEY, STATE_DIR]));
}

#[test]
fn a_hook_that_cannot_write_still_starts_the_reconciler() {
    let cluster = cluster(Slurm::main()).hollow_vms().small_state_dir().start();
    cluster.fill_state_dir();
    let listings = cluster.sim().count(Operation::ListNodes);
    expect(as_slurm_does(&cluster, "suspend", &["a-0", "a_feature", "--other"]), 1, &["No space left"]);
    wait_until("a reconciler has looked at the pool", || {
        cluster.sim().count(Operation::ListNodes) > listings
    });
}

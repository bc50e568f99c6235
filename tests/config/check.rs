//! `check`, on a controller with real Slurm and a simulated Azure.

use batch_sim::{PoolSpec, Response};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testbed::{Cluster, Slurm, binaries, wait_until};

use crate::support::{Ran, assert_holds};

const CONFIG: &str = "[pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 4\n\
    [pools.b]\nvm_size = 'Standard_F32s_v2'\nmax_nodes = 2\n[partitions.p]\npools = ['a', 'b']\n";

fn in_subnet(id: &str, size: &str) -> PoolSpec {
    let subnet =
        "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/net/subnets/nodes";
    let mut pool = PoolSpec::new(id, size);
    pool.other.insert("networkConfiguration".into(), json!({ "subnetId": subnet }));
    pool
}

fn healthy(slurm: Slurm) -> Cluster {
    let pools = [in_subnet("a", "Standard_F8s_v2"), in_subnet("b", "Standard_F32s_v2")];
    let cluster =
        pools.into_iter().fold(Cluster::builder(slurm, binaries!()).config(CONFIG), |it, pool| it.pool(pool));
    let cluster = cluster.start();
    cluster.start_follower();
    wait_until("the reconciler has run a round", || {
        cluster.head().read("/var/lib/slurm-azbatch/heartbeat").is_some()
    });
    cluster
}

/// Each finding with this status as `check subject: message`. Every one must have a fix.
fn findings(cluster: &Cluster, status: &str) -> String {
    let ran = Ran::of(cluster.command("slurm-azbatch").args(["check", "--json"]));
    let all: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    assert_eq!(ran.status, if all.iter().any(|finding| finding["status"] == "problem") { 3 } else { 0 });
    let describe = |finding: &Value| {
        let [check, subject, message, fix] =
            ["check", "subject", "message", "fix"].map(|key| finding[key].as_str());
        assert!(fix.is_some_and(|fix| !fix.is_empty()), "{finding}");
        format!("{} {}: {}\n", check.unwrap(), subject.unwrap(), message.unwrap())
    };
    all.iter().filter(|finding| finding["status"] == status).map(describe).collect()
}

#[test]
fn a_healthy_cluster_passes_every_check_on_both_releases() {
    for slurm in [Slurm::Installed, Slurm::main()] {
        let cluster = healthy(slurm);
        assert_eq!(findings(&cluster, "problem"), "");
        assert_holds(&cluster.run(&["slurm-azbatch", "check"]), &["0 problem(s), 0 warning(s), 0 skipped"]);
    }
}

#[test]
fn a_slurm_that_copies_the_shells_memory_lock_limit_or_measures_no_job_gets_advice() {
    for slurm in [Slurm::Installed, Slurm::main()] {
        let cluster = healthy(slurm);
        cluster.stop_slurmctld();
        cluster.sh("sed -i '/^PropagateResourceLimitsExcept/d; /^JobAcctGatherType/d' /etc/slurm/slurm.conf");
        cluster.start_slurmctld();
        assert_holds(&findings(&cluster, "warning"), &["limit on locked memory", "no CPU time or memory"]);
    }
}

#[test]
fn limits_that_nothing_enforces_are_found_on_both_releases() {
    let config = format!(
        "{CONFIG}[slurm.settings]\nAccountingStorageType = 'accounting_storage/slurmdbd'\nAccountingStorageHost = 'head'\n"
    );
    for slurm in [Slurm::Installed, Slurm::main()] {
        let builder =
            Cluster::builder(slurm, binaries!()).config(&config).pool(in_subnet("a", "Standard_F8s_v2"));
        let cluster = builder.pool(in_subnet("b", "Standard_F32s_v2")).accounting().start();
        let doubts = || {
            let all = findings(&cluster, "warning") + &findings(&cluster, "skipped");
            all.lines().filter(|line| line.starts_with("limits ")).collect::<Vec<_>>().join("\n")
        };
        cluster.sh("sacctmgr -i add account free Fairshare=5; sacctmgr -i add qos short");
        assert_eq!(doubts(), "");

        cluster.sh("sacctmgr -i add account tides; sacctmgr -i add user alice account=tides MaxTRES=cpu=1
                    sacctmgr -i modify qos short set MaxJobsPU=0; sacctmgr -i modify account tides set QOS+=short");
        assert_holds(&doubts(), &["in the account tides\n", "in the QOS short\n", "anyone can use any"]);

        cluster.write_config(&format!("{config}AccountingStorageEnforce = 'safe,qos'"));
        cluster.run(&["slurm-azbatch", "apply", "--yes"]);
        assert_eq!(doubts(), "");
    }
}

#[test]
fn each_fault_of_a_pool_or_its_account_is_found() {
    let cluster = healthy(Slurm::main());
    let (a, b, account) = (cluster.pool("a"), cluster.pool("b"), cluster.account("main"));
    {
        let mut world = cluster.sim().world();
        world.edit_pool(a, |pool| {
            *pool = PoolSpec { auto_scale: true, ..PoolSpec::new("a", "Standard_F8s_v2") }
        });
        world.edit_pool(b, |pool| pool.metadata[0].value = "other@head".into());
        world.account_mut(account).quota.dedicated_cores = 40;
    }
    cluster.sim().mount(|request| {
        let image = json!({"publisher": "canonical", "offer": "ubuntu-24_04-lts", "sku": "server"});
        let listed = json!({"imageReference": image, "nodeAgentSKUId": "u", "batchSupportEndOfLife": "2025-04-23T00:00:00Z"});
        (request.path == "/supportedimages").then(|| Response::json(200, &json!({ "value": [listed] })))
    });
    let absent = "[pools.absent]\nmax_nodes = 1\nbudget = { per_hour = 1 }\n";
    cluster.write_config(&(CONFIG.replace("F8s_v2", "F16s_v2") + absent));
    let wanted = [
        "pool absent: the account has no pool absent",
        "price absent: it is under a budget and has no known price",
        "size a: Batch has Standard_F8s_v2, not Standard_F16s_v2",
        "autoscale a: ",
        "subnet a: ",
        "start-task a: there is none",
        "ownership b: it belongs to the cluster other@head",
        "image b: Batch's support for canonical:ubuntu-24_04-lts:server ended on 2025-04-23",
        "quota main: b needs 64 cores, and the dedicated quota is 40",
    ];
    assert_holds(&findings(&cluster, "problem"), &wanted);

    cluster.sim().services().has_managed_identity = false;
    assert_holds(&findings(&cluster, "problem"), &["credentials main: "]);
}

#[test]
fn what_cannot_be_read_is_never_ok() {
    let cluster = healthy(Slurm::main());
    let (a, account) = (cluster.pool("a"), cluster.account("main"));
    // This is how Azure treats a controller that `cluster create` made.
    cluster.sim().services().may_list_sizes = false;
    cluster.sh("rm -f /var/lib/slurm-azbatch/sizes-*");
    let set_family = |family: &str, cores| {
        cluster.sim().world().account_mut(account).quota.family_cores = [(family.into(), cores)].into();
    };
    set_family("standardFSv2Family", 0);
    assert_holds(
        &findings(&cluster, "problem"),
        &["a needs 32 cores, and the standardfsv2family quota is 0"],
    );

    set_family("standardOtherFamily", 100);
    let identity = json!({"type": "UserAssigned", "userAssignedIdentities": [{"resourceId": "/one"}]});
    cluster.sim().world().edit_pool(a, |pool| _ = pool.other.insert("identity".into(), identity));
    cluster.sim().mount(|request| {
        let image = json!({"publisher": "canonical", "offer": "ubuntu-24_04-lts", "sku": "server"});
        let listed = json!({"imageReference": image, "nodeAgentSKUId": "u", "batchSupportEndOfLife": "soon"});
        (request.path == "/supportedimages").then(|| Response::json(200, &json!({ "value": [listed] })))
    });
    let agent = "[agent]\nmunge_key_secret = 'https://vault.invalid/secrets/munge'\nidentity = 'one'";
    cluster.write_config(&format!("{CONFIG}[pools.absent]\nmax_nodes = 1\n{agent}"));
    let wanted = [
        "quota main: it is not known which family's quota a draws on",
        "quota main: it is not known how many cores absent needs",
        "image a: the day on which",
        "start-task a: Batch does not show whether",
        "slurm demo: the config gives no files",
    ];
    assert_holds(&findings(&cluster, "skipped"), &wanted);
}

#[test]
fn a_gpu_pool_on_the_plain_image_and_automatic_upgrades_are_warnings_only() {
    let mut pool = in_subnet("g", "Standard_NC8as_T4_v3");
    let policy = json!({"mode": "automatic", "automaticOSUpgradePolicy": {"enableAutomaticOSUpgrade": true}});
    pool.other.insert("upgradePolicy".into(), policy);
    let config = "[pools.g]\nvm_size = 'Standard_NC8as_T4_v3'\nmax_nodes = 1";
    let cluster = Cluster::builder(Slurm::main(), binaries!()).config(config).pool(pool).start();
    cluster.start_follower();
    wait_until("check finds no problem", || findings(&cluster, "problem").is_empty());
    let wanted = [
        "image g: canonical:ubuntu-24_04-lts:server has no driver for the GPUs",
        "automatic OS upgrade is on",
    ];
    assert_holds(&findings(&cluster, "warning"), &wanted);
}

#[test]
fn a_tightly_coupled_pool_is_held_to_batchs_cap_for_its_kind_of_account() {
    let cluster = healthy(Slurm::main());
    let a = cluster.pool("a");
    cluster.sim().world().edit_pool(a, |pool| pool.inter_node_communication = true);
    assert_holds(&findings(&cluster, "warning"), &["size a: the pool has inter-node communication on"]);
    let problems_at = |nodes: u32| {
        cluster.write_config(&CONFIG.replace("max_nodes = 4", &format!("max_nodes = {nodes}")));
        findings(&cluster, "problem")
    };
    assert_holds(
        &problems_at(101),
        &["pools.a.max_nodes: Batch caps a pool with inter-node communication at 100"],
    );
    assert!(!problems_at(100).contains("Batch caps"));

    cluster.sim().mount(|request| {
        let account = json!({"location": "eastus", "properties": {"poolAllocationMode": "UserSubscription"}});
        request.path.contains("/batchAccounts/").then(|| Response::json(200, &account))
    });
    assert_holds(&problems_at(81), &["quota main: in such an account Batch caps a at 80 VMs"]);
    assert!(!problems_at(80).contains("Batch caps"));
    assert_holds(
        &findings(&cluster, "skipped"),
        &["quota main: the subscription's own compute quota applies"],
    );
}

#[test]
fn an_image_is_warned_of_before_its_support_ends_and_a_gallery_image_goes_by_its_node_agent() {
    let cluster = healthy(Slurm::main());
    let b = cluster.pool("b");
    let set_image_of_b = |image: Value, agent: &str| {
        let machine = json!({"imageReference": image, "nodeAgentSKUId": agent});
        cluster
            .sim()
            .world()
            .edit_pool(b, |pool| _ = pool.other.insert("virtualMachineConfiguration".into(), machine));
    };
    let in_days = |days: i64| Timestamp::now() + SignedDuration::from_hours(24 * days);
    let soon = in_days(30);
    let listed = |offer, agent, end: Timestamp| {
        let image = json!({"publisher": "Canonical", "offer": offer, "sku": "server"});
        json!({"imageReference": image, "nodeAgentSKUId": agent, "batchSupportEndOfLife": end.to_string()})
    };
    let images = json!({ "value": [
        listed("ubuntu-24_04-lts", "batch.node.u", soon),
        listed("later", "batch.node.u", in_days(400)),
        listed("older", "batch.node.old", in_days(-1)),
    ]});
    cluster
        .sim()
        .mount(move |request| (request.path == "/supportedimages").then(|| Response::json(200, &images)));

    let gallery = json!({"virtualMachineImageId": "/subscriptions/s/images/ours"});
    set_image_of_b(gallery.clone(), "batch.node.u");
    let warning = format!(
        "image a: Batch's support for canonical:ubuntu-24_04-lts:server ends on {}\n",
        soon.strftime("%F")
    );
    assert_eq!((findings(&cluster, "warning"), findings(&cluster, "problem")), (warning, String::new()));

    set_image_of_b(gallery, "batch.node.old");
    assert_holds(
        &findings(&cluster, "problem"),
        &["image b: Batch's support for an image for batch.node.old ended"],
    );
    set_image_of_b(json!({"publisher": "p", "offer": "o", "sku": "s"}), "batch.node.u");
    assert_eq!(findings(&cluster, "problem"), "image b: Batch does not list p:o:s as supported\n");
}

#[test]
fn a_pool_must_have_the_identities_that_the_agent_uses() {
    let cluster = healthy(Slurm::main());
    let a = cluster.pool("a");
    let problems_of_a = |identities: &[&str], agent_keys: &str| {
        let describe = |name| json!({"resourceId": format!("/identities/{name}"), "clientId": name});
        let identity = match identities {
            [] => json!({"type": "None"}),
            _ => {
                json!({"type": "UserAssigned", "userAssignedIdentities": Vec::from_iter(identities.iter().map(describe))})
            }
        };
        cluster.sim().world().edit_pool(a, |pool| _ = pool.other.insert("identity".into(), identity));
        let secret = "munge_key_secret = 'https://vault.invalid/secrets/munge'";
        cluster.write_config(&format!("{CONFIG}[agent]\n{secret}\n{agent_keys}"));
        let problems = findings(&cluster, "problem");
        problems
            .lines()
            .filter(|line| line.starts_with("start-task a") && line.contains("identit"))
            .collect::<String>()
    };
    assert_holds(&problems_of_a(&[], ""), &["the pool has no identity to read it with"]);
    assert_eq!(problems_of_a(&["one"], ""), "");
    assert_holds(&problems_of_a(&["one", "two"], ""), &["the pool has several identities"]);
    assert_eq!(problems_of_a(&["one", "two"], "identity = 'two'"), "");
    assert_holds(
        &problems_of_a(&["one"], "identity = 'two'"),
        &["lacks the identity that [agent] `identity` names"],
    );
    let download = |name| {
        format!(
            "url = 'https://blob.invalid/a'\nsha256 = '{}'\nurl_identity = '/identities/{name}'",
            "a".repeat(64)
        )
    };
    assert_eq!(problems_of_a(&["one"], &download("ONE")), "");
    assert_holds(&problems_of_a(&["one"], &download("two")), &["`url_identity` names"]);
}

#[test]
fn each_fault_of_the_controller_is_found() {
    let cluster = healthy(Slurm::main());
    cluster.run(&["systemctl", "stop", "reconciler"]);
    cluster.sh("sed -i s/^ResumeRate=0/ResumeRate=9/ /etc/slurm/slurm.conf; echo a2V5 >/etc/slurm/key; chmod 644 /etc/slurm/key");
    cluster.sh(
        "sed -i 's,^SuspendProgram=.*,SuspendProgram=/bin/true,; /^SuspendTime=/d' /etc/slurm/slurm.conf",
    );
    cluster.stop_slurmctld();
    cluster.start_slurmctld();
    let changed = CONFIG
        .replace("max_nodes = 4", "max_nodes = 6\nmemory = '16G'")
        .replace("max_nodes = 2", "max_nodes = 1\ngpus = 1");
    cluster.write_config(
        &(changed + "[batch.main]\nauth = 'shared-key'\nkey_file = 'key'\n[agent]\nport = 7000"),
    );
    cluster.sh("chmod 600 /etc/slurm/azbatch.toml; chown root /var/lib/slurm-azbatch");
    let wanted = [
        "files /etc/slurm/azbatch.toml: slurm cannot read it",
        "files /var/lib/slurm-azbatch: slurm cannot write to it",
        "files /etc/slurm/key: it holds a secret, and is open to every user",
        "slurm demo: ResumeRate is 9, not 0",
        "slurm demo: SuspendProgram is /bin/true, not /usr/libexec/slurm-azbatch/suspend",
        "slurm demo: SuspendTime is INFINITE, not 900",
        "slurm demo: /etc/slurm/gres.conf is not what the config calls for",
        "slurm demo: a-[4-5]: not in Slurm",
        "slurm demo: a-[0-3]: CPUs, MiB and GPUs are (8, 15360, 0), not (8, 16384, 0)",
        "slurm demo: b-1: in Slurm but not in the config",
        "reconciler /var/lib/slurm-azbatch: nothing supervises it",
    ];
    assert_holds(&findings(&cluster, "problem"), &wanted);
    assert_holds(&findings(&cluster, "warning"), &["pools.a.memory"]);

    cluster.write_config(&format!("{CONFIG}[agent]\nport = 7000"));
    assert_holds(&findings(&cluster, "problem"), &["start-task a: it is not what [agent]"]);
}

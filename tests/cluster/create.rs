use std::process::Stdio;

use batch_sim::{Account, PoolSpec};
use serde_json::{Value, json};

use crate::site::{GROUP, KEY, SUBSCRIPTION, Site};

#[test]
fn create_makes_servers_and_empty_pools_that_can_fetch_the_munge_key() {
    let site = Site::new();
    site.sim.services().page_size = 2;
    site.configure("controllers.count = 2\ntags.note = \"[concat('a')]\"\n[agent]\nslurmd_args = [\"it's\"]");
    let ran = site.create();
    assert!(ran.stderr.contains("lab-ctl1 (virtualMachines): succeeded"), "{}", ran.stderr);
    assert!(ran.stdout.contains("10.0.2.5") && !ran.stdout.contains("missing"), "{}", ran.stdout);

    let server = site.resource("virtualMachines/lab-fs");
    assert_eq!(server["tags"]["note"], "[concat('a')]");
    assert_eq!(server["properties"]["storageProfile"]["dataDisks"].as_array().unwrap().len(), 2);
    assert_eq!(
        server["properties"]["osProfile"]["linuxConfiguration"]["ssh"]["publicKeys"][0]["keyData"],
        KEY
    );

    let (pool, client_id) = (site.pool("small").unwrap(), site.sim.services().client_id.clone());
    let world = site.sim.world();
    let (pool, url) = (world.pool(pool), world.account(site.account).url.clone().unwrap());
    assert_eq!((pool.vm_count(), pool.metadata("slurm-azbatch-cluster")), (0, Some("lab@10.0.2.4,10.0.2.5")));
    let task = pool.spec.start_task.as_ref().unwrap();
    for part in [&format!("{url}/secrets/munge-key"), &client_id, "10.0.1.4:", "lab-ctl1(10.0.2.5)", "it's"] {
        assert!(task.is_elevated() && task.command_line.contains(part), "{part}: {}", task.command_line);
    }
}

#[test]
fn only_the_controllers_get_a_batch_role_or_may_write_a_secret() {
    let site = Site::new();
    site.create();
    let roles = |identity: &str| {
        let principal =
            site.resource(&format!("userAssignedIdentities/{identity}"))["properties"]["principalId"].take();
        let services = site.sim.services();
        let grants = services.resources.all().filter(|it| it["properties"]["principalId"] == principal);
        let describe = |grant: &Value| {
            let role = grant["properties"]["roleDefinitionId"].as_str()?.rsplit('/').next()?;
            Some(format!("{} on {}", &role[..8], grant["scope"].as_str()?.split('/').nth(1)?))
        };
        grants.filter_map(describe).collect::<Vec<_>>()
    };
    assert_eq!(roles("lab-ctl"), ["6aaa78f1 on batchAccounts", "b86a8fe4 on vaults"]);
    assert_eq!(roles("lab-login"), ["4633458b on vaults"]);
    assert_eq!(roles("lab-nodes"), ["4633458b on vaults"]);
    assert!(site.resource("virtualMachines/lab-fs").get("identity").is_none());
}

#[test]
fn a_second_create_adds_what_is_new_and_leaves_pools_vms_and_disks_alone() {
    let site = Site::new();
    site.create();
    site.resize("small", 3);
    site.changes();
    site.configure_ssh(
        "logins.count = 2
        ssh.allow_from = ['192.0.2.1']
        controllers.vm_size = 'Standard_D8s_v5'
        [pools.third]
        max_nodes = 1
        vm_size = 'Standard_F8s_v2'",
    );
    let ran = site.create();
    assert!(ran.stderr.contains("VM lab-ctl0 keeps its size"), "{}", ran.stderr);

    let holders =
        ["pools/", "virtualMachines/", "disks/", "vaults/", "batchAccounts/", "virtualNetworks/", "subnets/"];
    let mut changes = site.changes();
    changes.retain(|change| holders.iter().any(|kind| change.contains(kind)));
    assert_eq!(changes, ["PUT pools/third", "PUT virtualMachines/lab-login1"]);
    let small = site.pool("small").unwrap();
    assert_eq!(site.sim.world().pool(small).target.dedicated, 3);
    assert!(site.resource("networkSecurityGroups/lab-ctl").to_string().contains("192.0.2.1/32"));
}

#[test]
fn submitting_the_whole_template_again_would_empty_a_live_pool() {
    let site = Site::new();
    site.create();
    site.resize("small", 3);
    site.sim.mount(|request| {
        request.path.ends_with("/acct/pools").then(|| batch_sim::Response::json(200, &json!({"value": []})))
    });
    site.create();
    let small = site.pool("small").unwrap();
    assert_eq!(site.sim.world().pool(small).target.dedicated, 0);
}

#[test]
fn a_listing_that_fails_deploys_nothing() {
    for status in [403, 404] {
        let site = Site::new();
        site.create();
        site.sim.mount(move |request| {
            request.path.ends_with("/acct/pools").then(|| batch_sim::Response::empty(status))
        });
        site.refuse("cluster create --no-set-up", 1, "cannot list");
    }
}

#[test]
fn a_pool_that_could_run_no_job_or_has_left_the_config_is_reported_and_left_alone() {
    let site = Site::new();
    site.configure("[pools.old]\nmax_nodes = 1\nvm_size = 'Standard_F8s_v2'");
    assert!(!site.create().stderr.contains("note:"));
    site.sim.world().add_pool(site.account, PoolSpec::new("theirs", "Standard_F8s_v2"));
    site.configure("[pools.theirs]\nmax_nodes = 1\nvm_size = 'Standard_F8s_v2'");
    site.changes();
    let progress = site.create().stderr;
    for note in ["acct/old is no longer in the config", "acct/theirs lacks the identity lab-nodes"] {
        assert!(progress.contains(note), "{note}: {progress}");
    }
    assert_eq!(progress.matches("note:").count(), 2, "{progress}");
    assert!(!site.changes().iter().any(|change| change.contains("pools/")));
}

#[test]
fn an_interrupted_create_is_waited_for_and_resumed() {
    let site = Site::new();
    site.sim.services().resources.held.insert("virtualMachines/lab-ctl0".into());
    let mut first = site.command("cluster create --no-set-up").stderr(Stdio::null()).spawn().unwrap();
    testbed::wait_until("the pools", || site.pool("small").is_some());
    first.kill().unwrap();
    first.wait().unwrap();
    site.resize("small", 1);

    let polls = || site.sim.requests().iter().filter(|it| it.request.path.ends_with("/operations")).count();
    let before = polls();
    let second = site
        .command("cluster create --no-set-up")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // One more may have been on its way from the first.
    testbed::wait_until("the second run to wait", || polls() > before + 1);
    site.sim.services().resources.held.clear();
    let output = second.wait_with_output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && stderr.contains("an earlier run started"), "{stderr}");

    let changes = site.changes();
    for once in ["PUT virtualMachines/lab-ctl0", "PUT virtualMachines/lab-fs", "PUT pools/small"] {
        assert_eq!(changes.iter().filter(|change| *change == once).count(), 1, "{once}");
    }
}

#[test]
fn a_failure_names_the_resource_and_azures_reason_and_a_new_size_mends_it() {
    let site = Site::new();
    let sold_out = ("AllocationFailed".into(), "We do not have sufficient capacity.".into());
    site.sim.services().resources.failing.insert("virtualMachines/lab-login0".into(), sold_out);
    let ran = site.run("cluster create --no-set-up");
    let cause = "lab-login0 (virtualMachines): AllocationFailed: We do not have sufficient capacity.";
    assert!(ran.status == 1 && ran.stderr.contains(cause), "{}", ran.stderr);
    assert!(site.succeed("cluster status").stdout.contains("failed"));

    site.sim.services().resources.failing.clear();
    site.configure("logins.vm_size = 'Standard_D4as_v5'");
    site.create();
    let properties = &site.resource("virtualMachines/lab-login0")["properties"];
    assert_eq!(properties["hardwareProfile"]["vmSize"], "Standard_D4as_v5");
    assert_eq!(properties["provisioningState"], "Succeeded");
}

#[test]
fn mistakes_are_refused_before_anything_is_sent() {
    let site = Site::new();
    site.refuse("cluster create", 2, "package");
    site.write("a.deb", "!<arch>\n");
    site.configure("packages = ['a.deb', 'a.deb']");
    site.refuse("cluster create", 2, "more than one .deb");
    site.write("slurm-azbatch_0.1.0_amd64.deb", "!<arch>\n");
    site.configure("packages = ['slurm-azbatch_0.1.0_amd64.deb']");
    site.refuse("cluster create", 2, "is not slurm-azbatch");
    site.configure("packages = ['a.deb']\nimage = 'almalinux:almalinux-x86_64:9-gen2'");
    site.refuse("cluster create", 2, "takes a .rpm");
    site.configure("packages = ['a.deb']");
    site.write("key.pub", "ecdsa-sha2-nistp256 AAAAE2VjZHNhLXNoYTItbmlzdHAyNTYA");
    site.refuse("cluster create", 2, "only RSA and Ed25519");
    site.write("key.pub", "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2");
    assert!(!site.refuse("cluster create", 2, "this is a private key").stderr.contains("hunter2"));
    site.configure("network.logins.range = '10.0.2.0/25'");
    site.refuse("cluster create", 2, "overlaps the controllers subnet");
    assert!(site.sim.requests().is_empty());
}

#[test]
fn the_stripe_cannot_change_and_a_strangers_vm_is_not_taken_over() {
    let site = Site::new();
    site.create();
    for disks in [1, 3] {
        site.configure(&format!("file_server.disks = {disks}"));
        site.refuse("cluster create --no-set-up", 2, "striped over lab-data0, lab-data1");
    }
    site.configure("logins.count = 2");
    site.insert(&format!("{GROUP}/providers/Microsoft.Compute/virtualMachines/lab-login1"), json!({}));
    site.refuse("cluster create --no-set-up", 2, "VM lab-login1 exists but was not made for this cluster");
}

#[test]
fn a_network_and_an_account_in_other_groups_are_reused_and_outlive_the_cluster() {
    let site = Site::with_account(Account { resource_group: "batch".into(), ..Account::new("acct") });
    let network =
        format!("{SUBSCRIPTION}/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/campus");
    for group in ["net", "batch"] {
        site.insert(&format!("{SUBSCRIPTION}/resourceGroups/{group}"), json!({}));
    }
    let account = site.sim.world().account(site.account).resource_id();
    site.insert(&account, json!({"location": "eastus"}));
    site.insert(&network, json!({"properties": {"addressSpace": {"addressPrefixes": ["10.0.0.0/16"]}}}));
    site.insert(
        &format!("{network}/subnets/office"),
        json!({"properties": {"addressPrefix": "10.0.3.0/24"}}),
    );
    let before = site.existing();

    let campus = "network.name = 'campus'\nnetwork.resource_group = 'net'";
    site.configure(campus);
    site.refuse("cluster create --no-set-up", 2, "10.0.3.0/24 overlaps the existing subnet campus/office");
    site.configure(&format!("{campus}\nnetwork.logins = {{ name = 'office', range = '10.0.3.0/24' }}"));
    site.create();
    assert!(site.pool("big").is_some() && site.existing().contains(&"subnets/lab-nodes".into()));

    site.succeed("cluster destroy --yes --delete-data-disks");
    assert_eq!((site.existing(), site.pool("big")), (before.clone(), None));
    assert!(site.changes().iter().all(|change| !before.iter().any(|own| change.ends_with(own))));
}

#[test]
fn a_pools_size_and_a_subnet_in_use_cannot_change() {
    let site = Site::new();
    site.configure("[pools.third]\nmax_nodes = 1\nvm_size = 'Standard_F8s_v2'");
    site.create();
    site.configure("[pools.third]\nmax_nodes = 1\nvm_size = 'Standard_F32s_v2'");
    site.refuse("cluster create --no-set-up", 2, "restore it, or run `pool delete third` first");
    site.succeed("pool delete third --yes");
    testbed::wait_until("the pool to go", || site.pool("third").is_none());
    site.create();

    site.configure("network.nodes = { name = 'wide', range = '10.0.64.0/18' }");
    site.refuse("cluster create --no-set-up", 2, "subnets/lab-nodes and cannot move");
    site.configure("network.logins = { name = 'front', range = '10.0.9.0/24' }");
    site.refuse("cluster create --no-set-up", 2, "subnets/lab-login and cannot move");
}

#[test]
fn more_users_than_a_template_can_hold_are_refused() {
    let site = Site::new();
    let configure = |count: u32| {
        let users = (0..count).map(|n| format!("{{ name = 'researcher{n:03}', uid = {} }}", 20_000 + n));
        site.configure(&format!("users = [{}]", users.collect::<Vec<_>>().join(", ")));
    };
    configure(450);
    site.refuse("cluster create --no-set-up", 2, "Resource Manager allows 24576");
    configure(300);
    site.create();
}

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use batch_sim::{Response, Timing};
use serde_json::{Value, json};

use crate::site::Site;

fn states(site: &Site) -> Vec<String> {
    let status: Value = serde_json::from_str(&site.succeed("cluster status --json").stdout).unwrap();
    let rows = ["servers", "pools"].into_iter().flat_map(|list| status[list].as_array().unwrap());
    rows.map(|row| row["state"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_file_server_and_the_slurm_servers_are_made_and_destroyed_by_themselves() {
    let site = Site::new();
    site.configure("file_server.public_ip = true");
    assert_eq!(states(&site), ["missing"; 5]);
    site.refuse("cluster create --no-set-up --only controllers", 2, "add file-server to --only");
    site.succeed("cluster create --no-set-up --only file-server");
    assert_eq!(states(&site), ["running", "missing", "missing", "missing", "missing"]);
    site.refuse("cluster create --no-set-up --only logins", 2, "add controllers to --only");
    site.succeed("cluster create --no-set-up --only controllers,logins");
    assert_eq!(states(&site), ["running", "running", "running", "steady", "steady"]);

    site.resize("big", 1);
    site.refuse("cluster destroy --yes --only controllers,logins", 1, "acct/big has 1 VMs");
    site.resize("big", 0);
    assert!(
        site.succeed("cluster destroy --yes --only controllers,logins")
            .stdout
            .contains("accounting database")
    );
    assert_eq!(states(&site), ["running", "missing", "missing", "steady", "steady"]);
    site.succeed("cluster destroy --yes --only file-server");
    assert_eq!(states(&site)[0], "missing");
    assert!(site.existing().contains(&"disks/lab-data0".into()));
}

#[test]
fn the_other_servers_os_disks_are_not_taken_for_the_shares() {
    let site = Site::new();
    site.create();
    assert_eq!(site.resource("disks/lab-ctl0_OsDisk_1")["tags"]["slurm-azbatch-made-for"], "lab");
    let listing = site.succeed("cluster destroy --yes --only file-server").stdout;
    assert!(!listing.contains("OsDisk"), "{listing}");
    site.create();
}

#[test]
fn a_vm_that_is_bought_before_or_while_the_controllers_go_is_reported() {
    for (honest_listings, cause, controller_stays) in
        [(1, "acct/big has 1 VMs", true), (2, "acct/big got 1 VMs", false)]
    {
        let site = Site::new();
        site.create();
        let listings = AtomicU32::new(0);
        site.sim.mount(move |request| {
            let pools = json!({"value": [{"name": "big", "properties": {"currentDedicatedNodes": 1}}]});
            (request.path.ends_with("/acct/pools")
                && listings.fetch_add(1, Ordering::SeqCst) >= honest_listings)
                .then(|| Response::json(200, &pools))
        });
        let ran = site.run("cluster destroy --yes --only controllers");
        assert!(ran.status == 1 && ran.stderr.contains(cause), "{}", ran.stderr);
        assert_eq!(site.existing().contains(&"virtualMachines/lab-ctl0".into()), controller_stays);
    }
}

#[test]
fn the_file_server_stops_last_and_starts_first_and_no_pool_is_left_with_vms() {
    let site = Site::new();
    site.create();
    site.resize("big", 1);
    site.refuse("cluster stop", 1, "acct/big has 1 VMs");
    site.succeed("cluster stop --only logins");
    assert_eq!(states(&site)[..3], ["running", "running", "deallocated"]);

    site.changes();
    site.succeed("cluster stop --force");
    assert_eq!(
        site.changes(),
        ["login0", "ctl0", "fs"].map(|vm| format!("deallocate virtualMachines/lab-{vm}"))
    );
    site.succeed("cluster start");
    assert_eq!(site.changes(), ["fs", "ctl0", "login0"].map(|vm| format!("start virtualMachines/lab-{vm}")));
    assert_eq!(states(&site)[..3], ["running"; 3]);
}

#[test]
fn a_vm_that_is_bought_while_the_servers_stop_is_reported() {
    let site = Site::new();
    site.create();
    let stopping = AtomicBool::new(false);
    site.sim.mount(move |request| {
        let has_begun = stopping.fetch_or(request.path.ends_with("/deallocate"), Ordering::SeqCst);
        let pools = json!({"value": [{"name": "big", "properties": {"currentDedicatedNodes": 1}}]});
        (has_begun && request.path.ends_with("/acct/pools")).then(|| Response::json(200, &pools))
    });
    let ran = site.run("cluster stop");
    assert!(ran.status == 1 && ran.stderr.contains("acct/big got 1 VMs while"), "{}", ran.stderr);
}

#[test]
fn one_pool_is_made_and_deleted_alone_but_not_from_under_its_jobs() {
    let site = Site::new();
    site.succeed("pool create big");
    assert_eq!(states(&site), ["missing", "missing", "missing", "steady", "missing"]);

    site.resize("big", 2);
    site.refuse("pool delete big --yes", 1, "has 2 VMs, which may be running jobs");
    site.refuse("pool delete big --force", 2, "Delete Batch pool big (2 VMs)?");
    site.succeed("pool delete big --force --yes");
    testbed::wait_until("the pool to go", || site.pool("big").is_none());
    site.refuse("pool delete big", 0, "gone already");
}

#[test]
fn a_pool_that_is_still_being_deleted_does_not_count_as_made() {
    let site = Site::new();
    site.succeed("pool create big");
    site.resize("big", 1);
    let (pool, slow) = (site.pool("big").unwrap(), Duration::from_secs(3600));
    site.sim.world().set_timing(pool, Timing { removal: slow, ..Timing::instant() });
    site.succeed("pool delete big --force --yes");
    site.refuse("pool create big", 1, "acct/big is still being deleted");
    assert_eq!(states(&site)[3], "deleting");
}

#[test]
fn without_deploy_a_pool_is_made_in_a_given_subnet_and_only_its_owner_deletes_it() {
    let site = Site::new();
    site.configure_without_deploy("[slurm]\ncontrollers = ['head']");
    site.refuse("pool create", 2, "--subnet");
    site.refuse("pool create --subnet /the/subnet --image me:mine:1", 2, "`node_agent`");
    site.succeed("pool create --subnet /the/subnet");
    let small = site.pool("small").unwrap();
    let spec = site.sim.world().pool(small).spec.clone();
    assert_eq!(spec.other["networkConfiguration"]["subnetId"], "/the/subnet");
    assert_eq!(spec.other["virtualMachineConfiguration"]["nodeAgentSKUId"], "batch.node.ubuntu 24.04");
    site.refuse("pool create --subnet /the/subnet", 0, "small: exists already");
    assert!(site.succeed("pool attach small").stdout.contains("attached already"));

    let from_vault = "[agent]\nmunge_key_secret = 'https://vault.invalid/secrets/key'";
    site.configure_without_deploy(&format!("[slurm]\ncontrollers = ['head']\n{from_vault}"));
    site.refuse("pool create --subnet /the/subnet", 0, "needs a pool with an identity");

    site.configure_without_deploy("[slurm]\ncontrollers = ['other']");
    site.refuse("pool delete small --force --yes", 1, "belongs to lab@head");
}

//! Images follow sizes. The rules themselves are tested in `crates/core/src/images`.

use batch_sim::{Response, VmSize};
use serde_json::{Value, json};

use crate::site::{GROUP, Site};

const NO_DEPLOY: &str = "[slurm]\ncontrollers = ['head']";

fn table(name: &str, size: &str) -> String {
    format!("\n[pools.{name}]\nmax_nodes = 1\nvm_size = 'Standard_{size}'\n")
}

fn stored(site: &Site, pool: &str, property: &str) -> Value {
    let pool = site.pool(pool).unwrap();
    site.sim.world().pool(pool).spec.other[property].clone()
}

fn image_of(site: &Site, pool: &str) -> Value {
    stored(site, pool, "virtualMachineConfiguration")["imageReference"]["sku"].take()
}

#[test]
fn pools_get_the_image_of_their_size_and_no_automatic_upgrades_however_they_are_made() {
    let pools = [
        ("t4", "NC8as_T4_v3", "2404"),
        ("amd", "ND96isr_MI300X_v5", "2404-rocm"),
        ("old", "D4_v3", "server-gen1"),
    ];
    let tables = pools.map(|(name, size, _)| table(name, size)).concat();
    let (deployed, alone) = (Site::new(), Site::new());
    deployed.configure(&format!("logins.vm_size = 'Standard_D2_v2'{tables}"));
    alone.configure_without_deploy(&format!("{NO_DEPLOY}{tables}"));
    for (site, command) in
        [(&deployed, "cluster create --no-set-up"), (&alone, "pool create --subnet /the/subnet")]
    {
        let warnings = site.succeed(command).stderr;
        assert!(warnings.contains("pools.old.vm_size: Standard_D4_v3 is closed to new"), "{warnings}");
        for (name, _, image) in pools {
            assert_eq!(image_of(site, name), image);
            let policy = stored(site, name, "upgradePolicy");
            assert_eq!(policy["automaticOSUpgradePolicy"]["enableAutomaticOSUpgrade"], false);
        }
    }
    let login = deployed.resource("virtualMachines/lab-login0");
    assert_eq!(login["properties"]["storageProfile"]["imageReference"]["sku"], "server-gen1");
}

#[test]
fn a_file_server_gets_no_more_disks_than_its_size_takes() {
    let site = Site::new();
    site.configure("file_server.disks = 40");
    site.refuse("cluster create --no-set-up", 2, "at most 8 data disks");
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_made() {
    let site = Site::new();
    let named = format!("pools.third.image = 'canonical:ubuntu-24_04-lts:server'{}", table("third", "D4_v3"));
    for (config, cause) in [
        (table("third", "NC6s_v3"), "Azure has retired Standard_NC6s_v3"),
        (table("third", "D4ps_v6"), "cannot run the agent of the servers"),
        (table("third", "NV36ads_A10_v5"), "has no driver for the GPUs"),
        (table("third", "D8s_v55"), "is not a known size"),
        (named, "needs a generation 1 image"),
    ] {
        site.configure(&config);
        for command in ["cluster plan", "cluster create --no-set-up", "pool create"] {
            site.refuse(command, 2, cause);
        }
    }
    site.configure("controllers.vm_size = 'Standard_D4ps_v6'");
    for command in ["cluster plan", "cluster create --no-set-up"] {
        site.refuse(command, 2, "deploy.controllers.vm_size: Standard_D4ps_v6 is an Arm size");
    }
    site.configure_without_deploy(&format!("{NO_DEPLOY}{}", table("third", "NC6s_v3")));
    site.refuse("pool create --subnet /the/subnet", 2, "Azure has retired");
    site.refuse(
        "pool create big --subnet /the/subnet --image canonical:ubuntu-24_04-lts:server-arm64",
        2,
        "x64",
    );
}

#[test]
fn without_deploy_a_size_that_only_azure_lists_is_taken() {
    let site = Site::new();
    site.configure_without_deploy(&format!("{NO_DEPLOY}{}", table("new", "D8s_v9")));
    site.refuse("pool create new --subnet /the/subnet", 2, "is not a known size");
    site.sim.world().sizes.push(VmSize::new("Standard_D8s_v9", "d", 8, 32.0));
    site.succeed("pool create new --subnet /the/subnet");
    assert_eq!(image_of(&site, "new"), "server");
}

#[test]
fn pools_and_servers_that_exist_keep_their_images_whatever_their_size() {
    let site = Site::new();
    site.configure(&[table("t4", "D4s_v5"), table("v100", "D4s_v5")].concat());
    site.create();
    // An earlier release gave every size the plain image.
    for (name, size) in [("t4", "Standard_NC8as_T4_v3"), ("v100", "Standard_NC6s_v3")] {
        let pool = site.pool(name).unwrap();
        site.sim.world().edit_pool(pool, |pool| pool.vm_size = size.into());
    }
    site.resize("t4", 1);
    site.changes();

    let tables = [table("t4", "NC8as_T4_v3"), table("v100", "NC6s_v3")].concat();
    site.configure(&format!("logins.vm_size = 'Standard_Z1_v9'{tables}"));
    site.create();
    assert!(site.changes().iter().all(|change| !change.contains("pools/") && !change.contains("Machines/")));
    let t4 = site.pool("t4").unwrap();
    assert_eq!(image_of(&site, "t4"), "server");
    assert_eq!(site.sim.world().pool(t4).vm_count(), 1);
}

#[test]
fn a_refused_subnet_names_the_right_that_is_needed() {
    let site = Site::new();
    site.configure_without_deploy(NO_DEPLOY);
    let refusal = json!({"code": "Forbidden", "message": {"value": "Access is Forbidden"}});
    site.sim.mount(move |request| (request.method == "POST").then(|| Response::json(403, &refusal)));
    let ran = site.run("pool create --subnet /the/subnet");
    assert!(ran.status == 1 && ran.stderr.contains("subnets/join/action on the subnet"), "{}", ran.stderr);
}

#[test]
fn the_simulator_refuses_key_vaults_retired_api_so_every_create_shows_that_we_avoid_it() {
    let site = Site::new();
    site.create();
    let config = azbatch_sys::config_file::load(Some(&site.folder.path().join("azbatch.toml"))).unwrap();
    let arm = azbatch_azure::Arm::new(&config.accounts["main"]).unwrap();
    let vaults = format!("{GROUP}/providers/Microsoft.KeyVault/vaults");
    assert_eq!(arm.list(&vaults, "2026-02-01").unwrap().len(), 1);
    assert_eq!(arm.list(&vaults, "2023-07-01").unwrap_err().status(), Some(400));

    let vault = json!({"type": "Microsoft.KeyVault/vaults", "apiVersion": "2023-07-01", "name": "old"});
    let deployment = format!("{GROUP}/providers/Microsoft.Resources/deployments/old");
    let refusal = arm.deploy(&deployment, &json!({ "resources": [vault] }), &json!({})).unwrap_err();
    assert!(refusal.to_string().contains("API version '2023-07-01'"), "{refusal}");
}

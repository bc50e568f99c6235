use batch_sim::PoolSpec;
use serde_json::json;

use crate::site::{GROUP, Site};

#[test]
fn destroy_lists_warns_and_deletes_nothing_until_it_is_confirmed() {
    let site = Site::new();
    site.create();
    site.resize("big", 2);
    let listing = site.refuse("cluster destroy", 2, "pass --yes").stdout;
    for line in [
        "delete VM lab-ctl0",
        "keep   data disk lab-data0",
        "save   the accounting database",
        "warning: Batch pool acct/big has 2 VMs; any job on them is killed",
    ] {
        assert!(listing.contains(line), "{line}: {listing}");
    }
    assert_eq!(site.refuse("cluster destroy --dry-run --yes", 0, "").stdout, listing);
    assert_eq!(site.ssh_runs(), [""; 0]);
}

/// The primary has a database, and then answers with these lines of shell.
fn primary_answers(site: &Site, lines: &str) {
    site.write("server", &format!("case $* in *' -e /var/lib/mysql/'*) exit 1 ;; esac\n{lines}"));
}

#[test]
fn the_database_is_saved_before_it_or_its_way_to_the_disks_goes() {
    for (options, saves, warning) in [
        ("", true, ""),
        (" --only file-server", true, "hang until the file server"),
        (" --only controllers --delete-data-disks", true, ""),
        (" --only logins,pools", false, "SSH has no way in"),
        (" --no-save", false, "goes unsaved"),
        (" --delete-data-disks", false, "the accounting database goes too"),
    ] {
        let site = Site::new();
        site.create();
        primary_answers(&site, "");
        let listing = site.succeed(&format!("cluster destroy --yes{options}")).stdout;
        let is_save = |run: &String| run.contains(" 10.0.2.4 ") && run.ends_with("machine save-accounting");
        assert_eq!(site.ssh_runs().iter().any(is_save), saves, "{options}");
        assert!(listing.contains(warning) && listing.contains("warning") != warning.is_empty(), "{listing}");
    }
}

#[test]
fn nothing_is_deleted_while_the_database_cannot_be_saved() {
    let site = Site::new();
    site.create();
    let refuse = |cause: &str| {
        let message = site.refuse("cluster destroy --yes --force", 1, cause).stderr;
        assert!(message.contains("nothing was deleted") && message.contains("--no-save"), "{message}");
    };
    primary_answers(&site, "exit 1");
    refuse("unfinished, or an older version's");
    primary_answers(&site, "case $* in *save-accounting) echo 'No space left on device' >&2; exit 1 ;; esac");
    refuse("No space left on device");
    site.write("server", "echo 'Connection timed out' >&2; exit 255");
    refuse("Connection timed out");
    assert!(site.succeed("cluster destroy --yes --only logins").stdout.contains("SSH has no way in"));
    site.refuse("ssh controller", 1, "SSH has no way in");
    refuse("SSH has no way to VM lab-ctl0");
    site.create();
    for (part, cause) in [
        ("logins", "lab-login0, which is stopped"),
        ("file-server", "lab-fs is deallocated"),
        ("controllers", "lab-ctl0 is deallocated"),
    ] {
        site.succeed(&format!("cluster stop --only {part}"));
        refuse(cause);
    }
    site.succeed("cluster destroy --yes --no-save --only file-server");
    refuse("there is no file server");
    site.succeed("cluster destroy --yes --no-save");
}

#[test]
fn a_server_that_is_too_slow_to_greet_is_tried_again() {
    let site = Site::new();
    site.create();
    primary_answers(
        &site,
        "[ -e tried ] || { : >tried; echo 'timed out during banner exchange' >&2; exit 255; }",
    );
    let progress = site.succeed("cluster destroy --yes").stderr;
    assert!(progress.contains("lab-ctl0: connecting again (timed out during banner"), "{progress}");
}

#[test]
fn destroy_takes_pools_first_and_keeps_the_data_disks_for_the_next_cluster() {
    let site = Site::new();
    site.create();
    site.resize("big", 2);
    site.changes();
    site.succeed("cluster destroy --yes");
    assert_eq!(site.changes()[..2], ["DELETE pools/big", "DELETE pools/small"]);
    assert_eq!(site.existing(), ["resourceGroups/hpc", "disks/lab-data0", "disks/lab-data1"]);
    assert!(site.sim.world().all_vms().iter().all(|vm| vm.gone.is_some()));

    // The deleted vault still holds its name, so this succeeds only by recovering it.
    site.create();
    assert!(!site.changes().iter().any(|change| change.contains("disks/")));

    let listing = site.succeed("cluster destroy --yes --delete-data-disks").stdout;
    assert!(listing.contains("every home folder"), "{listing}");
    assert_eq!(site.existing(), [""; 0]);
    site.refuse("cluster destroy", 0, "nothing to delete");
}

#[test]
fn destroy_leaves_what_others_made_and_whatever_holds_it() {
    let site = Site::new();
    site.create();
    site.sim.world().add_pool(site.account, PoolSpec::new("theirs", "Standard_F8s_v2"));
    let other_cluster = json!({"tags": {"slurm-azbatch-made-for": "lab2"}});
    site.insert(&format!("{GROUP}/providers/Microsoft.Compute/virtualMachines/lab2-fs"), other_cluster);
    site.insert(
        &format!("{GROUP}/providers/Microsoft.Network/virtualNetworks/lab-net/subnets/vpn"),
        json!({}),
    );
    site.succeed("cluster destroy --yes --delete-data-disks");
    let left = [
        "resourceGroups/hpc",
        "batchAccounts/acct",
        "virtualMachines/lab2-fs",
        "virtualNetworks/lab-net",
        "subnets/vpn",
    ];
    assert_eq!(site.existing(), left);
    assert!(site.pool("theirs").is_some() && site.pool("big").is_none());
}

#[test]
fn a_failed_destroy_names_the_resource_and_goes_on_when_run_again() {
    let site = Site::new();
    site.insert(GROUP, json!({}));
    site.configure("logins.count = 2");
    site.create();
    // What has left the config is still ours to delete.
    site.configure("");
    let locked = ("ScopeLocked".into(), "Please remove the lock.".into());
    site.sim.services().resources.failing.insert("natGateways/lab-out".into(), locked);
    let ran = site.run("cluster destroy --yes --delete-data-disks");
    let cause = "cannot delete NAT gateway lab-out: ScopeLocked: Please remove the lock.";
    assert!(ran.status == 1 && ran.stderr.contains(cause), "{}", ran.stderr);

    site.sim.services().resources.failing.clear();
    site.succeed("cluster destroy --yes --delete-data-disks");
    assert_eq!(site.existing(), ["resourceGroups/hpc"], "the group was not ours");
}

#[test]
fn destroy_spares_a_pool_that_was_taken_over_or_made_for_a_namesake() {
    let site = Site::new();
    site.create();
    let (big, small) = (site.pool("big").unwrap(), site.pool("small").unwrap());
    site.sim.world().edit_pool(big, |pool| {
        let mark = pool.metadata.iter_mut().find(|item| item.name == "slurm-azbatch-cluster");
        mark.unwrap().value = "other@head".into();
    });
    site.sim.world().edit_pool(small, |pool| {
        let identity = &mut pool.other["identity"]["userAssignedIdentities"][0]["resourceId"];
        *identity = identity.as_str().unwrap().replace("/hpc/", "/elsewhere/").into();
    });
    let ran = site.run("cluster destroy --yes");
    let cause = "cannot delete subnet lab-net/lab-nodes: ResourceInUse";
    assert!(ran.status == 1 && ran.stderr.contains(cause), "{}", ran.stderr);
    assert!(site.pool("big").is_some() && site.pool("small").is_some());
}

#[test]
fn a_subscription_that_azure_does_not_know_is_not_an_empty_one() {
    let site = Site::new();
    site.create();
    let config = std::fs::read_to_string(site.folder.path().join("azbatch.toml")).unwrap();
    site.write("azbatch.toml", &config.replace("00000000000a", "00000000000b"));
    for command in ["cluster destroy --yes", "cluster status"] {
        site.refuse(command, 1, "SubscriptionNotFound");
    }
}

#[test]
fn what_has_left_the_config_is_destroyed_alone() {
    let site = Site::new();
    site.configure(
        "logins.count = 2\ncontrollers = { count = 2, public_ip = true }\n[pools.old]\nmax_nodes = 1\nvm_size = 'Standard_F8s_v2'",
    );
    site.create();
    site.refuse("cluster destroy --left-over", 0, "nothing to delete");
    site.resize("big", 1);
    site.configure("");
    assert!(site.create().stderr.contains("public address lab-ctl0 is no longer in the config"));
    site.changes();

    let listing = site.succeed("cluster destroy --left-over --yes").stdout;
    assert!(!listing.contains("warning"), "{listing}");
    let gone = [
        "pools/old",
        "virtualMachines/lab-ctl1",
        "virtualMachines/lab-login1",
        "networkInterfaces/lab-ctl1",
        "networkInterfaces/lab-login1",
        "publicIPAddresses/lab-ctl0",
        "publicIPAddresses/lab-ctl1",
        "publicIPAddresses/lab-login1",
    ];
    assert_eq!(site.changes(), gone.map(|id| format!("DELETE {id}")));
    assert!(!site.create().stderr.contains("note:"));
}

#[test]
fn a_destroyed_cluster_is_made_again_in_another_region() {
    let site = Site::new();
    site.create();
    site.succeed("cluster destroy --yes --delete-data-disks");
    let config = std::fs::read_to_string(site.folder.path().join("azbatch.toml")).unwrap();
    site.write("azbatch.toml", &config.replace("eastus", "westus2"));
    site.create();
    assert_eq!(site.resource("virtualMachines/lab-ctl0")["location"], "westus2");
}

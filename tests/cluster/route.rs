//! Which servers face the internet, and how our own SSH reaches the others.

use serde_json::Value;

use crate::site::Site;

const CREATE: &str = "cluster create --no-set-up";
const ALL_PRIVATE: &str =
    "file_server.public_ip = false\ncontrollers.public_ip = false\nlogins.public_ip = false";

/// Each server that has a public address, and that address.
fn public(site: &Site) -> Vec<(String, String)> {
    let status: Value = serde_json::from_str(&site.succeed("cluster status --json").stdout).unwrap();
    let pair = |it: &Value| Some((it["name"].as_str()?.to_owned(), it["public_ip"].as_str()?.to_owned()));
    status["servers"].as_array().unwrap().iter().filter_map(pair).collect()
}

/// The server at whose public address `slurm-azbatch ssh` enters the cluster.
#[track_caller]
fn entrance(site: &Site, destination: &str) -> String {
    site.succeed(&format!("ssh {destination}"));
    let run = site.ssh_runs().pop().unwrap();
    let entered = public(site).into_iter().find(|(_, address)| run.split(' ').any(|word| word == address));
    entered.unwrap_or_else(|| panic!("{run}")).0
}

#[test]
fn only_the_servers_that_users_log_in_to_are_public_by_default() {
    for (settings, expected) in [
        ("", &["lab-login0"][..]),
        ("logins.count = 0\ncontrollers.count = 2", &["lab-ctl0", "lab-ctl1"]),
        ("file_server.public_ip = true", &["lab-fs", "lab-login0"]),
    ] {
        let site = Site::new();
        site.configure(settings);
        site.create();
        assert_eq!(Vec::from_iter(public(&site).into_iter().map(|(name, _)| name)), expected);
        assert_eq!(entrance(&site, "controller"), expected[0]);
    }
}

#[test]
fn a_public_address_needs_a_list_of_who_may_connect() {
    let site = Site::new();
    for (settings, table) in [
        ("", "logins"),
        ("logins.count = 0", "controllers"),
        ("logins.ssh_from = ['*']\nfile_server.public_ip = true", "file_server"),
    ] {
        site.configure_ssh(settings);
        for command in ["cluster plan", CREATE, "pool create"] {
            site.refuse(
                command,
                2,
                &format!("who may reach port 22 at the public address of deploy.{table};"),
            );
        }
    }
    site.configure_ssh("logins.ssh_from = ['192.0.2.7']");
    assert_eq!(site.succeed("cluster plan").stdout.matches("ssh from").count(), 1);
}

#[test]
fn the_plan_warns_where_a_new_cluster_would_have_no_way_in() {
    let site = Site::new();
    let warns = |plan: &str| site.succeed(plan).stderr.contains("SSH would have no way");
    assert!(!warns("cluster plan") && warns("cluster plan --only file-server"));
    site.configure_ssh("ssh.allow_from = []");
    assert!(warns("cluster plan"));
}

#[test]
fn a_create_that_would_leave_no_way_in_buys_nothing() {
    let site = Site::new();
    for only in ["file-server", "file-server,controllers"] {
        site.refuse(
            &format!("{CREATE} --only {only}"),
            2,
            "it goes through deploy.logins, so leave out --only",
        );
    }
    for (settings, fix) in [
        ("ssh.allow_from = []", "list your own address"),
        ("ssh.allow_from = ['*']\nlogins.ssh_from = []", "list your own address"),
        ("ssh.allow_from = ['*']\nlogins.public_ip = false", "set public_ip = true"),
        (&format!("ssh.allow_from = ['192.0.2.7']\n{ALL_PRIVATE}"), "list the VPN's range"),
        ("ssh.jump_host = 'bastion'\nlogins.public_ip = false", "the jump host's private address"),
    ] {
        site.configure_ssh(settings);
        site.refuse(CREATE, 2, fix);
    }
}

#[test]
fn a_jump_host_or_a_vpn_is_a_way_in() {
    for settings in [
        "ssh.allow_from = ['172.16.0.4']\nssh.jump_host = 'bastion'\nlogins.public_ip = false",
        &format!("ssh.allow_from = ['172.16.0.0/16']\n{ALL_PRIVATE}"),
        &format!("ssh.allow_from = ['*']\n{ALL_PRIVATE}"),
    ] {
        let site = Site::new();
        site.configure_ssh(settings);
        site.succeed(&format!("{CREATE} --only file-server"));
        site.create();
        assert_eq!(public(&site), []);
    }
}

#[test]
fn ssh_passes_over_a_server_that_is_closed_or_stopped() {
    let site = Site::new();
    site.configure("file_server = { public_ip = true, ssh_from = [] }\ncontrollers.public_ip = true");
    site.create();
    assert_eq!(entrance(&site, "file-server"), "lab-ctl0");
    site.succeed("cluster stop --only controllers");
    assert_eq!(entrance(&site, "file-server"), "lab-login0");
    site.succeed("cluster stop --only logins");
    site.refuse("ssh file-server", 1, "VM lab-ctl0, which is stopped; run `slurm-azbatch cluster start`");

    site.write("a.deb", "!<arch>\n");
    site.configure("packages = ['a.deb']");
    site.refuse("cluster create --only file-server", 1, "which is stopped");
}

#[test]
fn a_cluster_with_every_server_open_stays_reachable_while_it_is_closed_step_by_step() {
    let site = Site::new();
    site.configure_ssh("ssh.allow_from = ['*']\nfile_server.public_ip = true\ncontrollers.public_ip = true");
    site.create();

    // In 0.1.0 this config made that cluster.
    site.configure_ssh("");
    assert_eq!(entrance(&site, "controller"), "lab-ctl0");
    site.refuse(CREATE, 2, "deploy.ssh.allow_from: say who");
    site.configure_ssh("ssh.allow_from = ['*']\nlogins.public_ip = false");
    site.refuse(CREATE, 2, "SSH would have no way");

    site.configure_ssh("logins.ssh_from = ['192.0.2.7']");
    site.succeed(&format!("{CREATE} --only pools"));
    assert_eq!((public(&site).len(), &*entrance(&site, "controller")), (3, "lab-login0"));
    site.create();
    assert_eq!((public(&site).len(), &*entrance(&site, "controller")), (1, "lab-login0"));
}

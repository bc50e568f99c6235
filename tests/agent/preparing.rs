//! What the start task does to a VM, and when it fails.

use serde_json::json;
use testbed::{MUNGE_KEY, Slurm, stdout_of};

use crate::rig::{AGENT, Rig, UNIT};
use crate::stand_in::StandIn;

#[test]
fn running_the_start_task_again_restarts_nothing() {
    let rig = Rig::new(Slurm::main());
    rig.join(&[]);
    let job = rig.start_job("echo started; until [ -e /shared/finish ]; do sleep 0.2; done");
    let daemons = || rig.vm.pids("^[^ ]*(slurmd -D|munged|node-agent run)");
    let before = daemons();
    assert_eq!(before.len(), 3);

    stdout_of(&mut rig.start_task(&[]));
    rig.vm.write_with_mode("/other.key", "k".repeat(64), 0o600);
    let with_other_key = rig.keyless_start_task().args(["--munge-key-file", "/other.key"]).output().unwrap();
    assert!(String::from_utf8_lossy(&with_other_key.stderr).contains("running with another munge key"));

    assert_eq!(daemons(), before);
    rig.vm.write("/shared/finish", "");
    rig.cluster.wait_for_job(job, "COMPLETED");
}

#[test]
fn the_sites_script_finds_mounts_users_and_munge_in_place() {
    let rig = Rig::new(Slurm::main());
    let script = "#!/bin/sh -e\nmunge -n >/dev/null\necho \"$AZBATCH_CLUSTER $(id -u bob)\" >/data/seen\n";
    rig.vm.write_with_mode("/shared/export/site.sh", script, 0o755);
    let mount = "/shared/export /data none bind";
    stdout_of(&mut rig.start_task(&["--mount", mount, "--user", "bob:5151", "--script", "/data/site.sh"]));
    assert_eq!(rig.cluster.head().read("/shared/export/seen").unwrap(), "demo 5151\n");
}

#[test]
fn the_munge_key_comes_from_key_vault_and_shows_nowhere() {
    let rig = Rig::new(Slurm::main());
    let key = rig.cluster.run(&["base64", "--wrap=0", MUNGE_KEY]);
    let token = "/metadata/identity/oauth2/token";
    let reply = json!({
        "access_token": "t0ken",
        "expires_in": "3600",
        "expires_on": "99999999999",
        "resource": "https://vault.azure.net",
        "token_type": "Bearer",
    });
    rig.metadata.serve(token, reply);
    let vault = StandIn::on(&rig.vm, "127.0.0.1");
    vault.serve("/secrets/munge", json!({ "value": key }));
    let secret = format!("{}/secrets/munge", vault.url());

    let output = rig
        .keyless_start_task()
        .args(["--munge-key-secret", &secret, "--identity", "1234"])
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{said}");
    rig.vm.run(&["cmp", MUNGE_KEY, "/etc/munge/munge.key"]);
    assert!(rig.metadata.requests(token)[0].contains("client_id=1234"));
    assert!(vault.requests("/secrets/munge")[0].contains("authorization: bearer t0ken"));
    let readable = said + &rig.vm.sh(&format!("cat /run/azbatch-node/* {UNIT}"));
    assert!(!readable.contains(&key[..16]) && !readable.contains("t0ken"), "{readable}");
}

#[test]
fn a_failed_step_fails_the_start_task_with_its_cause() {
    let rig = Rig::new(Slurm::main());
    rig.assert_fails(
        &mut rig.start_task(&["--mount", "/absent /data none bind"]),
        &["failed to mount", "/absent"],
    );
    rig.assert_fails(&mut rig.start_task(&["--user", "alice:7"]), &["alice has uid 4242"]);
    rig.assert_fails(&mut rig.keyless_start_task(), &["no munge key was named"]);

    rig.vm.write("/own.key", "k".repeat(64));
    let mut with_own_key = rig.keyless_start_task();
    with_own_key.args(["--munge-key-file", "/own.key"]);
    rig.assert_fails(&mut with_own_key, &["/own.key", "chmod 600"]);
    rig.vm.run(&["chmod", "600", "/own.key"]);
    rig.assert_fails(&mut with_own_key, &["turns this VM away", "same munge key"]);

    rig.vm.write_with_mode("/site.sh", "#!/bin/sh\necho no licence server >&2\nexit 7\n", 0o755);
    rig.assert_fails(
        &mut rig.start_task(&["--script", "/site.sh"]),
        &["site's script", "no licence server", "7"],
    );

    rig.vm.run(&["usermod", "--uid", "999999", "slurm"]);
    rig.assert_fails(&mut rig.start_task(&[]), &["slurm has uid 999999 on this machine"]);

    let options =
        ["start", "--cluster=other", "--controller=10.0.0.4", "--metadata-url", &rig.metadata.url()];
    rig.assert_fails(rig.vm.command(AGENT).args(options), &["runs the cluster demo, not other"]);
    rig.assert_fails(rig.vm.command_as("alice", AGENT).args(options), &["only root"]);
}

#[test]
fn a_release_newer_than_the_controllers_fails_the_start_task() {
    let rig = Rig::mixed(Slurm::Bookworm, Slurm::Trixie);
    rig.assert_fails(&mut rig.start_task(&[]), &["turns this VM away", "24.11"]);
    let cause = "has Slurm 24.11, and a 22.05 controller accepts only";
    rig.assert_fails(&mut rig.start_task(&["--slurm-version", "22.05"]), &[cause]);
    rig.cluster.stop_slurmctld();
    rig.assert_fails(&mut rig.start_task(&["--slurm-version", "22.05"]), &[cause]);
}

#[test]
fn what_the_controller_says_of_its_release_outweighs_an_outdated_start_task() {
    let rig = Rig::new(Slurm::main());
    stdout_of(&mut rig.start_task(&["--slurm-version", "22.05"]));
}

#[test]
fn a_vm_that_boots_while_the_controller_is_away_waits_for_it() {
    let rig = Rig::new(Slurm::main());
    rig.cluster.stop_slurmctld();
    stdout_of(&mut rig.start_task(&[]));
    rig.cluster.start_slurmctld();
    rig.bind("a-0", "10.1.0.7");
    rig.announce_until_registered("a-0");
}

#[test]
fn the_units_pass_systemd_analyze_and_run_nothing_from_batchs_folders() {
    let rig = Rig::new(Slurm::main());
    let download = "/mnt/batch/tasks/startup/wd/node-agent";
    rig.vm.run(&["install", "-D", AGENT, download]);
    let mut start_task = rig.vm.command(download);
    start_task.env("AZ_BATCH_NODE_ROOT_DIR", "/mnt/batch/tasks").args([
        "start",
        "--cluster=demo",
        "--controller=10.0.0.4",
    ]);
    stdout_of(start_task.args(["--metadata-url", &rig.metadata.url(), "--munge-key-file", MUNGE_KEY]));
    rig.vm.run(&["rm", "-r", "/mnt/batch"]);

    assert!(rig.vm.read(UNIT).unwrap().contains("ExecStart=/usr/local/libexec/slurm-azbatch/node-agent run"));
    // Unknown keys are only warned of.
    let said = rig.vm.sh(&format!("systemd-analyze verify --man=no {UNIT} azbatch-metadata.service 2>&1"));
    assert!(!said.contains("azbatch"), "{said}");
}

#[test]
fn large_ids_and_the_group_users_are_taken_and_lent_to_nobodys_containers() {
    let rig = Rig::new(Slurm::main());
    let users = ["al:2001:100:/shared/al", "bo:100123:100:/shared/bo", "cy:1234567890:1234567890:/shared/cy"];
    stdout_of(&mut rig.start_task(&users.map(|user| ["--user", user]).concat()));
    assert_eq!(rig.vm.sh("id -u bo; id -g bo; id -u cy; id -g cy"), "100123\n100\n1234567890\n1234567890");
    assert_eq!(rig.vm.sh("grep ^al: /etc/subuid"), "al:2147483648:65536");
}

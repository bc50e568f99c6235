//! The start task that `pool attach` wrote, run on a VM as Batch runs it.

use std::process::Command;

use batch_sim::{PoolSpec, StartTask};
use serde_json::json;
use testbed::{MUNGE_KEY, Slurm, stdout_of};

use crate::attach::Site;
use crate::rig::{AGENT, Rig};

const WORKING_DIR: &str = "/mnt/batch/tasks/startup/wd";

/// Attaches the pool with these lines in `[agent]`, and returns its start task, ready to run.
fn attach(site: &Site, rig: &Rig, agent: &str) -> Command {
    let metadata_url = rig.metadata.url();
    site.attach(&format!("munge_key_file = '{MUNGE_KEY}'\nmetadata_url = '{metadata_url}'\n{agent}"), &["a"]);
    let task = site.start_task();
    rig.vm.run(&["install", "-d", "-m", "770", "-g", "users", WORKING_DIR]);
    let mut command = rig.vm.command("env");
    command.args(["--chdir", WORKING_DIR]).args(shlex::split(&task.command_line).unwrap());
    command.envs(task.environment_settings.iter().map(|variable| (&variable.name, &variable.value)));
    command.env("AZ_BATCH_NODE_ROOT_DIR", "/mnt/batch/tasks");
    command.env("AZ_BATCH_NODE_MOUNTS_DIR", "/mnt/batch/tasks/fsmounts");
    command
}

fn checksum(rig: &Rig) -> String {
    rig.vm.run(&["sha256sum", AGENT])
}

#[test]
fn the_sites_start_task_runs_first_with_its_own_words_and_privileges() {
    let rig = Rig::new(Slurm::main());
    let own = StartTask::new(r#"/bin/sh -c 'echo "$(id -un) $0" >>seen; ! munge -n' "it's $HOME; *""#);
    let admin = json!({ "autoUser": { "elevationLevel": "admin" } });
    let site_with = |task| Site::new(|pool| PoolSpec { start_task: Some(task), ..pool });

    let failing = StartTask { user_identity: Some(admin), ..StartTask::new("sh -c 'id -un >&2; exit 1'") };
    rig.assert_fails(&mut attach(&site_with(failing), &rig, ""), &["root"]);

    stdout_of(&mut attach(&site_with(own), &rig, ""));
    assert_eq!(rig.vm.read(&format!("{WORKING_DIR}/seen")).unwrap(), "nobody it's $HOME; *\n");
    rig.bind("a-0", "10.1.0.7");
    rig.announce_until_registered("a-0");
}

#[test]
fn an_agent_on_a_share_runs_only_if_its_checksum_matches() {
    let (site, rig) = (Site::new(|pool| pool), Rig::new(Slurm::main()));
    let sha256 = checksum(&rig);
    let table = format!(
        "share = '/our tools/agent'\nsha256 = '{sha256}'\nmounts = ['/shared/export /our\\040tools none bind']"
    );
    rig.vm.write_with_mode("/shared/export/agent", "#!/bin/sh\n", 0o755);
    rig.assert_fails(&mut attach(&site, &rig, &table), &["wrong checksum"]);

    rig.vm.run(&["cp", AGENT, "/shared/export/agent"]);
    stdout_of(&mut attach(&site, &rig, &table));
    rig.bind("a-0", "10.1.0.7");
    rig.announce_until_registered("a-0");

    rig.vm.run(&["install", "-D", AGENT, "/mnt/batch/tasks/fsmounts/tools/agent"]);
    stdout_of(&mut attach(&site, &rig, &format!("share = 'tools/agent'\nsha256 = '{sha256}'")));
}

#[test]
fn a_share_that_the_controller_can_read_needs_no_checksum_in_the_config() {
    let program = env!("CARGO_BIN_EXE_node-agent");
    let report = Site::new(|pool| pool).attach(&format!("share = '{program}'"), &[]);
    assert!(report.contains(&stdout_of(Command::new("sha256sum").arg(program))[..64]), "{report}");
}

#[test]
fn a_downloaded_agent_runs_only_if_its_checksum_matches() {
    let (site, rig) = (Site::new(|pool| pool), Rig::new(Slurm::main()));
    let table =
        format!("url = 'https://site.example/agent'\nurl_identity = '/id'\nsha256 = '{}'", checksum(&rig));
    let mut start_task = attach(&site, &rig, &table);
    let file = &site.start_task().resource_files[0];
    assert_eq!(
        (&file["httpUrl"], &file["identityReference"]["resourceId"]),
        (&json!("https://site.example/agent"), &json!("/id"))
    );

    // Batch's part.
    let download = format!("{WORKING_DIR}/{}", file["filePath"].as_str().unwrap());
    rig.vm.run(&["install", "/bin/true", &download]);
    rig.assert_fails(&mut start_task, &["wrong checksum"]);
    rig.vm.run(&["install", AGENT, &download]);
    stdout_of(&mut start_task);
    assert!(rig.vm.succeeds(&["systemctl", "is-active", "azbatch-node"]));
}

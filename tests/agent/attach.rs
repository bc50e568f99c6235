//! `slurm-azbatch pool attach`: what it writes to a pool, and which pools it refuses.

use std::fs;
use std::process::{Command, Output};

use batch_sim::{Account, PoolKey, PoolSpec, Resize, Server, StartTask, Switches, Timing, World};
use serde_json::json;
use tempfile::TempDir;

const MARK: &str = "slurm-azbatch-cluster";

/// A simulated account with the pools `a` and `b`, and a config that names both.
pub struct Site {
    server: Server,
    pools: [PoolKey; 2],
    folder: TempDir,
    config: String,
}

impl Site {
    pub fn new(prepare_a: impl FnOnce(PoolSpec) -> PoolSpec) -> Site {
        let folder = TempDir::new().unwrap();
        let mut world = World::new(1, Switches::default(), Timing::instant());
        let account = world.add_account(Account::new("acct"));
        let specs = [prepare_a(PoolSpec::new("a", "Standard_F8s_v2")), PoolSpec::new("b", "Standard_F8s_v2")];
        let pools = specs.map(|spec| world.add_pool(account, spec));
        let key_file = folder.path().join("batch.key");
        fs::write(&key_file, &world.account(account).key).unwrap();
        let server = Server::start(world);
        let config = format!(
            "cluster = 'demo'
             slurm.controllers = ['head(10.0.0.4)']
             batch.main = {{ endpoint = '{}', account_name = 'acct', auth = 'shared-key', key_file = '{}' }}
             pools.b.max_nodes = 2
             pools.a.max_nodes = 2
             partitions.p.pools = ['a', 'b']
             [agent]\n",
            server.endpoint(account).unwrap(),
            key_file.display()
        );
        Site { server, pools, folder, config }
    }

    /// Runs a `pool` verb, with these lines as the `[agent]` table.
    fn run(&self, agent: &str, arguments: &[&str]) -> Output {
        let path = self.folder.path().join("azbatch.toml");
        fs::write(&path, format!("{}{agent}", self.config)).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_slurm-azbatch"));
        command.arg("--config").arg(path).arg("pool").args(arguments).output().unwrap()
    }

    #[track_caller]
    pub fn attach(&self, agent: &str, flags: &[&str]) -> String {
        let output = self.run(agent, &[&["attach"], flags].concat());
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Checks that `pool attach` ends with `status` and names `cause`, and writes to no pool.
    #[track_caller]
    fn assert_refuses(&self, agent: &str, flags: &[&str], status: i32, cause: &str) {
        let writes = self.writes();
        let output = self.run(agent, &[&["attach"], flags].concat());
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(status) && stderr.contains(cause),
            "{}: {stderr}",
            output.status
        );
        assert_eq!(self.writes(), writes);
    }

    fn writes(&self) -> usize {
        self.server.requests().iter().filter(|logged| logged.request.method != "GET").count()
    }

    fn spec(&self) -> PoolSpec {
        self.server.world().pool(self.pools[0]).spec.clone()
    }

    pub fn start_task(&self) -> StartTask {
        self.spec().start_task.unwrap()
    }

    fn metadata(&self, name: &str) -> Option<String> {
        self.server.world().pool(self.pools[0]).metadata(name).map(str::to_owned)
    }
}

#[test]
fn a_pool_is_marked_and_gets_the_agent_once() {
    let site = Site::new(|pool| pool.with_metadata("team", "physics"));
    assert!(site.attach("", &["--dry-run"]).contains("a: would be attached: marked for demo@10.0.0.4"));
    assert_eq!(site.writes(), 0);

    let report = site.attach("", &[]);
    assert!(report.contains("VMs need /usr/libexec/slurm-azbatch/node-agent in their image"), "{report}");
    assert_eq!(site.metadata(MARK).unwrap(), "demo@10.0.0.4");
    assert_eq!(site.metadata("team").unwrap(), "physics");
    let task = site.start_task();
    assert!(task.is_elevated() && task.wait_for_success);
    let expected = "/usr/libexec/slurm-azbatch/node-agent start --cluster demo --controller 'head(10.0.0.4)' --slurm-version ";
    assert!(
        task.command_line.starts_with(expected) && task.command_line.contains("--user slurm:"),
        "{task:?}"
    );

    assert!(site.attach("", &[]).contains("a: attached already"));
    assert_eq!(site.writes(), 2);
    let printed: StartTask = serde_json::from_slice(&site.run("", &["start-task"]).stdout).unwrap();
    assert_eq!(printed.command_line, task.command_line);
}

#[test]
fn attaching_again_replaces_our_part_and_keeps_the_sites() {
    let own = json!({
        "commandLine": "/bin/bash -c \"echo $HOME\"",
        "environmentSettings": [{ "name": "LICENCE", "value": "here" }],
        "resourceFiles": [{ "httpUrl": "https://site.example/a", "filePath": "a" }],
        "maxTaskRetryCount": 3,
    });
    let with_own = |pool| PoolSpec { start_task: serde_json::from_value(own.clone()).unwrap(), ..pool };
    let (twice, once) = (Site::new(with_own), Site::new(with_own));
    twice.attach(&format!("url = 'https://site.example/agent'\nsha256 = '{}'", "0".repeat(64)), &["a"]);
    assert_eq!(twice.start_task().resource_files.len(), 2);
    for site in [&twice, &once] {
        assert!(site.attach("port = 7000", &["a"]).contains("after the site's own"));
    }
    let task = json!(twice.start_task());
    assert_eq!(task, json!(once.start_task()));
    assert_eq!(task["environmentSettings"][0], own["environmentSettings"][0]);
    assert_eq!((&task["resourceFiles"], &task["maxTaskRetryCount"]), (&own["resourceFiles"], &json!(3)));
}

#[test]
fn another_clusters_pool_needs_take_over() {
    let site = Site::new(|pool| pool.with_metadata(MARK, "other@head"));
    site.assert_refuses("", &["--adopt-vms"], 1, "marked for other@head");
    site.attach("", &["--take-over"]);
    assert_eq!(site.metadata(MARK).unwrap(), "demo@10.0.0.4");
}

#[test]
fn an_unmarked_pool_with_vms_needs_adopt_vms() {
    let site = Site::new(|pool| pool);
    site.server.world().resize(site.pools[0], Resize::to(1, 1), None).unwrap();
    site.assert_refuses("", &["--take-over"], 1, "it has 2 VM(s)");
    site.attach("", &["--adopt-vms"]);
    assert_eq!(site.metadata(MARK).unwrap(), "demo@10.0.0.4");
}

#[test]
fn autoscale_and_an_unawaited_start_task_each_need_their_flag() {
    let task = StartTask { wait_for_success: false, ..StartTask::new("join-slurm") };
    let site = Site::new(|pool| PoolSpec { auto_scale: true, start_task: Some(task), ..pool });
    site.assert_refuses("", &["--disable-autoscale"], 1, "add --wait-for-success");
    site.assert_refuses("", &["--wait-for-success"], 1, "add --disable-autoscale");
    site.attach("", &["--disable-autoscale", "--wait-for-success", "--no-agent"]);
    assert!(!site.spec().auto_scale && site.start_task().wait_for_success);
    assert_eq!(site.start_task().command_line, "join-slurm");
}

#[test]
fn a_start_task_in_a_container_is_refused() {
    let task = StartTask { container_settings: Some(json!({ "imageName": "x" })), ..StartTask::new("true") };
    Site::new(|pool| PoolSpec { start_task: Some(task), ..pool }).assert_refuses(
        "",
        &[],
        1,
        "in a container",
    );
}

#[test]
fn what_every_vm_would_refuse_is_refused_with_its_line() {
    let site = Site::new(|pool| pool);
    site.assert_refuses("", &["c"], 2, "has no [pools.c]; it has b, a");
    let crowd: Vec<_> = (2000..4000).map(|uid| format!("user{uid}:{uid}")).collect();
    for (agent, cause) in [
        ("mounts = ['/data']", "azbatch.toml:8"),
        ("users = ['bob']", "the user \"bob\" is not `name:uid"),
        ("eviction_signal = 'KILL'", "must be URG"),
        ("munge_key_secret = 'munge'", "write the secret as https://"),
        ("share = '/absent/node-agent'", "add sha256"),
        ("munge_keyfile = '/key'", "munge_key_file"),
        (&format!("users = {crowd:?}"), "Batch allows 32768"),
    ] {
        site.assert_refuses(agent, &[], 2, cause);
    }
}

#[test]
fn a_password_in_a_mount_reaches_no_start_task() {
    let table = "mounts = ['//nas/a /data cifs username=me,password=hunter2']";
    Site::new(|pool| pool).assert_refuses(table, &[], 2, "agent.mounts: a mount has a secret in `password=`");
}

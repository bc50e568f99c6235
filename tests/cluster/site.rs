//! An administrator's folder, and an empty subscription in the simulator.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use batch_sim::{Account, AccountKey, PoolKey, Resize, Server, Switches, Timing, World};
use serde_json::Value;
use tempfile::TempDir;

pub const SUBSCRIPTION: &str = "/subscriptions/00000000-0000-0000-0000-00000000000a";
pub const GROUP: &str = "/subscriptions/00000000-0000-0000-0000-00000000000a/resourceGroups/hpc";
pub const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA admin";

/// The simulator's servers have addresses and no machines, so this takes the place of `ssh`. It records its
/// arguments, and goes on with the file `server` if a test has written one.
const SSH: &str = "#!/bin/sh\necho \"$*\" >>ssh.log\n[ ! -e server ] || . ./server\n";

pub struct Site {
    pub sim: Server,
    pub account: AccountKey,
    pub folder: TempDir,
    url: String,
}

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Site {
    pub fn new() -> Site {
        Site::with_account(Account::new("acct"))
    }

    /// The account gives the simulator a listener. Resource Manager does not list it until it is deployed.
    pub fn with_account(account: Account) -> Site {
        let mut world = World::new(1, Switches::default(), Timing::instant());
        let account = world.add_account(account);
        let sim = Server::start(world);
        let site =
            Site { url: sim.endpoint(account).unwrap(), sim, account, folder: TempDir::new().unwrap() };
        site.write("key.pub", &format!("\u{feff}{KEY}\r\n"));
        site.write("ssh", SSH);
        std::fs::set_permissions(site.folder.path().join("ssh"), Permissions::from_mode(0o755)).unwrap();
        site.configure("");
        site
    }

    /// `more` continues the `[deploy]` table.
    pub fn configure(&self, more: &str) {
        self.configure_ssh(&format!("ssh.allow_from = ['192.0.2.0/24']\n{more}"));
    }

    /// Like `configure`, but `more` has to say who may connect.
    pub fn configure_ssh(&self, more: &str) {
        let deploy = format!(
            "[deploy]
            subscription = '00000000-0000-0000-0000-00000000000a'
            resource_group = 'hpc'
            location = 'eastus'
            ssh.private_key = 'key'
            {more}"
        );
        self.configure_without_deploy(&deploy);
    }

    pub fn configure_without_deploy(&self, more: &str) {
        let (url, id) = (&self.url, self.sim.world().account(self.account).resource_id());
        let config = format!(
            "cluster = 'lab'
            partitions.main.pools = ['big', 'small']
            [batch.main]
            account_name = 'acct'
            resource_id = '{id}'
            endpoint = '{url}'
            arm_url = '{url}'
            metadata_url = '{url}'
            prices_url = '{url}'
            [pools.big]
            max_nodes = 2
            vm_size = 'Standard_F32s_v2'
            [pools.small]
            max_nodes = 4
            vm_size = 'Standard_F8s_v2'
            {more}"
        );
        self.write("azbatch.toml", &config);
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_slurm-azbatch"));
        command.args(["--config", "azbatch.toml"]).args(arguments.split(' ')).current_dir(self.folder.path());
        // The simulator is no proxy, so every test shows that the environment's is not used.
        command
            .env("HOME", self.folder.path())
            .env("PATH", self.folder.path())
            .env("ALL_PROXY", &self.url)
            .env_remove("NO_PROXY")
            .env_remove("no_proxy")
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn succeed(&self, arguments: &str) -> Ran {
        let ran = self.run(arguments);
        assert_eq!(ran.status, 0, "{arguments}: {}", ran.stderr);
        ran
    }

    /// Checks the exit status and the message, and that nothing in Azure was changed.
    #[track_caller]
    pub fn refuse(&self, arguments: &str, status: i32, cause: &str) -> Ran {
        let writes = || self.sim.requests().iter().filter(|logged| logged.request.method != "GET").count();
        let before = writes();
        let ran = self.run(arguments);
        assert!(
            ran.status == status && ran.stderr.contains(cause),
            "{arguments}: {}: {}",
            ran.status,
            ran.stderr
        );
        assert_eq!(writes(), before, "{arguments}");
        ran
    }

    #[track_caller]
    pub fn create(&self) -> Ran {
        self.succeed("cluster create --no-set-up")
    }

    /// The arguments of each run of `ssh` since the last call.
    pub fn ssh_runs(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.folder.path().join("ssh.log")).unwrap_or_default();
        self.write("ssh.log", "");
        log.lines().map(str::to_owned).collect()
    }

    pub fn insert(&self, id: &str, resource: Value) {
        self.sim.services().resources.insert(id, resource);
    }

    /// `kind/name` of all that exists, but for pools.
    pub fn existing(&self) -> Vec<String> {
        self.sim.services().resources.all().map(|it| short(it["id"].as_str().unwrap())).collect()
    }

    #[track_caller]
    pub fn resource(&self, kind_and_name: &str) -> Value {
        let services = self.sim.services();
        let found = services.resources.all().find(|it| short(it["id"].as_str().unwrap()) == kind_and_name);
        found.unwrap_or_else(|| panic!("there is no {kind_and_name}")).clone()
    }

    /// The changes since the last call, as `VERB kind/name`.
    pub fn changes(&self) -> Vec<String> {
        let journal = std::mem::take(&mut self.sim.services().resources.journal);
        journal.iter().map(|line| format!("{} {}", line.split(' ').next().unwrap(), short(line))).collect()
    }

    pub fn pool(&self, id: &str) -> Option<PoolKey> {
        self.sim.world().find_pool(self.account, id)
    }

    pub fn resize(&self, id: &str, vms: u32) {
        let pool = self.pool(id).unwrap();
        testbed::wait_until("a steady pool", || {
            self.sim.world().resize(pool, Resize::to(vms, 0), None).is_ok()
        });
        testbed::wait_until("the pool's VMs", || self.sim.world().pool(pool).current().dedicated == vms);
    }
}

fn short(id: &str) -> String {
    let segments: Vec<_> = id.split('/').collect();
    segments[segments.len() - 2..].join("/")
}

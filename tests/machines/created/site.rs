//! An administrator's computer, a simulated subscription, and the VMs that Azure would make in it.

use std::net::Ipv4Addr;
use std::process::{Command, Output};
use std::sync::Arc;

use batch_sim::{Account, Server, Switches, Timing, World};
use guests::{AZURE, Fleet, Guest, Image, Lab, Machine};
use testbed::{Host, METADATA, Slurm};

use crate::support::{VM_SIZE, package};

/// Its name needs quoting for the shell and for ssh.
pub const FOLDER: &str = "/root/the lab's cluster";

pub const LOGIN_PUBLIC_IP: Ipv4Addr = Ipv4Addr::new(10, 9, 0, 1);

pub struct Site {
    pub sim: Server,
    /// It has no route to the cluster's own addresses.
    pub desk: Host,
    pub file_server: Guest,
    pub controllers: [Guest; 2],
    pub login: Guest,
    lab: Arc<Lab>,
}

impl Site {
    pub fn new(lab: Arc<Lab>) -> Self {
        let mut world = World::new(1, Switches::default(), Timing::instant());
        let account = world.add_account(Account::new("acct"));
        let sim = Server::with_machines(world, Fleet::new(lab.clone(), |_| Image::Node));
        lab.serve(&sim, account);
        sim.services().resources.public_addresses.insert("lab-login0".into(), LOGIN_PUBLIC_IP);

        let desk = lab.network().boot(Slurm::Bare, "desk", [10, 8, 0, 2]);
        desk.write(&format!("{FOLDER}/ours.deb"), package("current", "slurm-azbatch"));
        desk.write(&format!("{FOLDER}/ca.pem"), sim.ca_pem());
        desk.sh(&format!(
            "ip route add unreachable 10.0.0.0/16; ip route add {METADATA} dev eth0
             dpkg --install \"{FOLDER}/ours.deb\""
        ));
        ["admin", "ada", "bo", "own"].into_iter().for_each(|owner| {
            desk.run(&["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", &format!("{FOLDER}/{owner}")]);
        });

        let file_server =
            lab.start(Machine { data_disks: 2, ..Machine::new("lab-fs", Image::Bare, [10, 0, 1, 4]) });
        let login = Machine::new("lab-login0", Image::Bare, [10, 0, 3, 4]);
        let login = lab.start(Machine { public_address: Some(LOGIN_PUBLIC_IP), ..login });
        let site = Self { sim, desk, file_server, controllers: controllers(&lab, Image::Bare), login, lab };
        site.servers().into_iter().for_each(|server| site.add_administrator(server));
        site
    }

    /// In the order in which `cluster stop` stops them.
    pub fn servers(&self) -> [&Guest; 4] {
        [&self.login, &self.controllers[1], &self.controllers[0], &self.file_server]
    }

    /// As when Azure deletes their VMs and makes new ones, now from an image that has Slurm.
    pub fn replace_controllers(&mut self) {
        self.controllers.iter().for_each(Guest::power_off);
        self.controllers = controllers(&self.lab, Image::Server);
        self.controllers.iter().for_each(|controller| self.add_administrator(controller));
    }

    /// Lists one user, `ada` or `bo`. `more` continues the `[deploy]` table.
    pub fn configure(&self, user: &str, more: &str) {
        let config = include_str!("azbatch.toml").replace("AZURE", AZURE).replace("VM_SIZE", VM_SIZE);
        let config = config.replace("METADATA", &METADATA.to_string());
        let ids = if user == "ada" { "uid = 2001" } else { "uid = 1234567890, gid = 100" };
        let key = self.public_key(user);
        let users = format!("users = [{{ name = '{user}', {ids}, ssh_keys = ['{key}'] }}]");
        self.write("azbatch.toml", format!("{config}{users}\n{more}"));
    }

    pub fn read(&self, name: &str) -> String {
        self.desk.read(&format!("{FOLDER}/{name}")).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.desk.write(&format!("{FOLDER}/{name}"), contents);
    }

    pub fn public_key(&self, owner: &str) -> String {
        self.read(&format!("{owner}.pub")).trim().to_owned()
    }

    /// `slurm-azbatch` on the administrator's computer.
    pub fn admin(&self, arguments: &[&str]) -> Command {
        let mut command = self.desk.command("slurm-azbatch");
        command.args(["--config", &format!("{FOLDER}/azbatch.toml")]).args(arguments);
        command
    }

    /// Runs `cluster create`, which must succeed, and gives its progress.
    #[track_caller]
    pub fn create(&self, options: &[&str]) -> String {
        let output = self.admin(&["cluster", "create"]).args(options).output().unwrap();
        assert!(output.status.success(), "{}", messages(&output));
        messages(&output)
    }

    /// A user's plain `ssh` to the login node.
    pub fn log_in(&self, user: &str, line: &str) -> Command {
        let mut command = self.desk.command("ssh");
        command.args([
            "-oBatchMode=yes",
            "-oStrictHostKeyChecking=accept-new",
            "-i",
            &format!("{FOLDER}/{user}"),
        ]);
        command.args([&format!("{user}@{LOGIN_PUBLIC_IP}"), line]);
        command
    }

    /// As cloud-init does. Lingering spares an emulated processor starting a user manager at each login.
    fn add_administrator(&self, server: &Guest) {
        server.wait_until_up();
        server.sh(&format!(
            "useradd --create-home --uid 1000 --shell /bin/bash azadmin
             echo 'azadmin ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/azadmin
             install -d -o azadmin -m 700 ~azadmin/.ssh
             echo '{}' >~azadmin/.ssh/authorized_keys
             loginctl enable-linger azadmin",
            self.public_key("admin")
        ));
    }
}

fn controllers(lab: &Lab, image: Image) -> [Guest; 2] {
    [0, 1].map(|index| lab.start(Machine::new(&format!("lab-ctl{index}"), image, [10, 0, 2, 4 + index])))
}

pub fn messages(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

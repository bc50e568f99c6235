//! Whether SlurmUser can use our files, and nobody else can read the secret ones.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::findings::{Findings, Status, Test};
use azbatch_core::config::Config;
use azbatch_slurm::installation;
use azbatch_sys::process;
use azbatch_sys::user::{self, User};

const READ: u32 = 4;
const WRITE: u32 = 2;
const ENTER: u32 = 1;

/// SlurmUser, with every group that it is in.
struct Account {
    user: User,
    groups: Vec<u32>,
}

pub(super) fn check(config: &Config, findings: &mut Findings) {
    let name = config.slurm.user();
    let Ok(Some(user)) = user::by_name(name) else {
        let fix = "run this on the controller; there, create the user or set SlurmUser in [slurm] settings";
        return findings.test("files", name).problem("this machine has no such user to run the hooks", fix);
    };
    let slurm = Account { groups: groups_of(&user), user };

    let mut test = findings.test("files", config.path.display());
    if let Some(file) = slurm.usable(&config.path, READ, &mut test)
        && file.mode() & 0o002 != 0
    {
        test.problem("every user can change it", format!("chmod o-w {}", config.path.display()));
    }
    if let Some(problem) = installation::config_problem(config, &installation::slurm_folder(config)) {
        test.relay(Status::Problem, &problem);
    }
    test.otherwise("the hooks find and can read it");

    let state_dir = config.state_dir.display();
    let mut test = findings.test("files", &state_dir);
    if !config.state_dir.is_dir() {
        test.problem("state_dir does not exist", format!("install -d -o {name} {state_dir}"));
    } else if let Some(obstacle) = azbatch_sys::fs::write_obstacle(&config.state_dir) {
        test.problem(format!("nothing can be saved there: {obstacle}"), "make room, or mount it writable");
    } else if slurm
        .usable(&config.state_dir, READ | WRITE | ENTER, &mut test)
        .is_some_and(|it| it.mode() & 0o002 != 0)
    {
        test.problem("every user can change the ledger", format!("chmod o-w {state_dir}"));
    }
    test.otherwise(format!("{name} can write there"));

    for account in config.accounts.values() {
        for path in
            [&account.key_file, &account.client_secret_file, &account.token_file].into_iter().flatten()
        {
            let mut test = findings.test("files", path.display());
            if slurm.usable(path, READ, &mut test).is_some() && azbatch_sys::fs::is_world_readable(path) {
                let fix =
                    format!("chown {name} {0} && chmod 600 {0}, and replace the secret", path.display());
                test.problem("it holds a secret, and is open to every user", fix);
            }
            test.otherwise(format!("{name} can read it, and others cannot"));
        }
    }
}

/// Asked of `id`, as a static binary cannot ask LDAP itself.
fn groups_of(user: &User) -> Vec<u32> {
    let ask = |id| process::run(Command::new(id).args(["-G", "--", &user.name]), Duration::from_secs(30));
    let listed = process::find("id").and_then(ask).unwrap_or_default();
    listed.split_whitespace().filter_map(|gid| gid.parse().ok()).chain([user.gid]).collect()
}

impl Account {
    /// The file, if it exists; a problem is recorded unless its mode and its folders' allow `access`.
    fn usable(&self, path: &Path, access: u32, test: &mut Test) -> Option<Metadata> {
        let name = &self.user.name;
        let file = (path.metadata())
            .inspect_err(|error| {
                test.problem(error.to_string(), "create it, correct its path, or run this as root")
            })
            .ok()?;
        let closed = |folder: &&Path| folder.metadata().is_ok_and(|folder| !self.may(&folder, ENTER));
        if let Some(folder) = path.ancestors().skip(1).find(closed) {
            let folder = folder.display();
            test.problem(format!("{name} cannot enter {folder}"), format!("move it, or chmod o+x {folder}"));
        } else if !self.may(&file, access) {
            let message =
                format!("{name} cannot {} it", if access & WRITE == 0 { "read" } else { "write to" });
            test.problem(message, format!("chown -R {name} {0} && chmod u+rwX {0}", path.display()));
        }
        Some(file)
    }

    fn may(&self, file: &Metadata, access: u32) -> bool {
        let shift = match (file.uid() == self.user.uid, self.groups.contains(&file.gid())) {
            (true, _) => 6,
            (false, true) => 3,
            (false, false) => 0,
        };
        self.user.uid == 0 || (file.mode() >> shift) & access == access
    }
}

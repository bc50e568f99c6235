//! Where things are on the cluster's machines, and who may mount what.
//!
//! Existing clusters keep their data at these paths, so none of them may change.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use azbatch_core::config::deploy::{Deploy, Role, without_overlaps};
use azbatch_node::host::mounts::Mount;
use azbatch_node::host::users::User;

pub const PROGRAM: &str = "/usr/bin/slurm-azbatch";
pub const CONFIG_FILE: &str = "/etc/slurm/azbatch.toml";
pub const CA_FILE: &str = "/etc/slurm/azbatch-ca.pem";

/// The data disks' file system, on the file server.
pub const STORE: &str = "/srv/azbatch";

/// What every machine mounts.
pub const SHARED_EXPORT: &str = "/srv/azbatch/shared";
pub const HOMES: &str = "home";
pub const FOR_NODES: &str = ".azbatch";

// Within `FOR_NODES`.
pub const AGENT: &str = "node-agent";
pub const NODE_SCRIPT: &str = "node-script";
pub const NODE_CA: &str = "ca.pem";
pub const NODE_USERS: &str = "users";
pub const NODE_ADMIN_HOME: &str = "admin";

/// What only controllers mount, at `CONTROL_MOUNT`.
pub const CONTROL_EXPORT: &str = "/srv/azbatch/control";
pub const CONTROL_MOUNT: &str = "/var/spool/azbatch";
pub const SLURM_STATE: &str = "slurmctld";
pub const OUR_STATE: &str = "state";
pub const SECRETS: &str = "secrets";
pub const DUMPS: &str = "accounting";

/// Slurm's accounting database, on the primary controller, and where MariaDB keeps it.
pub const DATABASE: &str = "slurm_acct_db";
pub const DATABASE_FOLDER: &str = "/var/lib/mysql/slurm_acct_db";

/// The unit that saves that database.
pub const SAVING_UNIT: &str = "azbatch-accounting.service";

/// The uid and gid that Debian reserves for Slurm. We use them on every distribution.
pub const SLURM_ID: u32 = 64030;

/// On the servers Azure gives the administrator uid 1000, which Batch's own user has on its VMs.
const NODE_ADMIN_ID: u32 = 64031;

pub fn slurm_user() -> User {
    User { name: "slurm".into(), uid: SLURM_ID, gid: SLURM_ID, home: None }
}

pub fn node_admin(deploy: &Deploy) -> User {
    let home = Some(for_nodes(deploy, NODE_ADMIN_HOME));
    User { name: deploy.ssh.user.clone(), uid: NODE_ADMIN_ID, gid: NODE_ADMIN_ID, home }
}

/// In the order of `deploy.users`.
pub fn users(deploy: &Deploy) -> impl Iterator<Item = User> {
    let homes = deploy.file_server.mount_point.join(HOMES);
    deploy.users.iter().map(move |user| User {
        name: user.name.clone(),
        uid: user.uid,
        gid: user.gid(),
        home: Some(homes.join(&user.name)),
    })
}

/// The path by which a compute node finds one of the files that are published for it.
pub fn for_nodes(deploy: &Deploy, name: &str) -> PathBuf {
    deploy.file_server.mount_point.join(FOR_NODES).join(name)
}

pub fn shared_mount(deploy: &Deploy) -> Mount {
    nfs_mount(deploy, SHARED_EXPORT, &deploy.file_server.mount_point, &deploy.file_server.mount_options)
}

/// The site's options are left off the state: `soft` or `nolock` would put it at risk.
pub fn controller_mounts(deploy: &Deploy, state_dir: &Path) -> Vec<Mount> {
    vec![
        shared_mount(deploy),
        nfs_mount(deploy, CONTROL_EXPORT, Path::new(CONTROL_MOUNT), &["lookupcache=positive".into()]),
        nfs_mount(
            deploy,
            &format!("{CONTROL_EXPORT}/{OUR_STATE}"),
            state_dir,
            &["lookupcache=positive".into()],
        ),
    ]
}

/// NFS 4 needs only port 2049. `retry` covers a file server that boots later than its clients.
fn nfs_mount(deploy: &Deploy, export: &str, target: &Path, more_options: &[String]) -> Mount {
    let own_version =
        more_options.iter().any(|option| option.starts_with("vers=") || option.starts_with("nfsvers="));
    let defaults = ["vers=4.1", "hard", "retry=10", "nofail", "x-systemd.mount-timeout=11min"];
    let options =
        defaults.into_iter().skip(own_version.into()).chain(more_options.iter().map(String::as_str));
    Mount {
        source: format!("{}:{export}", deploy.file_server.address),
        target: target.to_owned(),
        kind: "nfs".into(),
        options: options.collect::<Vec<_>>().join(","),
    }
}

/// The file server's part of `/etc/exports`. Among options the last one counts.
pub fn exports(deploy: &Deploy, cluster: &str) -> String {
    let server = &deploy.file_server;
    let everyone = without_overlaps(&[&deploy.subnets()[..], &server.clients].concat());
    let sites_own = server.export_options.iter().map(|option| format!(",{option}")).collect::<String>();
    let controllers = deploy.hosts(cluster, Role::Controller).into_iter().map(|host| host.address);
    export(SHARED_EXPORT, everyone.iter(), &format!("fsid=101,root_squash{sites_own}"))
        + &export(CONTROL_EXPORT, controllers, "fsid=102,no_root_squash")
}

/// With `mountpoint`, a server whose disks are missing exports nothing, rather than empty folders.
fn export(folder: &str, clients: impl Iterator<Item = impl Display>, options: &str) -> String {
    clients
        .map(|client| format!("{folder} {client}(rw,sync,no_subtree_check,mountpoint={STORE},{options})\n"))
        .collect()
}

/// The name of the munge key in the cluster's Key Vault.
pub const MUNGE_SECRET: &str = "munge-key";

/// What set-up remembers between runs.
pub const RECORDS: &str = "/var/lib/azbatch-set-up";

#[cfg(test)]
mod tests {
    use super::*;
    use crate::servers::example_config;

    #[test]
    fn slurms_state_is_exported_to_the_controllers_alone_and_without_the_sites_options() {
        let settings = "controllers.count = 2
            file_server.clients = ['192.0.2.0/28', '10.0.3.0/24']
            file_server.export_options = ['async']";
        let exports = exports(&example_config(settings).deploy.unwrap(), "lab");
        let lines_of = |folder| exports.lines().filter(move |line: &&str| line.starts_with(folder));
        let options = "rw,sync,no_subtree_check,mountpoint=/srv/azbatch";
        let control = |host| format!("/srv/azbatch/control 10.0.2.{host}({options},fsid=102,no_root_squash)");
        assert!(lines_of(CONTROL_EXPORT).eq([control(4), control(5)]), "{exports}");
        let outsider = format!("/srv/azbatch/shared 192.0.2.0/28({options},fsid=101,root_squash,async)");
        assert_eq!(lines_of(SHARED_EXPORT).next_back(), Some(&*outsider));
        assert_eq!(lines_of(SHARED_EXPORT).count(), 5, "four subnets and the outsider: {exports}");
    }

    #[test]
    fn the_sites_mount_options_reach_only_the_shared_folder() {
        let deploy = example_config("file_server.mount_options = ['nfsvers=4.2', 'soft']").deploy.unwrap();
        let mounts = controller_mounts(&deploy, Path::new("/state"));
        assert!(mounts[0].options.starts_with("hard,") && mounts[0].options.ends_with(",nfsvers=4.2,soft"));
        assert!(
            mounts[1..]
                .iter()
                .all(|mount| mount.options.starts_with("vers=4.1") && !mount.options.contains("soft"))
        );
    }
}

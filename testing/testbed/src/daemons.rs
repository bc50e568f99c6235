//! Setting up and starting munged, Slurm's daemons and MariaDB on a host.

use std::net::TcpStream;

use crate::host::Host;
use crate::image::Slurm;
use crate::network::Network;
use crate::slurm_conf;
use crate::wait::wait_until;

/// The cluster's munge key, in a root-only file that every host sees.
pub const MUNGE_KEY: &str = "/shared/secrets/munge.key";

const DATABASE: [u8; 4] = [10, 0, 0, 3];

const SLURMDBD_CONF: &str = "\
DbdHost=head
SlurmUser=slurm
PidFile=/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=10.0.0.3
StorageUser=slurm
";

pub(crate) fn make_munge_key(host: &Host) {
    host.sh(&format!("umask 077; mkdir /shared/secrets; head -c 128 /dev/urandom >{MUNGE_KEY}"));
}

pub(crate) fn start_munge(host: &Host) {
    host.sh(&format!(
        "install -o munge -g munge -m 600 {MUNGE_KEY} /etc/munge/munge.key; systemctl start munge"
    ));
}

pub(crate) fn configure_controller(host: &Host, conf: &str) {
    host.write("/etc/slurm/slurm.conf", conf);
    // Before 24.05 the plugin cannot be disabled, but version 1 does nothing until it is used.
    let plugin = if host.run(&["slurmd", "-V"]).as_str() < "slurm-wlm 24" { "cgroup/v1" } else { "disabled" };
    let cgroup = host.read("/etc/slurm/cgroup.conf").unwrap_or_default();
    host.write("/etc/slurm/cgroup.conf", slurm_conf::overlay(&cgroup, &format!("CgroupPlugin={plugin}")));
    let state = slurm_conf::value(conf, "StateSaveLocation").unwrap_or("/var/spool");
    host.run(&["install", "-d", "-o", "slurm", "-g", "slurm", state]);
}

pub(crate) fn start_slurmctld(host: &Host) {
    start_and_await(host, "slurmctld", "/usr/sbin/slurmctld -D", 6817);
}

pub(crate) fn start_slurmd(host: &Host, name: &str) {
    start(host, "slurmd", &format!("/usr/sbin/slurmd -D -b -N {name} --conf-server 10.0.0.4"));
}

/// Starts slurmdbd on `head`, and returns the host of its database.
pub(crate) fn start_accounting(network: &Network, head: &Host) -> Host {
    let database = network.boot(Slurm::Installed, "database", DATABASE);
    let options = "--no-defaults --user=mysql --datadir=/var/lib/mysql --innodb-log-file-size=8M";
    database.sh(&format!("mariadb-install-db {options} --skip-test-db"));
    let server =
        format!("/usr/sbin/mariadbd {options} --socket=/tmp/mariadb --skip-grant-tables --skip-name-resolve");
    start_and_await(&database, "mariadb", &server, 3306);

    head.write_with_mode("/etc/slurm/slurmdbd.conf", SLURMDBD_CONF, 0o600);
    head.run(&["chown", "slurm:", "/etc/slurm/slurmdbd.conf"]);
    start_and_await(head, "slurmdbd", "/usr/sbin/slurmdbd -D", 6819);
    database
}

/// The distribution's units differ by release, and some want a real systemd.
pub(crate) fn start(host: &Host, unit: &str, command: &str) {
    host.write(
        &format!("/etc/systemd/system/{unit}.service"),
        format!("[Service]\nExecStart={command}\nKillMode=process\n"),
    );
    host.run(&["systemctl", "start", unit]);
}

fn start_and_await(host: &Host, unit: &str, command: &str, port: u16) {
    start(host, unit, command);
    wait_until(&format!("{unit} listens"), || {
        assert!(host.succeeds(&["systemctl", "is-active", unit]), "{unit} has ended");
        host.on_network(|| TcpStream::connect((host.address(), port)).is_ok())
    });
}

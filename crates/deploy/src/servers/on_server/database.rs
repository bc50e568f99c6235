//! MariaDB and slurmdbd, on the primary controller.

use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;

use anyhow::{Result, anyhow};

use super::mariadb::sql;
use super::steps::Step;
use super::{associations, saving, secrets, service};
use crate::servers::layout::{DATABASE, SLURM_ID};
use crate::servers::order::Order;
use azbatch_node::host::files;
use azbatch_node::host::packages::{Manager, Package};

pub const PACKAGES: [Package; 2] = [
    Package::new("mariadb-install-db", "mariadb-server", "mariadb-server"),
    Package::new("slurmdbd", "slurmdbd", "slurm-slurmdbd"),
];

const SLURMDBD_PORT: u16 = 6819;

/// MariaDB listens locally, for slurmdbd alone. slurmdbd complains if the two InnoDB values are smaller.
const TUNING: &str = "[mysqld]
bind-address=127.0.0.1
innodb_buffer_pool_size=2G
innodb_lock_wait_timeout=900
";

pub fn set_up(order: &Order, step: Step) -> Result<()> {
    let password = secrets::database_password()?;
    start_mariadb()?;
    grant(&password)?;
    saving::restore_if_empty(step)?;
    start_slurmdbd(&password, order)?;
    associations::ensure(order, step)?;
    saving::every_night()
}

fn start_mariadb() -> Result<()> {
    let folder = if Manager::detect()? == Manager::Apt { "/etc/mysql/conf.d" } else { "/etc/my.cnf.d" };
    files::ensure(&Path::new(folder).join("slurm-azbatch.cnf"), TUNING.as_bytes(), 0o644)?;
    service::run_with_settings("mariadb.service", TUNING)?;
    service::wait_for_answer("mariadb.service", || sql("SELECT 1;"))
}

fn grant(password: &str) -> Result<()> {
    let statements = format!(
        "CREATE DATABASE IF NOT EXISTS {DATABASE};
         CREATE USER IF NOT EXISTS slurm@localhost IDENTIFIED BY '{password}';
         ALTER USER slurm@localhost IDENTIFIED BY '{password}';
         GRANT ALL ON {DATABASE}.* TO slurm@localhost;"
    );
    // MariaDB's client quotes a statement that fails, so the password is taken out of the error.
    sql(&statements).map(drop).map_err(|error| anyhow!(format!("{error:#}").replace(password, "(hidden)")))
}

fn start_slurmdbd(password: &str, order: &Order) -> Result<()> {
    const UNIT: &str = "slurmdbd.service";
    // slurmdbd would store such a name in lower case, and so match it with no uid.
    let mut names = order.members.iter().map(|member| &member.user.name).chain([&order.administrator]);
    let case = if names.any(|name| name.contains(char::is_uppercase)) {
        "Parameters=PreserveCaseUser\n"
    } else {
        ""
    };
    let config = format!(
        "# Written by `slurm-azbatch cluster create`.
DbdHost=localhost
DbdPort={SLURMDBD_PORT}
SlurmUser=slurm
LogFile=/var/log/slurm/slurmdbd.log
PidFile=/run/slurmdbd/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageLoc={DATABASE}
StorageUser=slurm
StoragePass={password}
{case}"
    );
    files::ensure_owned(
        Path::new("/etc/slurm/slurmdbd.conf"),
        config.as_bytes(),
        0o600,
        (SLURM_ID, SLURM_ID),
    )?;
    service::amend(UNIT, "[Service]\nRuntimeDirectory=slurmdbd\nRestart=on-failure\nRestartSec=10\n")?;
    service::run_with_settings(UNIT, &config)?;
    // A slurmctld that has never seen slurmdbd exits if it cannot reach it.
    service::wait_for_answer(UNIT, || Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, SLURMDBD_PORT))?))
}

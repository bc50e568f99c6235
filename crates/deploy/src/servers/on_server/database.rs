//! MariaDB and slurmdbd, on the primary controller.

use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;

use anyhow::{Result, anyhow};

use super::secrets;
use super::service;
use crate::servers::layout::SLURM_ID;
use azbatch_node::host::files;
use azbatch_node::host::packages::{Manager, Package};
use azbatch_node::host::tool::Tool;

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

pub fn set_up() -> Result<()> {
    let password = secrets::database_password()?;
    start_mariadb()?;
    grant(&password)?;
    start_slurmdbd(&password)
}

fn start_mariadb() -> Result<()> {
    let folder = if Manager::detect()? == Manager::Apt { "/etc/mysql/conf.d" } else { "/etc/my.cnf.d" };
    files::ensure(&Path::new(folder).join("slurm-azbatch.cnf"), TUNING.as_bytes(), 0o644)?;
    service::run_with_settings("mariadb.service", TUNING)?;
    service::wait_for_answer("mariadb.service", || sql("SELECT 1;"))
}

fn grant(password: &str) -> Result<()> {
    let statements = format!(
        "CREATE DATABASE IF NOT EXISTS slurm_acct_db;
         CREATE USER IF NOT EXISTS slurm@localhost IDENTIFIED BY '{password}';
         ALTER USER slurm@localhost IDENTIFIED BY '{password}';
         GRANT ALL ON slurm_acct_db.* TO slurm@localhost;"
    );
    // MariaDB's client quotes a statement that fails, so the password is taken out of the error.
    sql(&statements).map_err(|error| anyhow!(format!("{error:#}").replace(password, "(hidden)")))
}

fn sql(statements: &str) -> Result<()> {
    Tool::new("mariadb").arg("--batch").input(statements).run().map(drop)
}

fn start_slurmdbd(password: &str) -> Result<()> {
    const UNIT: &str = "slurmdbd.service";
    let config = format!(
        "# Written by `slurm-azbatch cluster create`.
DbdHost=localhost
DbdPort={SLURMDBD_PORT}
SlurmUser=slurm
LogFile=/var/log/slurm/slurmdbd.log
PidFile=/run/slurmdbd/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageLoc=slurm_acct_db
StorageUser=slurm
StoragePass={password}
"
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

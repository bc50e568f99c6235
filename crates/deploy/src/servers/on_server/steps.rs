//! The steps that servers of several roles share.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};

use super::marked_lines;
use crate::servers::layout::RECORDS;
use crate::servers::order::Order;
use azbatch_node::host::mounts::{self, Mount};
use azbatch_node::host::{files, script, systemd};

/// Announces the step that begins.
pub type Step<'a> = &'a dyn Fn(&str);

/// Mounts them now and at every boot.
pub(super) fn mount_permanently(all: &[Mount]) -> Result<()> {
    all.iter().try_for_each(mounts::ensure)?;
    write_to_fstab(all)
}

pub(super) fn write_to_fstab(all: &[Mount]) -> Result<()> {
    marked_lines::ensure(
        Path::new("/etc/fstab"),
        &all.iter().map(|mount| format!("{mount} 0 0")).collect::<Vec<_>>(),
    )?;
    systemd::reload()
}

/// Its output goes to a file: a daemon that inherited the SSH connection would hold that open.
pub(super) fn run_site_script(order: &Order, step: Step) -> Result<()> {
    const LOG: &str = "/var/log/azbatch-script.log";
    let Some(text) = &order.script else { return Ok(()) };
    step("running the site's script");
    let path = Path::new(RECORDS).join("script");
    files::ensure(&path, text.as_bytes(), 0o700)?;
    files::ensure(Path::new(LOG), b"", 0o600)?;
    let log = File::options().append(true).open(LOG).with_context(|| format!("cannot open {LOG}"))?;
    let variables = [
        ("AZBATCH_CLUSTER", order.cluster.as_str()),
        ("AZBATCH_ROLE", order.role.name()),
        ("AZBATCH_SHARED", &order.shared_folder.to_string_lossy()),
    ];
    script::run(&path, &variables, log.try_clone()?.into(), log.into()).with_context(|| {
        let output = String::from_utf8_lossy(&fs::read(LOG).unwrap_or_default()).into_owned();
        format!("{LOG} ends with {:?}", output.trim_end().lines().next_back().unwrap_or_default())
    })
}

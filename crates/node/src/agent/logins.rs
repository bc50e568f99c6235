//! Who may log in to this node by SSH. sshd asks through PAM, once the user's key has been accepted.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::controller::Controller;
use super::handover::Settings;
use super::options::Options;
use super::this_vm::held_name;
use crate::host::files;
use crate::host::tool::Tool;

const PAM_FILE: &str = "/etc/pam.d/sshd";
const LIST: &str = "/etc/security/azbatch-ssh.list";

/// Has sshd call [`admit`]: for all but the `admins`, or without those, for the users that we add.
///
/// The list is PAM's to read, so that an administrator gets in even if this program cannot run.
pub(super) fn restrict(options: &Options, program: &str) -> Result<()> {
    let Ok(rules) = fs::read(PAM_FILE) else { return Ok(()) };
    let (sense, names): (_, Vec<&str>) = match &options.admins[..] {
        [] => (
            "allow",
            options.users.iter().filter(|user| user.home.is_some()).map(|user| &*user.name).collect(),
        ),
        admins => ("deny", admins.iter().map(String::as_str).chain(["root"]).collect()),
    };
    // A site that uses one of Slurm's own modules has made its own rules and exceptions.
    let is_slurms = |line: &str| line.split('#').next().is_some_and(|rule| rule.contains("pam_slurm"));
    if names.is_empty() || String::from_utf8_lossy(&rules).lines().any(is_slurms) {
        return files::keep_first(Path::new(PAM_FILE), &[]);
    }
    files::ensure(Path::new(LIST), (names.join("\n") + "\n").as_bytes(), 0o644)?;
    let list = format!("pam_listfile.so quiet item=user sense={sense} file={LIST} onerr=succeed");
    let ours = [
        format!("account [success=ignore default=1] {list}"),
        format!("account requisite pam_exec.so quiet stdout {program} admit"),
    ];
    files::keep_first(Path::new(PAM_FILE), &ours)
}

/// Succeeds if the user whom PAM names may log in now. The error is shown to them.
pub fn admit() -> Result<()> {
    let user = env::var("PAM_USER").context("PAM_USER is not set; this command is for sshd")?;
    // Whoever may be root is an administrator, such as a user that Batch has added for remote login.
    if Tool::new("sudo").args(["-n", "-l", "-U", &user, "/bin/sh"]).succeeds().unwrap_or(false) {
        return Ok(());
    }
    let refusal = || format!("{user} may log in here only while they have a job on this node");
    let (settings, node) = Settings::load().ok().zip(held_name()).with_context(refusal)?;
    let members = settings.users_file.as_ref().and_then(|path| fs::read_to_string(path).ok());
    let has_left = members.is_some_and(|members| members.lines().all(|name| name.trim() != user));
    ensure!(!(has_left && settings.users.contains(&user)), "{user} is no longer a user of this cluster");
    ensure!(Controller::new(&settings)?.has_job(&user, &node).with_context(refusal)?, refusal());
    Ok(())
}

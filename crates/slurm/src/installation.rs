//! What this machine has: Slurm's release, its folder, and our hooks.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::folder::Folder;
use crate::programs::installed_release;
use azbatch_core::config::Config;
use azbatch_core::genconf::{FileKind, Target};
use azbatch_core::release::Release;
use azbatch_sys::process;

pub const HOOKS: [&str; 4] = ["resume", "suspend", "resume-fail", "prolog"];

/// The folder that holds slurm.conf: that of `$SLURM_CONF`, or the config's if it has one, or the usual one.
pub fn slurm_folder(config: &Config) -> Folder {
    folder_beside(Some(&config.path))
}

/// Like [`slurm_folder`], for a config that is yet to be written.
pub fn folder_beside(config: Option<&Path>) -> Folder {
    let named = env::var_os("SLURM_CONF").filter(|path| !path.is_empty()).map(PathBuf::from);
    let beside = || Some(config?.with_file_name(FileKind::Slurm.name())).filter(|path| path.is_file());
    let folder =
        named.or_else(beside).and_then(|file| std::path::absolute(file).ok()?.parent().map(Path::to_owned));
    Folder(folder.unwrap_or_else(|| "/etc/slurm".into()))
}

/// The release that the config names, or else the installed one.
pub fn release(config: &Config) -> Result<Release> {
    config.slurm.version.map_or_else(|| installed_release(config.slurm.bin_dir.as_deref()), Ok)
}

/// Describes this machine, for files that will stand in `folder`.
pub fn target(
    config: &Config,
    folder: &Folder,
    fragment: bool,
    warnings: &mut Vec<String>,
) -> Result<Target> {
    // What works on the oldest release works on every later one, at the cost of a complaint in the log.
    let release = release(config).unwrap_or_else(|error| {
        warnings.push(format!(
            "cannot tell Slurm's release, so 22.05 is assumed; set [slurm] `version`: {error:#}"
        ));
        Release::OLDEST
    });
    let resume = process::sibling(HOOKS[0])?;
    Ok(Target {
        release,
        hooks: resume.parent().context("the hooks have no folder")?.to_owned(),
        has_mail: ["/bin/mail", "/usr/bin/mail"].map(Path::new).into_iter().any(process::is_executable),
        fragment,
        site: folder.site_files(fragment)?,
    })
}

/// Why the hooks could not do their work on this machine, each with its fix.
pub fn problems(config: &Config, folder: &Folder) -> Result<Vec<String>> {
    let resume = process::sibling(HOOKS[0])?;
    let programs = HOOKS.iter().filter_map(|hook| program_problem(&resume.with_file_name(hook)));
    let state_dir = (!config.state_dir.is_dir()).then(|| {
        let path = config.state_dir.display();
        format!("state_dir does not exist; make it with: install -d -o {} {path}", config.slurm.user())
    });
    Ok(programs.chain(config_problem(config, folder)).chain(state_dir).collect())
}

/// Why Slurm would not run `program` as a power-saving program, and the fix.
pub fn program_problem(program: &Path) -> Option<String> {
    let shown = program.display();
    let Ok(file) = program.metadata() else {
        return Some(format!("{shown} does not exist; install all of slurm-azbatch"));
    };
    if !program.is_absolute() || !process::is_executable(program) {
        Some(format!("Slurm needs an executable's absolute path, and {shown} is none; run chmod 755 on it"))
    } else if file.mode() & 0o022 != 0 {
        Some(format!("Slurm refuses {shown}, which others can write to; run chmod go-w on it"))
    } else if program.to_string_lossy().contains(char::is_whitespace) {
        Some(format!("Slurm 26.05 splits {shown} at its space; install under a path without one"))
    } else {
        None
    }
}

/// Why the hooks of the slurm.conf in `folder` would not read `config`, and the fix.
pub fn config_problem(config: &Config, folder: &Folder) -> Option<String> {
    let found = azbatch_sys::config_file::found_by_hooks(Some(&folder.path(FileKind::Slurm)));
    let same =
        found.canonicalize().is_ok_and(|found| config.path.canonicalize().is_ok_and(|ours| ours == found));
    (!same).then(|| {
        format!(
            "the hooks will read {}, not {}; move or link the config to {}",
            found.display(),
            config.path.display(),
            folder.0.join("azbatch.toml").display()
        )
    })
}

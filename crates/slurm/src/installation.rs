//! What this machine has: Slurm's release, our hooks, and the files that are installed.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::programs::installed_release;
use azbatch_core::config::Config;
use azbatch_core::genconf::{File, FileKind, Generated, Target};
use azbatch_core::release::Release;
use azbatch_sys::{fs, process};

pub const HOOKS: [&str; 3] = ["resume", "suspend", "resume-fail"];

const LARGEST_FILE: u64 = 64 << 20;

/// The folder that holds slurm.conf: that of `$SLURM_CONF`, or the config's if it has one, or the usual one.
pub fn slurm_folder(config: &Config) -> PathBuf {
    let named = env::var_os("SLURM_CONF").filter(|path| !path.is_empty()).map(PathBuf::from);
    let beside = || Some(config.path.with_file_name(FileKind::Slurm.name())).filter(|path| path.is_file());
    named
        .or_else(beside)
        .and_then(|file| file.parent().map(Path::to_owned))
        .unwrap_or_else(|| "/etc/slurm".into())
}

/// Whether the site keeps a slurm.conf of its own in `folder`, and includes ours.
pub fn uses_fragment(folder: &Path) -> bool {
    let slurm_conf = installed(folder, FileKind::Slurm);
    folder.join(FileKind::Fragment.name()).is_file()
        && slurm_conf.map_or(true, |text| text.is_some_and(|text| File::is_the_sites(&text)))
}

/// Those of gres.conf and topology.conf in `folder` that do not go with the `generated` slurm.conf.
pub fn stale_companions(generated: &Generated, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut stale = Vec::new();
    for file in [FileKind::Gres, FileKind::Topology].into_iter().filter_map(|kind| generated.file(kind)) {
        if file.over(installed(folder, file.kind)?.as_deref()).is_some() {
            stale.push(folder.join(file.kind.name()));
        }
    }
    Ok(stale)
}

/// The text of one of Slurm's files in `folder`, if it is there.
pub fn installed(folder: &Path, kind: FileKind) -> Result<Option<String>> {
    let path = folder.join(kind.name());
    path.exists().then(|| fs::read_text(&path, LARGEST_FILE)).transpose()
}

/// The release that the config names, or else the installed one.
pub fn release(config: &Config) -> Result<Release> {
    config.slurm.version.map_or_else(|| installed_release(config.slurm.bin_dir.as_deref()), Ok)
}

/// Describes this machine, for files that will stand in `folder`.
pub fn target(config: &Config, folder: &Path, fragment: bool, warnings: &mut Vec<String>) -> Result<Target> {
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
        installed_topology: installed(folder, FileKind::Topology)?.unwrap_or_default(),
    })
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
pub fn config_problem(config: &Config, folder: &Path) -> Option<String> {
    let found = azbatch_sys::config_file::found_by_hooks(Some(&folder.join(FileKind::Slurm.name())));
    let same =
        found.canonicalize().is_ok_and(|found| config.path.canonicalize().is_ok_and(|ours| ours == found));
    (!same).then(|| {
        format!(
            "the hooks will read {}, not {}; move or link the config to {}",
            found.display(),
            config.path.display(),
            folder.join("azbatch.toml").display()
        )
    })
}

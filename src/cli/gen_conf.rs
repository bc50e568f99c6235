//! `gen-conf`: prints, compares or installs Slurm's files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use super::{Outcome, print, progress};
use azbatch_azure::hardware::{self, Lookup};
use azbatch_core::config::Config;
use azbatch_core::genconf::{self, File, FileKind, Generated, Target};
use azbatch_core::model::BadInput;
use azbatch_slurm::installation;

/// Write Slurm's configuration for the pools of azbatch.toml
///
/// Prints slurm.conf, unless an option chooses otherwise. Warnings go to standard error.
#[derive(Parser)]
#[command(name = "gen-conf", version)]
pub(crate) struct Arguments {
    /// The config [default: $SLURM_AZBATCH_CONFIG, azbatch.toml beside $SLURM_CONF, /etc/slurm/azbatch.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// In place of slurm.conf, a fragment (azbatch.conf) for a site's own slurm.conf to include
    ///
    /// --write and --diff assume this where azbatch.conf stands beside a slurm.conf that gen-conf did not write.
    #[arg(long)]
    include: bool,
    /// Print gres.conf
    #[arg(long, group = "output")]
    gres: bool,
    /// Print topology.conf
    #[arg(long, group = "output")]
    topology: bool,
    /// Print cgroup.conf
    #[arg(long, group = "output")]
    cgroup: bool,
    /// Show what --write would change, and exit with 3 if anything [default: the folder of $SLURM_CONF, /etc/slurm]
    #[arg(long, group = "output", value_name = "DIR")]
    diff: Option<Option<PathBuf>>,
    /// Install every file in DIR, keeping each one that it replaces as NAME.bak
    #[arg(long, group = "output", value_name = "DIR")]
    write: Option<PathBuf>,
    /// Never ask Azure: use only `vm_size`, the cached list of sizes and the built-in table
    #[arg(long)]
    offline: bool,
}

pub fn main() -> ExitCode {
    azbatch_sys::start();
    super::finish("gen-conf", run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<Outcome> {
    let config = azbatch_sys::config_file::load(arguments.config.as_deref())?;
    let folder = arguments.folder(&config)?;
    let mut warnings = Vec::new();
    let lookup = if arguments.offline { Lookup::Offline } else { Lookup::AskAzure };
    let found = hardware::of_node_sets(&config, lookup)?;
    config.describe(&found.warnings).iter().for_each(|warning| warn(warning));
    // One forgotten flag must not replace a site's own slurm.conf.
    let fragment =
        arguments.include || (!arguments.prints_slurm_conf() && installation::uses_fragment(&folder));
    let target = installation::target(&config, &folder, fragment, &mut warnings)?;
    let generated = genconf::generate(&config, &found.hardware, &target).map_err(|it| config.reject(it))?;

    warnings.extend(config.describe(&generated.warnings));
    warnings.extend(machine_warnings(&config, &target, &folder));
    warnings.extend(moved_state(&generated, &folder));
    warnings.iter().for_each(|warning| warn(warning));
    if arguments.write.is_some() {
        install(&changes(&generated, &folder, fragment)?)
    } else if arguments.diff.is_some() {
        show_differences(&changes(&generated, &folder, fragment)?)
    } else {
        print_one(&generated, arguments.printed_kind(), &folder)
    }
}

impl Arguments {
    /// Where the files stand, or will.
    fn folder(&self, config: &Config) -> Result<PathBuf> {
        match self.write.as_ref().or(self.diff.as_ref().and_then(Option::as_ref)) {
            Some(folder) if folder.is_dir() => Ok(std::path::absolute(folder)?),
            Some(other) => {
                Err(BadInput(format!("{} is not a folder; create it first", other.display())).into())
            }
            None => {
                let redirected = std::fs::read_link("/proc/self/fd/1").ok();
                let redirected = redirected.filter(|file| file.ends_with(self.printed_kind().name()));
                Ok(redirected
                    .and_then(|file| file.parent().map(Path::to_owned))
                    .unwrap_or_else(|| installation::slurm_folder(config)))
            }
        }
    }

    fn prints_slurm_conf(&self) -> bool {
        self.write.is_none() && self.diff.is_none() && self.printed_kind() == FileKind::Slurm
    }

    fn printed_kind(&self) -> FileKind {
        let flags = [
            (self.gres, FileKind::Gres),
            (self.topology, FileKind::Topology),
            (self.cgroup, FileKind::Cgroup),
            (self.include, FileKind::Fragment),
        ];
        flags.iter().find(|(given, _)| *given).map_or(FileKind::Slurm, |&(_, kind)| kind)
    }
}

fn warn(warning: &str) {
    progress(&format!("gen-conf: warning: {warning}"));
}

fn machine_warnings(config: &Config, target: &Target, folder: &Path) -> Vec<String> {
    let programs =
        installation::HOOKS.iter().filter_map(|hook| installation::program_problem(&target.hooks.join(hook)));
    let state_dir = (!config.state_dir.is_dir()).then(|| {
        let path = config.state_dir.display();
        format!("state_dir does not exist; make it with: install -d -o {} {path}", config.slurm.user())
    });
    let cgroup_conf = installation::installed(folder, FileKind::Cgroup).ok().flatten();
    let cgroup = (!config.slurm.cgroup.0.is_empty()
        && cgroup_conf.is_some_and(|text| File::is_the_sites(&text)))
    .then(|| "[slurm] `cgroup` has no effect on the site's own cgroup.conf; remove one of them".to_owned());
    programs.chain(installation::config_problem(config, folder)).chain(state_dir).chain(cgroup).collect()
}

fn moved_state(generated: &Generated, folder: &Path) -> Option<String> {
    const KEY: &str = "StateSaveLocation";
    let new = generated.file(FileKind::Slurm)?.setting(KEY)?;
    let installed = installation::installed(folder, FileKind::Slurm).ok()??;
    let old = genconf::setting(&installed, KEY).filter(|old| Path::new(old) != Path::new(new))?;
    Some(format!(
        "{KEY} moves from {old} to {new}; stop slurmctld and copy the files there with `cp -a`, or it forgets \
         every job and their VMs are released"
    ))
}

fn print_one(generated: &Generated, kind: FileKind, folder: &Path) -> Result<Outcome> {
    if matches!(kind, FileKind::Slurm | FileKind::Fragment) {
        for path in installation::stale_companions(generated, folder)? {
            let flag = path.file_stem().unwrap_or_default().display();
            warn(&format!("{} must change too; use --write, or print it with --{flag}", path.display()));
        }
    }
    print(&generated.file(kind).map(File::text).unwrap_or_default())?;
    Ok(Outcome::Done)
}

/// A file that is not as it should be.
struct Change {
    path: PathBuf,
    old: Option<String>,
    new: String,
}

fn changes(generated: &Generated, folder: &Path, fragment: bool) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    // cgroup.conf governs every node, so a site that keeps its own slurm.conf keeps that too.
    for file in generated.files.iter().filter(|file| !(fragment && file.kind == FileKind::Cgroup)) {
        let old = installation::installed(folder, file.kind)?;
        if let Some(new) = file.over(old.as_deref()) {
            changes.push(Change { path: folder.join(file.kind.name()), old, new });
        }
    }
    Ok(changes)
}

fn show_differences(changes: &[Change]) -> Result<Outcome> {
    for Change { path, old, new } in changes {
        let name = path.to_string_lossy();
        let difference = similar::TextDiff::from_lines(old.as_deref().unwrap_or_default(), new);
        print(
            &difference
                .unified_diff()
                .header(if old.is_some() { &name } else { "/dev/null" }, &name)
                .to_string(),
        )?;
    }
    Ok(if changes.is_empty() { Outcome::Done } else { Outcome::Drift })
}

/// Every backup is made before any file is replaced.
fn install(changes: &[Change]) -> Result<Outcome> {
    let mode = |path: &Path| path.metadata().map_or(0o644, |file| file.mode() & 0o777);
    for Change { path, old, .. } in changes {
        let Some(old) = old else { continue };
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        azbatch_sys::fs::write_atomic(&path.with_extension("conf.bak"), &bytes, mode(path))?;
        // The next run replaces the backup, and a file that a person wrote cannot be generated again.
        let original = path.with_extension("conf.orig");
        if path.ends_with(FileKind::Slurm.name()) && File::is_the_sites(old) && !original.exists() {
            azbatch_sys::fs::write_atomic(&original, &bytes, mode(path))?;
            warn(&format!("a slurm.conf that gen-conf did not write is kept as {}", original.display()));
        }
    }
    for Change { path, new, .. } in changes {
        azbatch_sys::fs::write_atomic(path, new, mode(path))?;
        progress(&format!("wrote {}", path.display()));
    }
    Ok(Outcome::Done)
}

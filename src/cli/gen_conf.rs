//! `gen-conf`: prints, compares or installs Slurm's files.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;

use super::{Outcome, print, progress};
use crate::apply::daemon;
use crate::apply::files::{Files, all_claims, in_the_way};
use azbatch_azure::hardware::{self, Lookup};
use azbatch_core::config::Config;
use azbatch_core::genconf::{self, File, FileKind, Generated, Leaving};
use azbatch_core::model::{BadInput, Slurm};
use azbatch_slurm::folder::{self, Folder};
use azbatch_slurm::installation;

/// Write Slurm's configuration for the pools of azbatch.toml
///
/// Prints slurm.conf, unless an option chooses otherwise. Warnings go to standard error. To change a running
/// cluster, use `slurm-azbatch apply`.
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
    /// Let --write replace a slurm.conf that gen-conf did not write, keeping it as slurm.conf.orig
    #[arg(long, conflicts_with = "include")]
    replace: bool,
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
    let folder = &arguments.folder(&config)?;
    let mut warnings = Vec::new();
    let lookup = if arguments.offline { Lookup::Offline } else { Lookup::AskAzure };
    let found = hardware::of_sources(&config, lookup)?;
    config.describe(&found.warnings).iter().for_each(|warning| warn(warning));
    let keeps_its_own = !arguments.replace && !arguments.prints_slurm_conf() && folder.has_sites_own()?;
    let fragment = arguments.include || (keeps_its_own && folder.path(FileKind::Fragment).is_file());
    let target = installation::target(&config, folder, fragment, &mut warnings)?;
    let mut files = Files::new(&config, &found.hardware, folder, target)?;
    if keeps_its_own && !fragment && arguments.write.is_some() {
        bail!(BadInput(format!(
            "gen-conf did not write {}; keep it with --include or `slurm-azbatch apply`, or give --replace",
            folder.path(FileKind::Slurm).display()
        )));
    }

    warnings.extend(config.describe(&files.generated.warnings));
    warnings.extend(installation::problems(&config, folder)?);
    warnings.extend(unused_cgroup_keys(&config, folder));
    warnings.extend(moved_state(&files.generated, folder));
    let installs = arguments.write.is_some() || arguments.diff.is_some();
    match spare_jobs(&config, &mut files, installs) {
        Ok(lines) => warnings.extend(lines),
        Err(error) => {
            warnings.push(format!("cannot tell whether a job needs what these files drop: {error:#}"))
        }
    }
    warnings.iter().for_each(|warning| warn(warning));

    let changes = folder.changes(&files.generated)?;
    if arguments.write.is_some() {
        folder::install(&changes)?;
        changes.iter().for_each(|change| progress(&format!("wrote {}", change.path.display())));
    } else if arguments.diff.is_some() {
        print(&changes.iter().map(|change| change.diff()).collect::<String>())?;
        return Ok(if changes.is_empty() { Outcome::Done } else { Outcome::Drift });
    } else {
        let kind = arguments.printed_kind();
        for (other, flag) in [(FileKind::Gres, "gres"), (FileKind::Topology, "topology")] {
            let path = folder.path(other);
            if kind == files.generated.main().kind && changes.iter().any(|change| change.path == path) {
                warn(&format!("{} must change too; use --write, or print it with --{flag}", path.display()));
            }
        }
        print(&files.generated.file(kind).map(File::text).unwrap_or_default())?;
    }
    Ok(Outcome::Done)
}

/// Names the jobs that need what the new files drop. Files that are to be installed keep that for them.
fn spare_jobs(config: &Config, files: &mut Files, installs: bool) -> Result<Vec<String>> {
    let is_live = files.folder.0 == installation::slurm_folder(config).0;
    if !is_live || !daemon::is_controller(config) || daemon::pid().is_none() {
        return Ok(Vec::new());
    }
    let (slurm, _file) = daemon::client(config, files.folder)?;
    let (claims, nodes, partitions) = (slurm.claims()?, slurm.nodes()?, slurm.partitions()?);
    let reservations = slurm.reservations()?;
    let mut lines = Vec::new();
    if installs {
        let mut kept = files.leaving.to_keep(&all_claims(&claims, &reservations), &nodes);
        // A job may have listed a partition besides the one that Slurm shows, and dies if that goes.
        if claims.iter().any(|claim| !claim.pending) {
            kept.partitions.clone_from(&files.leaving.partitions);
        }
        files.keep(&kept);
        lines = in_the_way(&kept, &claims, &reservations);
        if !kept.is_empty() {
            lines.push(format!(
                "the old lines of {} stay, for `slurm-azbatch apply` to remove",
                kept.describe()
            ));
        }
    }
    let declared = files.declared()?;
    let harmed = in_the_way(&Leaving::lost(&nodes, &partitions, &declared), &claims, &reservations);
    let advice = (!harmed.is_empty())
        .then_some("Slurm would kill these on reading the new files; use `slurm-azbatch apply`");
    Ok(lines.into_iter().chain(harmed).chain(advice.map(str::to_owned)).collect())
}

impl Arguments {
    /// Where the files stand, or will.
    fn folder(&self, config: &Config) -> Result<Folder> {
        match self.write.as_ref().or(self.diff.as_ref().and_then(Option::as_ref)) {
            Some(folder) if folder.is_dir() => Ok(Folder(std::path::absolute(folder)?)),
            Some(other) => {
                Err(BadInput(format!("{} is not a folder; create it first", other.display())).into())
            }
            None => {
                let redirected = std::fs::read_link("/proc/self/fd/1").ok();
                let redirected = redirected.filter(|file| file.ends_with(self.printed_kind().name()));
                Ok(redirected
                    .and_then(|file| file.parent().map(|parent| Folder(parent.to_owned())))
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

fn unused_cgroup_keys(config: &Config, folder: &Folder) -> Option<String> {
    let is_the_sites = File::is_the_sites(&folder.read(FileKind::Cgroup).ok()??);
    (is_the_sites && !config.slurm.cgroup.0.is_empty()).then(|| {
        "[slurm] `cgroup` has no effect on the site's own cgroup.conf; remove one of them".to_owned()
    })
}

fn moved_state(generated: &Generated, folder: &Folder) -> Option<String> {
    const KEY: &str = "StateSaveLocation";
    let new = generated.file(FileKind::Slurm)?.setting(KEY)?;
    let installed = String::from_utf8_lossy(&folder.read(FileKind::Slurm).ok()??).into_owned();
    let old = genconf::setting(&installed, KEY).filter(|old| Path::new(old) != Path::new(new))?;
    Some(format!(
        "{KEY} moves from {old} to {new}; stop slurmctld and copy the files there with `cp -a`, or it forgets \
         every job and their VMs are released"
    ))
}

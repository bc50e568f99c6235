//! Which Slurm is installed, and where.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::TIME_LIMIT;
use azbatch_sys::process;

/// Where sites that build Slurm themselves tend to put it.
const USUAL_FOLDERS: [&str; 4] =
    ["/opt/slurm/bin", "/opt/slurm/current/bin", "/usr/local/slurm/bin", "/cm/shared/apps/slurm/current/bin"];

/// Finds one of Slurm's programs: in `bin_dir` or the `sbin` beside it if that is set, and otherwise
/// on `PATH` or in the usual places.
pub fn program(bin_dir: Option<&Path>, name: &str) -> Result<PathBuf> {
    let near = |bin: &Path| {
        [bin.join(name), bin.with_file_name("sbin").join(name)]
            .into_iter()
            .find(|path| process::is_executable(path))
    };
    match bin_dir {
        Some(folder) => near(folder)
            .with_context(|| format!("there is no {name} in {}; correct slurm.bin_dir", folder.display())),
        None => process::find(name)
            .ok()
            .or_else(|| USUAL_FOLDERS.iter().find_map(|folder| near(Path::new(folder))))
            .with_context(|| {
                format!("cannot find Slurm's {name}; install Slurm's clients, or set slurm.bin_dir")
            }),
    }
}

/// The year and month of the installed release. This needs no controller and no usable slurm.conf.
pub fn installed_release(bin_dir: Option<&Path>) -> Result<(u32, u32)> {
    // The clients may read slurm.conf even to print their version, and `gen-conf >` has just emptied it.
    let minimal = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
    std::fs::write(&minimal, "ClusterName=none\nSlurmctldHost=localhost\n")?;
    let mut scontrol = Command::new(program(bin_dir, "scontrol")?);
    let version = process::run(scontrol.arg("--version").env("SLURM_CONF", minimal.path()), TIME_LIMIT)?;
    parse_release(&version).with_context(|| format!("cannot read Slurm's version from {:?}", version.trim()))
}

fn parse_release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split_whitespace().nth(1)?.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

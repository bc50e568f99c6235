//! Which Slurm is installed, and where.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use azbatch_core::genconf::Line;
use azbatch_core::model::BadInput;
use azbatch_core::release::Release;
use azbatch_sys::process;

/// Where sites that build Slurm themselves tend to put it.
const USUAL_FOLDERS: [&str; 4] =
    ["/opt/slurm/bin", "/opt/slurm/current/bin", "/usr/local/slurm/bin", "/cm/shared/apps/slurm/current/bin"];

/// Finds one of Slurm's programs: in `bin_dir` or the `sbin` beside it if that is set, and otherwise
/// on `PATH` or in the usual places.
pub fn find_program(bin_dir: Option<&Path>, name: &str) -> Option<PathBuf> {
    let near = |bin: &Path| {
        [bin.join(name), bin.with_file_name("sbin").join(name)]
            .into_iter()
            .find(|path| process::is_executable(path))
    };
    match bin_dir {
        Some(folder) => near(folder),
        None => process::find(name).ok().or_else(|| USUAL_FOLDERS.map(Path::new).into_iter().find_map(near)),
    }
}

/// Like [`find_program`], with an error that names the config's key.
pub(crate) fn program(bin_dir: Option<&Path>, name: &str) -> Result<PathBuf> {
    find_program(bin_dir, name).with_context(|| match bin_dir {
        Some(folder) => format!("there is no {name} in {}; correct slurm.bin_dir", folder.display()),
        None => format!("cannot find Slurm's {name}; install Slurm's clients, or set slurm.bin_dir"),
    })
}

/// The installed release. This needs no controller and no usable slurm.conf.
pub fn installed_release(bin_dir: Option<&Path>) -> Result<Release> {
    // The clients may read slurm.conf even to print their version, and `gen-conf >` has just emptied it.
    let minimal = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
    std::fs::write(&minimal, "ClusterName=none\nSlurmctldHost=localhost\n")?;
    let mut scontrol = Command::new(program(bin_dir, "scontrol")?);
    let version = process::run(scontrol.arg("--version").env("SLURM_CONF", minimal.path()), TIME_LIMIT)?;
    version.parse().ok().with_context(|| format!("cannot read Slurm's version from {:?}", version.trim()))
}

/// Lets Slurm's own parser judge a slurm.conf of these lines. A file that it refuses would break every client.
pub fn check_syntax(bin_dir: Option<&Path>, lines: &[Line]) -> Result<()> {
    let file = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
    let lines: Vec<_> = lines.iter().filter(|line| line.declares("Include").is_none()).collect();
    std::fs::write(&file, lines.iter().map(|line| line.text() + "\n").collect::<String>())?;
    let mut scontrol = Command::new(program(bin_dir, "scontrol")?);
    scontrol.args(["show", "hostnames", "x"]).env("SLURM_CONF", file.path());
    let output = process::capture(&mut scontrol, None, TIME_LIMIT)?;
    if output.status.success() {
        return Ok(());
    }
    let number = |rest: &str| rest.split(|it: char| !it.is_ascii_digit()).next()?.parse::<usize>().ok();
    let line =
        output.stderr.split(" line ").skip(1).find_map(|rest| lines.get(number(rest)?.checked_sub(1)?));
    let complaint = output.stderr.lines().next().unwrap_or_default().trim_start_matches("scontrol: error: ");
    let place = line.map_or(String::new(), |line| format!(" at `{}` ({})", line.text(), line.place()));
    bail!(BadInput(format!(
        "Slurm would refuse the new files{place}: {complaint}; correct it in the config, or in your own file"
    )))
}

/// The clients give up by themselves on a controller that does not answer. This limit is for one that hangs.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(90);

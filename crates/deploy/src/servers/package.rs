//! Our own packages: there is no public download, so they are uploaded.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::layout::PROGRAM;
use super::order::VERSION;
use super::remote::Remote;
use azbatch_core::config::deploy::{Deploy, Role};
use azbatch_core::digest::sha256_hex;
use azbatch_core::images;
use azbatch_core::model::BadInput;
use azbatch_sys::fs::read_bytes;

const SIZE_LIMIT: u64 = 512 << 20;
const UPLOADS: &str = "/var/cache/slurm-azbatch";

/// What we must know of a package format before our own program is on the machine.
struct Format {
    extension: &'static str,
    magic: &'static [u8],
    /// A program that only machines with this format have.
    manager: &'static str,
    /// Prints a file's name and version, with a tab between them.
    identify: &'static [&'static str],
    install: &'static [&'static str],
}

const FORMATS: [Format; 2] = [
    Format {
        extension: "deb",
        magic: b"!<arch>\n",
        manager: "/usr/bin/apt-get",
        identify: &["dpkg-deb", "--show"],
        install: &[
            "env",
            "DEBIAN_FRONTEND=noninteractive",
            "NEEDRESTART_SUSPEND=1",
            "apt-get",
            "-qy",
            "-oDPkg::Lock::Timeout=600",
            "install",
            "--reinstall",
            "--allow-downgrades",
            "--no-install-recommends",
        ],
    },
    Format {
        extension: "rpm",
        magic: b"\xed\xab\xee\xdb",
        manager: "/usr/bin/dnf",
        identify: &["rpm", "--query", "--package", "--queryformat=%{NAME}\\t%{VERSION}"],
        install: &["rpm", "--upgrade", "--oldpackage", "--replacepkgs"],
    },
];

pub struct Package {
    format: &'static Format,
    bytes: Vec<u8>,
}

pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Package>> {
    const FIX: &str = "build one with `make deb` or `make rpm`, and list it under `packages` in [deploy]";
    ensure!(!paths.is_empty(), BadInput(format!("the machines need our package: {FIX}")));
    let packages = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>>>();
    let packages = packages.map_err(|error| BadInput(format!("{error:#}; {FIX}")))?;
    for Format { extension, .. } in FORMATS {
        ensure!(
            packages.iter().filter(|package| package.format.extension == extension).count() < 2,
            BadInput(format!(
                "`packages` in [deploy] lists more than one .{extension}; keep that of slurm-azbatch {VERSION}"
            ))
        );
    }
    Ok(packages)
}

/// Refuses, before any server is bought, an image that is known to take a format of which there is no package.
pub fn check_formats(deploy: &Deploy, packages: &[Package]) -> Result<()> {
    for role in Role::ALL.into_iter().filter(|&role| deploy.servers(role).count > 0) {
        let image = images::of_servers(deploy, role);
        let Some(agent) = image.node_agent() else { continue };
        let needed = if agent.contains("ubuntu") { "deb" } else { "rpm" };
        ensure!(
            packages.iter().any(|package| package.format.extension == needed),
            BadInput(format!(
                "{image} takes a .{needed}; build it with `make {needed}`, and list it under `packages` in [deploy]"
            ))
        );
    }
    Ok(())
}

/// Only a server can look inside a package, but `make` puts the name and the version in the file's name too.
fn is_named_as_another(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let version = name.strip_prefix("slurm-azbatch").and_then(|rest| rest.strip_prefix(['_', '-']));
    name.starts_with("azbatch-node")
        || version.is_some_and(|it| {
            it.starts_with(|first: char| first.is_ascii_digit()) && !it.starts_with(VERSION)
        })
}

fn read(path: &Path) -> Result<Package> {
    ensure!(!is_named_as_another(path), "{} is not slurm-azbatch {VERSION}", path.display());
    let bytes = read_bytes(path, SIZE_LIMIT)?;
    let format = FORMATS.iter().find(|format| bytes.starts_with(format.magic));
    Ok(Package { format: format.with_context(|| format!("{} is no .deb or .rpm", path.display()))?, bytes })
}

/// Installs the package that suits the machine, unless this very file was the last one installed.
pub fn install(remote: &Remote, packages: &[Package]) -> Result<()> {
    let Package { format, bytes } = choose(remote, packages)?;
    let (upload, receipt) =
        (format!("{UPLOADS}/slurm-azbatch.{}", format.extension), format!("{UPLOADS}/installed"));
    let digest = sha256_hex(bytes);
    if remote.test(&["grep", "-qsxF", &digest, &receipt])? && remote.test(&["test", "-x", PROGRAM])? {
        return Ok(());
    }
    remote.report("installing slurm-azbatch");
    remote.write(&upload, bytes)?;
    // Installing azbatch-node would remove the hooks and the reconciler of a running cluster.
    let found = remote.run(&[format.identify, &[&upload]].concat()).context("cannot read the package")?;
    ensure!(
        found.starts_with(&format!("slurm-azbatch\t{VERSION}")),
        BadInput(format!(
            "the .{} under `packages` in [deploy] is {}; list that of slurm-azbatch {VERSION}",
            format.extension,
            found.trim().replace('\t', " ")
        ))
    );
    remote.run(&["rm", "-f", &receipt])?;
    remote.run(&[format.install, &[&upload]].concat()).context("cannot install our package")?;
    remote.write(&receipt, digest.as_bytes())
}

fn choose<'a>(remote: &Remote, packages: &'a [Package]) -> Result<&'a Package> {
    for package in packages {
        if remote.test(&["test", "-x", package.format.manager])? {
            return Ok(package);
        }
    }
    Err(BadInput(
        "no file under `packages` in [deploy] suits its image: apt takes a .deb, dnf an .rpm".into(),
    )
    .into())
}

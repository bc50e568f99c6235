//! Mounts, written as lines of fstab: `10.0.0.5:/data /shared nfs vers=4.1`.

use std::fmt;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure as require};
use serde::{Deserialize, Serialize};

use super::packages::{self, Package};
use super::tool::Tool;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mount {
    pub source: String,
    pub target: PathBuf,
    /// The file system's type; `none` for a bind mount.
    pub kind: String,
    pub options: String,
}

impl Mount {
    fn is_bind(&self) -> bool {
        self.options.split(',').any(|option| matches!(option, "bind" | "rbind"))
    }
}

impl FromStr for Mount {
    type Err = anyhow::Error;

    fn from_str(line: &str) -> Result<Self> {
        let fields: Vec<String> = line.split_whitespace().map(|field| field.replace("\\040", " ")).collect();
        let ([source, target, kind, rest @ ..], ..=6) = (&fields[..], fields.len()) else {
            bail!(
                "the mount {line:?} is not `SOURCE FOLDER TYPE [OPTIONS]`, like `10.0.0.5:/data /shared nfs`"
            );
        };
        let options = rest.first().map_or("defaults", String::as_str).to_owned();
        let mount = Self { source: source.clone(), target: target.into(), kind: kind.clone(), options };
        let climbs = mount.target.components().any(|part| part == Component::ParentDir);
        require!(
            mount.target.is_absolute() && mount.target.parent().is_some() && !climbs,
            "the mount {line:?} needs an absolute folder below /, not {target:?}"
        );
        require!(
            !mount.is_bind() || source.starts_with('/'),
            "the bind mount {line:?} needs an absolute source"
        );
        require!(
            !is_nfs(kind) || source.contains(":/"),
            "the NFS mount {line:?} needs a source like server:/folder"
        );
        Ok(mount)
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fields = [&self.source, &*self.target.to_string_lossy(), &self.kind, &self.options];
        f.write_str(&fields.map(|field| field.replace(' ', "\\040")).join(" "))
    }
}

string_form!(Mount);

pub fn ensure(mount: &Mount) -> Result<()> {
    let attach = || {
        fs::create_dir_all(&mount.target)?;
        if is_mounted(mount)? {
            return Ok(());
        }
        if is_nfs(&mount.kind) {
            packages::ensure(&[Package::NFS_CLIENT])?;
        }
        let tool = Tool::new("mount").args(["-t", &mount.kind, "-o", &mount.options]);
        tool.args(["--source", &mount.source, "--target"]).arg(&mount.target).run().map(drop)
    };
    attach().with_context(|| format!("cannot mount {} on {}", mount.source, mount.target.display()))
}

fn is_nfs(kind: &str) -> bool {
    matches!(kind, "nfs" | "nfs4")
}

fn is_mounted(mount: &Mount) -> Result<bool> {
    if mount.is_bind() {
        let identity = |path: &Path| path.metadata().map(|folder| (folder.dev(), folder.ino()));
        return Ok(identity(Path::new(&mount.source))? == identity(&mount.target)?);
    }
    let table = fs::read("/proc/self/mounts").context("cannot read /proc/self/mounts")?;
    is_listed(mount, &mount.target.canonicalize()?, &String::from_utf8_lossy(&table))
}

fn is_listed(wanted: &Mount, target: &Path, table: &str) -> Result<bool> {
    let mut mounts = table.lines().rev().filter_map(|line| line.parse::<Mount>().ok());
    let Some(top) = mounts.find(|mount| mount.target == target) else { return Ok(false) };
    if !(is_nfs(&top.kind) && is_nfs(&wanted.kind)) {
        // The kernel lists a device, not the label or UUID that it was mounted by.
        return Ok(top.kind == wanted.kind || wanted.kind == "auto");
    }
    require!(
        top.source.trim_end_matches('/') == wanted.source.trim_end_matches('/'),
        "{} is mounted there already; unmount it or choose another folder",
        top.source
    );
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_fstab_is_read_and_written_back() {
        let mount: Mount = "nas:/my\\040data\t/shared  nfs vers=4.1,hard 0 0\r".parse().unwrap();
        assert_eq!(mount.source, "nas:/my data");
        assert_eq!(mount.to_string(), "nas:/my\\040data /shared nfs vers=4.1,hard");
        assert_eq!("nas:/a /b nfs".parse::<Mount>().unwrap().options, "defaults");
    }

    #[test]
    fn a_line_that_cannot_be_mounted_is_refused() {
        for line in [
            "",
            "nas:/a /b",
            "nas:/a b nfs",
            "nas:/a / nfs",
            "nas:/a /b/.. nfs",
            "nas /b nfs",
            "a /b none bind",
        ] {
            assert!(line.parse::<Mount>().is_err(), "{line}");
        }
    }

    #[test]
    fn only_the_same_export_counts_as_mounted() {
        let wanted: Mount = "nas:/data/ /shared nfs".parse().unwrap();
        let listed = |table| is_listed(&wanted, &wanted.target, table);
        assert!(listed("/dev/sda1 / ext4 rw 0 0\nnas:/data /shared nfs4 rw 0 0\n").unwrap());
        assert!(!listed("/dev/sdb1 /shared ext4 rw 0 0\n").unwrap());
        assert!(listed("old:/data /shared nfs4 rw 0 0\n").unwrap_err().to_string().contains("old:/data"));
    }
}

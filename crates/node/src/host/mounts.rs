//! Mounts, written as lines of fstab: `10.0.0.5:/data /shared nfs vers=4.1`.

use std::fmt;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure as require};
use serde::{Deserialize, Serialize};

use super::packages::{self, Package};
use super::systemd;
use super::tool::Tool;

/// How long a file server may take to come up. It is less than `boot_timeout`, so that the cause is told.
const PATIENCE: Duration = Duration::from_secs(5 * 60);
const PAUSE: Duration = Duration::from_secs(2);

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

    fn is_remote(&self) -> bool {
        !self.is_bind() && (self.source.contains(':') || self.source.starts_with("//"))
    }

    fn read(line: &str) -> Result<Self> {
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

impl FromStr for Mount {
    type Err = anyhow::Error;

    fn from_str(line: &str) -> Result<Self> {
        // This comes first, because every other error quotes the line.
        if let Some(place) = secret_in(line) {
            bail!(
                "a mount has a secret in {place}, which anyone who may read the Batch pool would see; put it in \
                 a file on the VM that only root can read, and name that with an option such as credentials=FILE"
            );
        }
        Self::read(line)
    }
}

/// Where a line has a password or a key, in words that do not give it away.
fn secret_in(line: &str) -> Option<String> {
    const ENDINGS: [&str; 10] = [
        "password",
        "password2",
        "passwd",
        "passphrase",
        "secret",
        "secretkey",
        "accountkey",
        "accesskey",
        "token",
        "sas",
    ];
    let mut options = line.split([' ', '\t', ',', '?', '&']).filter_map(|word| word.split_once('='));
    let option = options.find(|(name, value)| {
        let name = name.to_ascii_lowercase().replace(['-', '_'], "");
        // SMB takes `user%password`.
        let has_password = matches!(&*name, "user" | "username") && value.contains('%');
        has_password
            || matches!(&*name, "pass" | "pass2" | "sig")
            || ENDINGS.iter().any(|end| name.ends_with(end))
    });
    let authority =
        line.split_whitespace().next().and_then(|source| source.split_once("//")?.1.split('/').next());
    let login =
        authority.and_then(|authority| authority.rsplit_once('@')).filter(|(who, _)| who.contains(':'));
    option.map(|(name, _)| format!("`{name}=`")).or(login.map(|_| "its source".to_owned()))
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
        if mount.is_bind() {
            await_path(Path::new(&mount.source));
        }
        if is_mounted(mount)? {
            return Ok(());
        }
        if is_nfs(&mount.kind) {
            packages::ensure(&[Package::NFS_CLIENT])?;
        }
        let began = Instant::now();
        loop {
            let tool = Tool::new("mount").args(["-t", &mount.kind, "-o", &mount.options]);
            let output = tool.args(["--source", &mount.source, "--target"]).arg(&mount.target).output()?;
            let may_pass = mount.is_remote() && !is_hopeless(&output.stderr) && began.elapsed() < PATIENCE;
            match output.success() {
                Err(error) if may_pass => log::warn!("waiting for {}: {error:#}", mount.source),
                outcome => return outcome.map(drop),
            }
            sleep(PAUSE.max(began.elapsed() / 10));
            if is_mounted(mount)? {
                return Ok(());
            }
        }
    };
    attach().with_context(|| format!("cannot mount {} on {}", mount.source, mount.target.display()))
}

/// A server that is still starting refuses, denies or lacks the folder, so only our own side's faults are final.
fn is_hopeless(error: &str) -> bool {
    ["unknown filesystem type", "bad option", "incorrect mount option"]
        .iter()
        .any(|words| error.contains(words))
}

/// Waits for a path that may be on a share which systemd is still mounting.
pub(crate) fn await_path(path: &Path) {
    let began = Instant::now();
    while !path.exists() && began.elapsed() < PATIENCE && systemd::is_mounting() {
        log::info!("waiting for {}", path.display());
        sleep(PAUSE);
    }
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

/// Whether anything at all is mounted on the folder.
pub(crate) fn is_a_mount_point(folder: &Path) -> Result<bool> {
    let (folder, table) = (folder.canonicalize()?, fs::read("/proc/self/mounts")?);
    Ok(String::from_utf8_lossy(&table).lines().flat_map(Mount::read).any(|mount| mount.target == folder))
}

fn is_listed(wanted: &Mount, target: &Path, table: &str) -> Result<bool> {
    let mut mounts = table.lines().rev().filter_map(|line| Mount::read(line).ok());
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
    fn a_secret_is_refused_with_the_fix_and_without_being_shown() {
        let options =
            ["password=", "PASS=", "password2=", "username=me%", "secret=", "--account-key=", "sas_token="];
        let lines = options.map(|option| format!("//nas/a /b cifs vers=3.0,{option}hunter2"));
        let others = [
            "https://me:hunter2@nas/a /b davfs",
            "https://nas/a?sv=1&sig=hunter2 /b x",
            "//nas/a password=hunter2",
        ];
        for line in lines.iter().map(String::as_str).chain(others) {
            let error = line.parse::<Mount>().unwrap_err().to_string();
            assert!(error.contains("credentials=FILE") && !error.contains("hunter2"), "{line}: {error}");
        }
        for line in [
            "//nas/a /b cifs credentials=/key,user=me",
            "m:/ /b ceph secretfile=/key",
            "me@nas:/a /b fuse.sshfs",
        ] {
            assert!(line.parse::<Mount>().is_ok(), "{line}");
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

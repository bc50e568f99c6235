//! The cluster's munge key, and a munged that uses it.

use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure as require};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::tool::Tool;
use super::{files, systemd, users};

pub(crate) const KEY_FILE: &str = "/etc/munge/munge.key";
const UNIT: &str = "munge.service";

/// Exists from the moment that the key changes until munged has been restarted on it.
const RESTART_OWED: &str = "/run/azbatch-munge-restart";

/// munged refuses a key under 32 bytes. It takes any longer file, but one this long is a mistake.
const KEY_BYTES: std::ops::RangeInclusive<usize> = 32..=65_536;

#[derive(Clone, PartialEq, Eq)]
pub struct Key(Vec<u8>);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Key(hidden)")
    }
}

impl Key {
    pub fn new(bytes: Vec<u8>) -> Result<Self> {
        let (least, most) = KEY_BYTES.into_inner();
        require!(
            KEY_BYTES.contains(&bytes.len()),
            "a munge key has {least} to {most} bytes; make one with mungekey"
        );
        Ok(Self(bytes))
    }

    /// Refuses a file that a job could read too. Its owner may be root or munge.
    pub fn from_file(path: &Path) -> Result<Self> {
        let read = || {
            require!(path.metadata()?.is_file(), "it is not a file");
            let file = File::open(path)?;
            let (owner, mode) = file.metadata().map(|found| (found.uid(), found.mode() & 0o777))?;
            require!(mode & 0o077 == 0, "others may read it (mode {mode:o}); run `chmod 600` on it");
            let trusted = owner == 0 || users::look_up("munge")?.is_some_and(|(munge, _)| munge == owner);
            require!(trusted, "it belongs to uid {owner}; run `chown root` on it");
            let mut bytes = Vec::new();
            file.take(*KEY_BYTES.end() as u64 + 1).read_to_end(&mut bytes)?;
            Self::new(bytes)
        };
        read().with_context(|| format!("cannot use the munge key {}", path.display()))
    }

    /// The form that a key has in Key Vault. Line breaks, which `base64` adds, are ignored.
    pub fn from_base64(text: &str) -> Result<Self> {
        // The decoder's own error would quote a byte of the secret.
        match BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()) {
            Ok(bytes) => Self::new(bytes),
            Err(_) => bail!("the munge key is not base64; store the output of `base64 munge.key`"),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.0)
    }
}

/// Leaves munged running on this key.
///
/// An image may boot with munged on a key of its own, so another key does mean a restart, but
/// never under a running Slurm daemon.
pub fn ensure(key: &Key) -> Result<()> {
    let owner = users::look_up("munge")?.context("there is no user munge; install munge first")?;
    let (key_file, restart_owed) = (Path::new(KEY_FILE), Path::new(RESTART_OWED));
    if !fs::read(key_file).is_ok_and(|installed| installed == key.0) {
        if let Some(daemon) = running_slurm_daemon().filter(|_| answers().is_ok()) {
            bail!("{daemon} is running with another munge key; stop it first, or replace this machine");
        }
        files::ensure(restart_owed, b"", 0o600)?;
    }
    files::ensure_folder(Path::new("/etc/munge"), 0o700, owner)?;
    files::ensure_owned(key_file, &key.0, 0o600, owner)?;
    if restart_owed.exists() {
        systemd::restart(UNIT)?;
        fs::remove_file(restart_owed).with_context(|| format!("cannot remove {RESTART_OWED}"))?;
    } else if answers().is_err() {
        systemd::ensure_started(UNIT)?;
    }
    systemd::enable(UNIT)?;
    wait_until_it_answers()
}

/// Without munged a node cannot even tell Slurm that it is sick, so one that has ended is started again.
pub(crate) fn ensure_it_answers() -> Result<()> {
    answers()
        .or_else(|_| systemd::ensure_started(UNIT).and_then(|()| answers()))
        .context("munged does not answer")
}

fn answers() -> Result<()> {
    Tool::new("munge").arg("--no-input").run().map(drop)
}

fn wait_until_it_answers() -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    while answers().is_err() && Instant::now() < deadline {
        sleep(Duration::from_millis(50));
    }
    answers().context("munged was started but does not answer")
}

fn running_slurm_daemon() -> Option<String> {
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let read = |name| fs::read_to_string(process.path().join(name)).ok();
        let name = read("comm")?.trim_end().to_owned();
        let is_slurms = matches!(&*name, "slurmd" | "slurmstepd" | "slurmctld" | "slurmdbd");
        // A process that has ended has no arguments, and `slurmstepd infinity` only holds a control group open.
        let is_at_work =
            || read("cmdline").is_some_and(|words| !words.is_empty() && !words.contains("infinity"));
        (is_slurms && is_at_work()).then_some(name)
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn base64_is_read_as_the_base64_program_wraps_it() {
        let key = Key::new((0..128).collect()).unwrap();
        let text = key.to_base64();
        assert_eq!(Key::from_base64(&format!("{}\r\n{}\n", &text[..76], &text[76..])).unwrap(), key);
    }

    #[test]
    fn a_bad_key_is_refused_without_being_shown() {
        for text in ["", "c2hvcnQ=", "hunter2!"] {
            let error = format!("{:#}", Key::from_base64(text).unwrap_err());
            assert!(error.contains("munge key") && !error.contains("hunter"), "{error}");
        }
    }

    #[test]
    fn a_key_file_that_others_may_read_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, [7; 128]).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
        assert!(format!("{:#}", Key::from_file(file.path()).unwrap_err()).contains("chmod 600"));
    }
}

//! The options of `node-agent start`.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::host::metadata;
use crate::host::mounts::Mount;
use crate::host::users::User;
use azbatch_azure::DEFAULT_METADATA_URL;
use azbatch_core::config::values::parse_time;
use azbatch_core::model::announcement;
use azbatch_core::release::Release;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The controller's ClusterName
    #[arg(long, value_name = "NAME", value_parser = word)]
    pub(super) cluster: String,
    /// A controller, as in SlurmctldHost; repeat it for backups, the primary first
    #[arg(long = "controller", value_name = "NAME(ADDRESS)", required = true)]
    pub(super) controllers: Vec<ControllerHost>,
    /// The controllers' SlurmctldPort
    #[arg(long, value_name = "PORT", default_value_t = 6817)]
    pub(super) controller_port: u16,
    /// The UDP port on which this VM is told its name
    #[arg(long, default_value_t = announcement::DEFAULT_PORT)]
    pub(super) port: u16,
    /// Take the munge key from this file, which only root may read [default: keep the image's key]
    #[arg(long, value_name = "FILE", conflicts_with = "munge_key_secret")]
    pub(super) munge_key_file: Option<PathBuf>,
    /// Take the munge key, in base64, from this Key Vault secret
    #[arg(long, value_name = "https://VAULT/secrets/NAME")]
    pub(super) munge_key_secret: Option<SecretUrl>,
    /// The managed identity that may read the secret, if the pool has several
    #[arg(long, value_name = "CLIENT_ID")]
    pub(super) identity: Option<String>,
    /// Trust the authorities in this PEM file when asking Key Vault
    #[arg(long, value_name = "FILE")]
    pub(super) ca_file: Option<PathBuf>,
    /// The controller's Slurm release, for when it does not say so itself
    #[arg(long, value_name = "RELEASE")]
    pub(super) slurm_version: Option<Release>,
    /// Where Slurm's commands are; slurmd is there or in ../sbin [default: the usual places]
    #[arg(long, value_name = "DIR")]
    pub(super) slurm_bin_dir: Option<PathBuf>,
    /// Mount a file system, given as a line of fstab; may be repeated
    #[arg(long = "mount", value_name = "SOURCE DIR TYPE [OPTIONS]")]
    pub(super) mounts: Vec<Mount>,
    /// Give a user the ids that it has on the controller; may be repeated
    #[arg(long = "user", value_name = "NAME:UID[:GID[:HOME]]")]
    pub(super) users: Vec<User>,
    /// Admit this user by SSH at any time, and all others only while they have a job here; may be repeated
    #[arg(long = "admin", value_name = "NAME", value_parser = login_name)]
    pub(super) admins: Vec<String>,
    /// Refuse SSH to any --user whose name is no longer a line of this file
    #[arg(long, value_name = "FILE")]
    pub(super) users_file: Option<PathBuf>,
    /// Run the site's own program, as root, once mounts, users, Slurm and munge are in place
    #[arg(long, value_name = "FILE")]
    pub(super) script: Option<PathBuf>,
    /// Run the site's own check, as root, with every check of the VM's health
    #[arg(long, value_name = "FILE")]
    pub(super) health_script: Option<PathBuf>,
    /// How often the VM's health is checked, or "never"
    #[arg(long, value_name = "TIME", default_value = "1m")]
    pub(super) health_interval: HealthInterval,
    /// One more argument for slurmd; may be repeated
    #[arg(long = "slurmd-arg", value_name = "ARGUMENT", allow_hyphen_values = true)]
    pub(super) slurmd_args: Vec<String>,
    /// What jobs are sent when Azure announces an eviction, or "none"
    ///
    /// A job that ends on the signal is not requeued. The default is ignored by any job that does
    /// not ask for it.
    #[arg(long, value_name = "SIGNAL", default_value = "URG")]
    pub(super) eviction_signal: EvictionSignal,
    /// Azure's instance metadata service, which is closed to all but root
    #[arg(long, value_name = "URL", default_value = DEFAULT_METADATA_URL)]
    pub(super) metadata_url: MetadataUrl,
}

/// Text that cannot become syntax in slurm.conf or on slurmd's command line.
fn word(text: &str) -> Result<String, String> {
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
    if plain && !text.is_empty() && !text.starts_with('-') {
        Ok(text.to_owned())
    } else {
        Err(format!("{text:?} is not a name or an address; use letters, digits, '-', '_' and '.'"))
    }
}

/// A directory's names may have a domain in them, as `ada@example.org` does.
fn login_name(text: &str) -> Result<String, String> {
    let fits = !text.is_empty() && !text.contains(|c: char| c.is_control() || ":,".contains(c));
    fits.then(|| text.to_owned())
        .ok_or_else(|| format!("{text:?} is not a user's name; give one name, without ids"))
}

/// `name` or `name(address)`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ControllerHost {
    pub name: String,
    pub address: String,
}

impl FromStr for ControllerHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let split = text.strip_suffix(')').and_then(|rest| rest.split_once('('));
        let (name, address) = split.unwrap_or((text, text));
        Ok(ControllerHost { name: word(name)?, address: word(address)? })
    }
}

impl fmt::Display for ControllerHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.name, self.address)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SecretUrl {
    pub vault: String,
    pub name: String,
}

impl FromStr for SecretUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim_end_matches('/').split_once("/secrets/") {
            Some((vault, name)) if vault.contains("://") && word(name).is_ok() => {
                Ok(SecretUrl { vault: vault.to_owned(), name: name.to_owned() })
            }
            _ => Err("write the secret as https://VAULT.vault.azure.net/secrets/NAME, without a version"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct MetadataUrl {
    pub url: String,
    pub address: IpAddr,
}

impl FromStr for MetadataUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = metadata::address_in(text).ok_or(
            "write the metadata URL as http://ADDRESS[:PORT], since a firewall rule needs an IP address",
        )?;
        Ok(MetadataUrl { url: text.trim_end_matches('/').to_owned(), address })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct HealthInterval(pub Option<Duration>);

impl FromStr for HealthInterval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if ["never", "infinite"].iter().any(|word| word.eq_ignore_ascii_case(text.trim())) {
            return Ok(HealthInterval(None));
        }
        match parse_time(text.trim())? {
            time if time < Duration::from_secs(1) => {
                Err("that is under a second; give a time such as \"1m\", or \"never\"".into())
            }
            time => Ok(HealthInterval(Some(time))),
        }
    }
}

/// A signal's name without `SIG`, as scancel takes it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct EvictionSignal(pub Option<String>);

impl FromStr for EvictionSignal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const OFFERED: [&str; 7] = ["URG", "USR1", "USR2", "TERM", "INT", "HUP", "CONT"];
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        if name == "NONE" {
            Ok(EvictionSignal(None))
        } else if OFFERED.contains(&name) {
            Ok(EvictionSignal(Some(name.to_owned())))
        } else {
            Err("the eviction signal must be URG, USR1, USR2, TERM, INT, HUP, CONT or none")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_without_an_address_is_reached_by_its_name() {
        assert_eq!("head".parse::<ControllerHost>().unwrap().to_string(), "head(head)");
        assert_eq!("head(10.0.0.4)".parse::<ControllerHost>().unwrap().address, "10.0.0.4");
        for wrong in ["", "head(", "head()", "a,b", "head\nSlurmUser=x", "-V"] {
            assert!(wrong.parse::<ControllerHost>().is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn a_secret_is_a_vault_and_a_name() {
        let secret: SecretUrl = "https://v.example/secrets/munge-key/".parse().unwrap();
        assert_eq!((secret.vault.as_str(), secret.name.as_str()), ("https://v.example", "munge-key"));
        for wrong in ["munge-key", "https://v.example/secrets/", "https://v.example/secrets/a/0123"] {
            assert!(wrong.parse::<SecretUrl>().is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn the_metadata_service_is_named_by_its_address() {
        assert_eq!(
            "http://10.9.0.1:81/".parse::<MetadataUrl>().unwrap().address,
            IpAddr::from([10, 9, 0, 1])
        );
        assert!("http://metadata.example".parse::<MetadataUrl>().is_err());
    }

    #[test]
    fn a_signal_is_read_in_any_usual_spelling() {
        assert_eq!("sigusr1".parse(), Ok(EvictionSignal(Some("USR1".into()))));
        assert_eq!("None".parse(), Ok(EvictionSignal(None)));
        assert!("KILL".parse::<EvictionSignal>().is_err());
    }
}

//! The `[agent]` table: how `node-agent` reaches a VM, and what it does there.
//!
//! Paths are those of the VM. Most values become options of the agent, whose own parser checks them
//! when a start task is built.

use core::net::IpAddr;
use std::num::NonZeroU16;

use http::Uri;
use serde::Deserialize;

use crate::model::announcement;

/// Where the azbatch-node package puts the agent.
const PACKAGED: &str = "/usr/libexec/slurm-azbatch/node-agent";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "AgentOptions")]
pub struct AgentConfig {
    /// The UDP port on which a VM is told its name.
    pub port: u16,
    pub delivery: Delivery,
    pub options: AgentOptions,
}

/// How the agent's binary reaches a VM.
#[derive(Clone, Debug, PartialEq)]
pub enum Delivery {
    Image(String),
    /// A relative path is below the folder of the pool's own mounts.
    Share {
        path: String,
        sha256: Option<String>,
    },
    /// Batch downloads it, as `identity` (a resource id) if there is one.
    Url {
        url: String,
        sha256: String,
        identity: Option<String>,
    },
}

impl Default for AgentConfig {
    fn default() -> Self {
        AgentOptions::default().with(Delivery::Image(PACKAGED.into()))
    }
}

/// The table as it is written. Its private keys are resolved into [`AgentConfig`]'s `port` and `delivery`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentOptions {
    port: Option<NonZeroU16>,
    binary: Option<String>,
    share: Option<String>,
    url: Option<String>,
    url_identity: Option<String>,
    sha256: Option<String>,
    pub munge_key_file: Option<String>,
    pub munge_key_secret: Option<String>,
    pub identity: Option<String>,
    pub ca_file: Option<String>,
    /// Lines of fstab.
    pub mounts: Vec<String>,
    /// Each is `name:uid[:gid[:home]]`.
    pub users: Vec<String>,
    pub admins: Vec<String>,
    pub users_file: Option<String>,
    pub script: Option<String>,
    pub health_script: Option<String>,
    pub health_interval: Option<String>,
    pub slurm_bin_dir: Option<String>,
    pub slurmd_args: Vec<String>,
    pub eviction_signal: Option<String>,
    pub metadata_url: Option<String>,
}

impl TryFrom<AgentOptions> for AgentConfig {
    type Error = String;

    fn try_from(table: AgentOptions) -> Result<Self, String> {
        if table.munge_key_file.is_some() && table.munge_key_secret.is_some() {
            return Err("[agent] has both munge_key_file and munge_key_secret; keep one".into());
        }
        let paths = [
            ("binary", &table.binary),
            ("munge_key_file", &table.munge_key_file),
            ("ca_file", &table.ca_file),
            ("users_file", &table.users_file),
            ("health_script", &table.health_script),
            ("slurm_bin_dir", &table.slurm_bin_dir),
        ];
        if let Some((key, _)) =
            paths.iter().find(|(_, path)| path.as_ref().is_some_and(|path| !path.starts_with('/')))
        {
            return Err(format!("[agent] {key} is a path on the VM; write it in full, starting with /"));
        }
        let delivery = table.delivery()?;
        Ok(table.with(delivery))
    }
}

impl AgentOptions {
    fn delivery(&self) -> Result<Delivery, &'static str> {
        let sha256 = self.sha256.as_deref().map(checksum).transpose()?;
        if self.url_identity.is_some() && self.url.is_none() {
            return Err("[agent] url_identity is for downloading the agent; add url, or remove it");
        }
        match (&self.binary, &self.share, &self.url, sha256) {
            (binary, None, None, None) => Ok(Delivery::Image(binary.clone().unwrap_or(PACKAGED.into()))),
            (_, None, None, Some(_)) => {
                Err("[agent] sha256 checks an agent from a share or a url; add one, or remove it")
            }
            (None, Some(path), None, sha256) => Ok(Delivery::Share { path: path.clone(), sha256 }),
            (None, None, Some(url), Some(sha256)) => {
                check_url(url)?;
                Ok(Delivery::Url { url: url.clone(), sha256, identity: self.url_identity.clone() })
            }
            (None, None, Some(_), None) => {
                Err("[agent] url needs sha256; add what `sha256sum node-agent` prints")
            }
            _ => Err("[agent] has more than one of binary, share and url; keep one"),
        }
    }

    fn with(self, delivery: Delivery) -> AgentConfig {
        AgentConfig { port: self.port.map_or(announcement::DEFAULT_PORT, u16::from), delivery, options: self }
    }
}

/// Also takes a whole line of `sha256sum`'s.
fn checksum(text: &str) -> Result<String, &'static str> {
    let digits = text.split_whitespace().next().unwrap_or_default();
    let valid = digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    valid
        .then(|| digits.to_ascii_lowercase())
        .ok_or("[agent] sha256 must be the 64 digits that `sha256sum node-agent` prints")
}

fn check_url(url: &str) -> Result<(), &'static str> {
    let uri: Uri = url.parse().map_err(|_| "[agent] url is not a URL; write it as https://HOST/PATH")?;
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    let signed = uri.query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("sig=")));
    if signed || uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        return Err(
            "[agent] url holds a secret, which anyone who may read the pool would see; use url_identity",
        );
    }
    match uri.scheme_str() {
        Some("https") => Ok(()),
        Some("http") if loopback => Ok(()),
        _ => Err("[agent] url must start with https://"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<AgentConfig, String> {
        let text = text.replace("SUM", &"Ab".repeat(32));
        toml::from_str(&text).map_err(|error| error.message().to_owned())
    }

    #[test]
    fn an_empty_table_means_the_packaged_agent() {
        assert_eq!(read(""), Ok(AgentConfig::default()));
    }

    #[test]
    fn a_checksum_may_be_pasted_with_its_file_name() {
        let delivery = read("share = 'a'\nsha256 = 'SUM  node-agent'").unwrap().delivery;
        assert_eq!(delivery, Delivery::Share { path: "a".into(), sha256: Some("ab".repeat(32)) });
    }

    #[test]
    fn each_mistake_names_its_key() {
        for (text, cause) in [
            ("url = 'https://a.example/agent'", "url needs sha256"),
            ("url = 'http://a.example/agent'\nsha256 = 'SUM'", "must start with https://"),
            ("url = 'https://a.example/agent?sv=1&sig=x'\nsha256 = 'SUM'", "url holds a secret"),
            ("url = 'https://me:word@a.example/agent'\nsha256 = 'SUM'", "url holds a secret"),
            ("share = '/a'\nsha256 = 'abc'", "sha256 must be the 64 digits"),
            ("sha256 = 'SUM'", "sha256 checks an agent from"),
            ("binary = '/a'\nshare = '/b'", "more than one of"),
            ("binary = 'node-agent'", "binary is a path on the VM"),
            ("url_identity = 'x'", "url_identity is for"),
            ("munge_key_file = '/a'\nmunge_key_secret = 'b'", "keep one"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}

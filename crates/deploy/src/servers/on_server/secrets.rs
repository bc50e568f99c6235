//! The munge key and the database's password: made once, on the primary controller, and never changed.
//!
//! Both are kept on the controllers' share. The key is also in Key Vault, for the other machines.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use ring::rand::{SystemRandom, generate};

use super::service;
use super::steps::Step;
use crate::servers::layout::{self, CA_FILE, MUNGE_SECRET, PROGRAM};
use crate::servers::order::VaultAccess;
use azbatch_azure::Vault;
use azbatch_core::digest::sha256_hex;
use azbatch_node::host::munge::Key;
use azbatch_node::host::{files, metadata};

fn stored(name: &str) -> PathBuf {
    Path::new(layout::CONTROL_MOUNT).join(layout::SECRETS).join(name)
}

fn random_bytes() -> Result<[u8; 128]> {
    generate(&SystemRandom::new())
        .map(|random| random.expose())
        .map_err(|_| anyhow!("the kernel gives no random bytes"))
}

/// The key that either place has, or else a new one. Afterwards both have it.
pub fn establish_munge_key(access: &VaultAccess, step: Step) -> Result<Key> {
    let (vault, path) = (open(access)?, stored("munge.key"));
    let in_vault = read_vault(&vault, step)?;
    if !path.try_exists()? {
        let key = in_vault.clone().map_or_else(|| Key::new(random_bytes()?.into()), Ok)?;
        files::ensure(&path, key.bytes(), 0o600)?;
    }
    let key = Key::from_file(&path)?;
    match in_vault {
        None => vault
            .set_secret(MUNGE_SECRET, &key.to_base64())
            .context("cannot put the munge key in Key Vault")?,
        Some(other) if other != key => bail!(
            "{} is not the key in the secret {MUNGE_SECRET} of {}; neither was changed, so make them the same",
            path.display(),
            access.url
        ),
        Some(_) => {}
    }
    Ok(key)
}

pub fn fetch_munge_key(access: &VaultAccess, step: Step) -> Result<Key> {
    let key = read_vault(&open(access)?, step)?;
    key.with_context(|| format!("{} has no secret {MUNGE_SECRET}; set up the controllers first", access.url))
}

fn open(access: &VaultAccess) -> Result<Vault> {
    let ca_file = access.ca.is_some().then_some(Path::new(CA_FILE));
    if let Some(ca) = &access.ca {
        files::ensure(Path::new(CA_FILE), ca.as_bytes(), 0o644)?;
    }
    Ok(Vault::new(&access.url, &access.metadata_url, Some(&access.client_id), ca_file)?)
}

fn read_vault(vault: &Vault, step: Step) -> Result<Option<Key>> {
    let secret = service::await_role("Key Vault", step, || Ok(vault.secret(MUNGE_SECRET)?));
    let secret = secret.context("cannot read the munge key from Key Vault")?;
    secret.as_deref().map(Key::from_base64).transpose()
}

/// Hexadecimal, so it needs no quoting in SQL or in slurmdbd.conf.
pub fn database_password() -> Result<String> {
    let path = stored("database-password");
    if !path.try_exists()? {
        files::ensure(&path, sha256_hex(&random_bytes()?).as_bytes(), 0o600)?;
    }
    let password = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    match password.trim() {
        word if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric()) => Ok(word.to_owned()),
        _ => bail!("{} must hold letters and digits only; remove it to get a new password", path.display()),
    }
}

/// Keeps users from the machine's identity, now and from early in every boot.
pub fn close_metadata(access: &VaultAccess, except_uid: Option<u32>) -> Result<()> {
    metadata::keep_closed(&format!("{PROGRAM} machine close-metadata"), access.metadata_address, except_uid)
}

//! Key Vault secrets, reached with the VM's managed identity.

use std::path::Path;

use serde::Deserialize;
use serde_json::json;
use ureq::http::Method;

use super::api_versions;
use super::backoff::LONG_RETRY_TIME;
use super::error::{Result, found};
use super::http::Request;
use super::service::Service;
use super::url;
use azbatch_core::model::{Account, Auth};

pub struct Vault {
    service: Service,
}

impl Vault {
    /// `vault_url` is `https://NAME.vault.azure.net`. `identity` is a client id or a resource id.
    pub fn new(
        vault_url: &str,
        metadata_url: &str,
        identity: Option<&str>,
        ca_file: Option<&Path>,
    ) -> Result<Vault> {
        let vm = Account {
            auth: Auth::ManagedIdentity,
            client_id: identity.map(str::to_owned),
            metadata_url: Some(metadata_url.to_owned()),
            ca_file: ca_file.map(Path::to_owned),
            ..Account::default()
        };
        Ok(Vault { service: Service::new(&vm, vault_url, Some(&audience(vault_url)?), LONG_RETRY_TIME)? })
    }

    /// `name` may end in `/VERSION`. `None` means that the vault says there is no such secret.
    pub fn secret(&self, name: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Secret {
            value: String,
        }
        let reply = found(self.service.send(&Request::get(&self.url(name))?))?;
        reply.map(|reply| Ok(reply.secret_json::<Secret>()?.value)).transpose()
    }

    pub fn set_secret(&self, name: &str, value: &str) -> Result<()> {
        let request =
            Request::new(Method::PUT, &self.url(name))?.body("application/json", json!({ "value": value }));
        self.service.send(&request.repeatable()).map(drop)
    }

    fn url(&self, name: &str) -> String {
        self.service
            .url(&format!("/secrets/{}", url::escape_path(name)), &[("api-version", api_versions::SECRETS)])
    }
}

/// In every cloud, tokens are for the vault's host name less its first label.
fn audience(vault_url: &str) -> Result<String> {
    let uri = url::parse(vault_url)?;
    let domain = uri.host().and_then(|host| host.split_once('.')).map(|(_, domain)| domain);
    Ok(format!(
        "https://{}",
        domain.filter(|domain| domain.starts_with("vault.")).unwrap_or("vault.azure.net")
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_vaults_name_tells_its_cloud() {
        assert_eq!(super::audience("https://site.vault.azure.cn/").unwrap(), "https://vault.azure.cn");
        assert_eq!(super::audience("http://127.0.0.1:80").unwrap(), "https://vault.azure.net");
    }
}

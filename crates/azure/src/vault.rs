//! Key Vault secrets, reached with the VM's managed identity.

use std::path::Path;

use serde::Deserialize;
use serde_json::json;
use ureq::http::Method;

use super::auth::Credential;
use super::error::{Result, found};
use super::http::{Http, Request};
use super::retry::Patience;
use super::service::Service;
use super::url;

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
        let credential = Credential::managed_identity(metadata_url, identity, &resource(vault_url)?);
        Ok(Vault {
            service: Service::new(vault_url, Http::new(None, ca_file)?, credential, Patience::MODERATE),
        })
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
        self.service.url(&format!("/secrets/{}", url::escape_path(name)), &[("api-version", "7.4")])
    }
}

/// In every cloud, tokens are for the vault's host name less its first label.
fn resource(vault_url: &str) -> Result<String> {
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
        assert_eq!(super::resource("https://site.vault.azure.cn/").unwrap(), "https://vault.azure.cn");
        assert_eq!(super::resource("http://127.0.0.1:80").unwrap(), "https://vault.azure.net");
    }
}

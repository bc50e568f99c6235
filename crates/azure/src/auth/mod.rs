//! Proving who we are. Secrets are read from their files at each use, so they can be rotated in place.

mod azure_cli;
mod shared_key;
mod tokens;

use std::path::PathBuf;

use self::tokens::{Proof, Source, Tokens};
use super::clouds::Addresses;
use super::error::{Error, Result};
use super::http::{Http, Request};
use super::url;
use azbatch_core::model::{Account, Auth};

pub(super) enum Credential {
    Anonymous,
    SharedKey { account: String, key: SecretFile },
    Bearer(Box<Tokens>),
}

impl Credential {
    /// `resource` names the service that tokens are for.
    pub fn new(account: &Account, resource: &str, http: &Http) -> Result<Credential> {
        let addresses = Addresses::of(account);
        let missing = |key: &str| Error::Setting(format!("[batch.{}] needs {key} to sign in", account.name));
        let file = |key, path: &Option<PathBuf>| {
            path.clone().map(|path| SecretFile { key, path }).ok_or_else(|| missing(key))
        };
        let application = |proof| {
            let tenant = account.tenant_id.as_deref().ok_or_else(|| missing("tenant_id"))?;
            Ok(Source::Application {
                http: http.clone(),
                url: format!("{}/{}/oauth2/v2.0/token", addresses.authority, url::escape(tenant)),
                client_id: account.client_id.clone().ok_or_else(|| missing("client_id"))?,
                proof,
            })
        };
        let source = match account.auth {
            Auth::SharedKey => {
                let key = file("key_file", &account.key_file)?;
                return Ok(Credential::SharedKey { account: account.account_name.clone(), key });
            }
            Auth::ManagedIdentity => {
                return Ok(Credential::managed_identity(
                    addresses.metadata,
                    account.client_id.as_deref(),
                    resource,
                ));
            }
            Auth::ClientSecret => {
                application(Proof::Secret(file("client_secret_file", &account.client_secret_file)?))?
            }
            Auth::WorkloadIdentity => {
                application(Proof::Assertion(file("token_file", &account.token_file)?))?
            }
            Auth::AzureCli => {
                Source::AzureCli { program: account.az_path.clone(), tenant: account.tenant_id.clone() }
            }
        };
        Ok(Credential::Bearer(Box::new(Tokens::new(source, resource))))
    }

    /// `identity` is a client id or a resource id. It is needed when the VM has several identities.
    pub fn managed_identity(metadata_url: &str, identity: Option<&str>, resource: &str) -> Credential {
        let source = Source::ManagedIdentity {
            http: Http::for_metadata(),
            base: metadata_url.to_owned(),
            identity: identity.map(str::to_owned),
        };
        Credential::Bearer(Box::new(Tokens::new(source, resource)))
    }

    pub fn authorize(&self, request: Request) -> Result<Request> {
        match self {
            Credential::Anonymous => Ok(request),
            Credential::Bearer(tokens) => {
                Ok(request.header("authorization", format!("Bearer {}", tokens.get()?)))
            }
            Credential::SharedKey { account, key } => {
                let now = jiff::Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT");
                let request = request.header("ocp-date", now.to_string());
                let value = shared_key::authorization(account, &key.read()?, &request)
                    .ok_or_else(|| key.unusable("not base64; it must hold just the account's key"))?;
                Ok(request.header("authorization", value))
            }
        }
    }

    /// Drops a token that was turned down. Says whether signing in afresh could help.
    pub fn forget(&self) -> bool {
        match self {
            Credential::Bearer(tokens) => tokens.forget(),
            Credential::Anonymous | Credential::SharedKey { .. } => false,
        }
    }
}

pub(super) struct SecretFile {
    /// The config key that names the file.
    key: &'static str,
    path: PathBuf,
}

impl SecretFile {
    fn read(&self) -> Result<String> {
        azbatch_sys::fs::read_secret(&self.path)
            .map_err(|error| Error::Credential(format!("{}: {error:#}", self.key)))
    }

    fn unusable(&self, cause: impl std::fmt::Display) -> Error {
        Error::Credential(format!("{} {}: {cause}", self.key, self.path.display()))
    }
}

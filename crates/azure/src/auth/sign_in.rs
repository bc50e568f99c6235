//! Getting one access token through `azure_identity`.

use std::path::PathBuf;
use std::sync::Arc;

use azure_core::credentials::{AccessToken, Secret, TokenCredential};
use azure_core::http::ClientMethodOptions;
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientAssertion, ClientAssertionCredential,
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
};

use super::azure_cli::AzProgram;
use super::sdk_transport::SdkTransport;
use crate::error::{Error, Result, one_line};
use crate::http::Http;
use azbatch_core::model::{Account, Auth};

/// `key` is the config key that names the file. It is read at each use, so that it can be rotated in place.
pub(super) fn read_secret(key: &str, path: &Option<PathBuf>) -> Result<String> {
    let path = path.as_ref().ok_or_else(|| Error::Setting(format!("signing in needs {key}")))?;
    azbatch_sys::fs::read_secret(path).map_err(|error| Error::Credential(format!("{key}: {error:#}")))
}

/// An SDK credential keeps its secret and its token, even one that Azure has turned down. Each call
/// therefore makes a new credential, from the secret that the file holds now.
pub(super) fn fetch_token(account: &Account, scope: &str, http: &Http) -> Result<AccessToken> {
    let secret = match account.auth {
        Auth::ClientSecret => read_secret("client_secret_file", &account.client_secret_file)?,
        Auth::WorkloadIdentity => read_secret("token_file", &account.token_file)?,
        Auth::ManagedIdentity | Auth::AzureCli | Auth::SharedKey => String::new(),
    };
    let credential = sdk_credential(account, secret.clone().into(), http)
        .map_err(|error| Error::Credential(one_line(&error.to_string())))?;
    let failure = match pollster::block_on(credential.get_token(&[scope], None)) {
        Ok(access) if !access.token.secret().is_empty() => return Ok(access),
        reply => reply.err().and_then(our_error_within),
    };
    Err(match failure {
        Some(Error::Credential(cause)) if !secret.is_empty() => {
            Error::Credential(cause.replace(&secret, "***"))
        }
        Some(error) => error,
        // The SDK could not read the answer. Its message is left out, because it may quote a token.
        None if account.auth == Auth::AzureCli => {
            Error::Credential("az printed no access token and expiry; it must be 2.54 or later".into())
        }
        None => Error::Credential("the reply holds no access token and expiry".into()),
    })
}

fn sdk_credential(
    account: &Account,
    secret: Secret,
    http: &Http,
) -> azure_core::Result<Arc<dyn TokenCredential>> {
    let client_options = SdkTransport::client_options(account, http);
    let tenant = account.tenant_id.clone().unwrap_or_default();
    let client = account.client_id.clone().unwrap_or_default();
    Ok(match account.auth {
        Auth::ManagedIdentity => {
            let user_assigned_id = account.client_id.clone().map(|id| {
                if id.starts_with('/') {
                    UserAssignedId::ResourceId(id)
                } else {
                    UserAssignedId::ClientId(id)
                }
            });
            let options = ManagedIdentityCredentialOptions { user_assigned_id, client_options };
            ManagedIdentityCredential::new(Some(options))?
        }
        Auth::ClientSecret => {
            let options = ClientSecretCredentialOptions { client_options };
            ClientSecretCredential::new(&tenant, client, secret, Some(options))?
        }
        Auth::WorkloadIdentity => {
            let options = ClientAssertionCredentialOptions { client_options };
            ClientAssertionCredential::new(tenant, client, FederatedToken(secret), Some(options))?
        }
        Auth::AzureCli => AzureCliCredential::new(Some(AzureCliCredentialOptions {
            tenant_id: account.tenant_id.clone(),
            executor: Some(Arc::new(AzProgram(account.az_path.clone()))),
            subscription: None,
        }))?,
        Auth::SharedKey => unreachable!("a shared key signs each request, and needs no token"),
    })
}

/// The error that [`SdkTransport`] or [`AzProgram`] gave the SDK, which wraps it in several of its own.
fn our_error_within(error: azure_core::Error) -> Option<Error> {
    anyhow::Chain::new(&error).find_map(|cause| {
        let from_az = || cause.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref();
        cause.downcast_ref::<Error>().or_else(from_az).cloned()
    })
}

/// The SDK's `WorkloadIdentityCredential` would read the file itself, without dropping a byte order mark or
/// a final line break.
#[derive(Debug)]
struct FederatedToken(Secret);

#[async_trait::async_trait]
impl ClientAssertion for FederatedToken {
    async fn secret(&self, _: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        Ok(self.0.secret().to_owned())
    }
}

//! Carries the SDK's token requests over our own HTTP client, with its proxy, roots and time-outs.

use std::sync::Arc;

use azure_core::Bytes;
use azure_core::cloud::CloudConfiguration;
use azure_core::error::ErrorKind;
use azure_core::http::headers::Headers;
use azure_core::http::{AsyncRawResponse, ClientOptions, HttpClient, Method, Transport};

use crate::clouds::Addresses;
use crate::error::{Error, Result};
use crate::http::{Http, Reply, Request};
use crate::url;
use azbatch_core::model::{Account, Auth};

/// The SDK has a fixed address for the metadata service and refuses a plain-HTTP authority, so each of its
/// requests keeps only its path and query, and goes to `base`.
#[derive(Debug)]
pub(super) struct SdkTransport {
    base: String,
    http: Http,
    is_metadata_service: bool,
}

impl SdkTransport {
    pub fn client_options(account: &Account, http: &Http) -> ClientOptions {
        let addresses = Addresses::of(account);
        let is_metadata_service = account.auth == Auth::ManagedIdentity;
        let (base, http) = match is_metadata_service {
            true => (addresses.metadata.into(), Http::for_metadata()),
            false => (addresses.authority.into(), http.clone()),
        };
        ClientOptions {
            transport: Some(Transport::new(Arc::new(SdkTransport { base, http, is_metadata_service }))),
            // Without a cloud the SDK reads AZURE_AUTHORITY_HOST. `base` replaces this cloud's address.
            cloud: Some(Arc::new(CloudConfiguration::AzurePublic)),
            ..ClientOptions::default()
        }
    }

    fn send(&self, sdk_request: &azure_core::http::Request) -> Result<Reply> {
        let url = format!("{}{}", self.base.trim_end_matches('/'), sdk_request.path_and_query());
        let mut request = Request::get(&url)?;
        if sdk_request.method() == Method::Post {
            request.method = ureq::http::Method::POST;
            request.body = Bytes::from(sdk_request.body()).into();
        }
        for (name, value) in sdk_request.headers().iter() {
            request = request.header(name.as_str(), value.as_str());
        }
        self.http.send(&request).map_err(|error| self.sign_in_error(error, &request))
    }

    /// The request that needs the token has not been sent, so no error may say that its outcome is unknown.
    fn sign_in_error(&self, error: Error, request: &Request) -> Error {
        // The metadata service answers 404 and 410 while it is being updated.
        let updating = self.is_metadata_service && matches!(error.status(), Some(404 | 410));
        let issuer = if self.is_metadata_service { "managed identity" } else { "Entra ID" };
        let host = format!("{issuer} at {}", url::host(&request.uri));
        match error {
            Error::Refused(ref refusal) if refusal.is_throttling() => error,
            Error::Unreachable { cause, .. } | Error::NoReply { cause, .. } => {
                Error::Unreachable { host, cause }
            }
            _ if updating || error.is_transient() => Error::Unreachable { host, cause: error.to_string() },
            _ => Error::Credential(format!("{issuer}: {error}")),
        }
    }
}

#[async_trait::async_trait]
impl HttpClient for SdkTransport {
    /// The SDK retries error statuses and I/O errors, and for a managed identity that cannot be switched
    /// off. It does not retry `ErrorKind::Other`, so every failure is passed as that.
    async fn execute_request(
        &self,
        request: &azure_core::http::Request,
    ) -> azure_core::Result<AsyncRawResponse> {
        let reply = self.send(request).map_err(|error| azure_core::Error::new(ErrorKind::Other, error))?;
        Ok(AsyncRawResponse::from_bytes(reply.status.into(), Headers::new(), reply.body))
    }
}

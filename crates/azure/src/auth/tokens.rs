//! Entra ID access tokens: getting them, and renewing them before they expire.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde_json::Value;
use ureq::http::Method;

use super::{SecretFile, azure_cli};
use crate::error::{Error, Result};
use crate::http::{Http, Reply, Request};
use crate::url;
use azbatch_core::model::{Clock, Time};
use azbatch_sys::clock::SystemClock;

/// How long before its end a token is renewed.
const MARGIN: Duration = Duration::from_secs(300);
/// How long a token that is still good is used again after its renewal failed.
const RENEWAL_PAUSE: Duration = Duration::from_secs(30);

pub(super) enum Source {
    ManagedIdentity { http: Http, base: String, identity: Option<String> },
    Application { http: Http, url: String, client_id: String, proof: Proof },
    AzureCli { program: Option<PathBuf>, tenant: Option<String> },
}

pub(super) enum Proof {
    Secret(SecretFile),
    /// A token from another identity provider.
    Assertion(SecretFile),
}

pub(super) struct Token {
    pub value: String,
    pub lifetime: Duration,
}

struct Cached {
    value: String,
    renew: Time,
    expires: Time,
}

pub(crate) struct Tokens {
    source: Source,
    resource: String,
    /// Held while a token is fetched, so that many threads make one request.
    cached: Mutex<Option<Cached>>,
}

impl Tokens {
    pub(super) fn new(source: Source, resource: &str) -> Tokens {
        Tokens { source, resource: resource.to_owned(), cached: Mutex::new(None) }
    }

    pub(super) fn get(&self) -> Result<String> {
        let mut cached = self.cached.lock().unwrap_or_else(PoisonError::into_inner);
        current(&mut cached, SystemClock.now(), || self.source.fetch(&self.resource))
    }

    pub(super) fn forget(&self) -> bool {
        *self.cached.lock().unwrap_or_else(PoisonError::into_inner) = None;
        true
    }
}

fn current(cached: &mut Option<Cached>, now: Time, fetch: impl FnOnce() -> Result<Token>) -> Result<String> {
    if let Some(token) = cached.as_ref().filter(|token| now < token.renew) {
        return Ok(token.value.clone());
    }
    match (fetch(), cached.as_mut()) {
        (Ok(Token { value, lifetime }), _) => {
            let expires = now + lifetime;
            *cached =
                Some(Cached { value: value.clone(), renew: expires - MARGIN.min(lifetime / 2), expires });
            Ok(value)
        }
        (Err(error), Some(old)) if now < old.expires => {
            log::warn!("keeping the old token for now: {error}");
            old.renew = old.expires.min(now + RENEWAL_PAUSE);
            Ok(old.value.clone())
        }
        (Err(error), _) => Err(error),
    }
}

impl Source {
    fn fetch(&self, resource: &str) -> Result<Token> {
        match self {
            Source::AzureCli { program, tenant } => {
                azure_cli::token(program.as_deref(), tenant.as_deref(), resource)
            }
            Source::ManagedIdentity { http, base, identity } => {
                let mut query = vec![("api-version", "2018-02-01"), ("resource", resource)];
                query.extend(
                    identity
                        .as_deref()
                        .map(|id| (if id.starts_with('/') { "msi_res_id" } else { "client_id" }, id)),
                );
                let request = Request::get(&url::join(base, "/metadata/identity/oauth2/token", &query))?;
                // The service answers 404 and 410 while it is being updated.
                ask(http, &request.header("metadata", "true"), "managed identity", &[404, 410])
            }
            Source::Application { http, url, client_id, proof } => {
                let (Proof::Secret(file) | Proof::Assertion(file)) = proof;
                let (secret, scope) = (file.read()?, format!("{resource}/.default"));
                let mut form =
                    vec![("grant_type", "client_credentials"), ("client_id", client_id), ("scope", &scope)];
                match proof {
                    Proof::Secret(_) => form.push(("client_secret", &secret)),
                    Proof::Assertion(_) => form.extend([
                        ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
                        ("client_assertion", &secret),
                    ]),
                }
                let request = Request::new(Method::POST, url)?
                    .body("application/x-www-form-urlencoded", url::query(&form));
                ask(http, &request, "Entra ID", &[]).map_err(|error| match error {
                    Error::Credential(cause) => Error::Credential(cause.replace(&secret, "***")),
                    other => other,
                })
            }
        }
    }
}

/// Whatever goes wrong here, the request that needs the token has not been sent, and the error says so.
fn ask(http: &Http, request: &Request, issuer: &str, passing_statuses: &[u16]) -> Result<Token> {
    http.send(request).and_then(|reply| parse(&reply)).map_err(|error| {
        let passing =
            error.is_transient() || error.status().is_some_and(|status| passing_statuses.contains(&status));
        let host = format!("{issuer} at {}", url::host(&request.uri));
        match error {
            Error::Refused(ref refusal) if refusal.is_throttling() => error,
            Error::Unreachable { cause, .. } | Error::NoReply { cause, .. } => {
                Error::Unreachable { host, cause }
            }
            _ if passing => Error::Unreachable { host, cause: error.to_string() },
            _ => Error::Credential(format!("{issuer}: {error}")),
        }
    })
}

fn parse(reply: &Reply) -> Result<Token> {
    let json: Value = reply.secret_json()?;
    // Entra ID gives a number, the metadata service a string.
    let seconds = json["expires_in"].as_u64().or_else(|| json["expires_in"].as_str()?.parse().ok());
    match (json["access_token"].as_str(), seconds) {
        (Some(value), Some(seconds)) => {
            Ok(Token { value: value.to_owned(), lifetime: Duration::from_secs(seconds) })
        }
        _ => Err(reply.unexpected("it holds no access_token and expires_in")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_early_and_outlives_a_failed_renewal_until_it_expires() {
        let mut cached = None;
        let mut at = |minute: i64, offered: Option<&str>| {
            let fetch = || match offered {
                Some(value) => Ok(Token { value: value.into(), lifetime: Duration::from_secs(3600) }),
                None => Err(Error::Credential("down".into())),
            };
            current(&mut cached, Time(minute * 60_000), fetch).ok()
        };
        assert_eq!(at(0, Some("first")).unwrap(), "first");
        assert_eq!(at(54, Some("second")).unwrap(), "first");
        assert_eq!(at(56, None).unwrap(), "first");
        assert_eq!(at(57, Some("second")).unwrap(), "second");
        assert_eq!(at(118, None), None);
    }
}

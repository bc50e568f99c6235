//! Adding an account's credential to a request.

use azure_core::time::OffsetDateTime;

use super::shared_key;
use super::sign_in::{fetch_token, read_secret};
use super::token_cache::TokenCache;
use crate::error::{Error, Result};
use crate::http::{Http, Request};
use azbatch_core::model::{Account, Auth};

pub(crate) struct Credential {
    account: Account,
    /// Names the service that tokens are for.
    scope: String,
    tokens: TokenCache,
}

impl Credential {
    pub fn new(account: &Account, audience: &str) -> Credential {
        Credential {
            account: account.clone(),
            scope: format!("{audience}/.default"),
            tokens: TokenCache::default(),
        }
    }

    pub fn authorize(&self, request: Request, http: &Http) -> Result<Request> {
        if self.account.auth != Auth::SharedKey {
            let token = self
                .tokens
                .get(OffsetDateTime::now_utc(), || fetch_token(&self.account, &self.scope, http))?;
            return Ok(request.header("authorization", format!("Bearer {token}")));
        }
        let now = jiff::Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT");
        let request = request.header("ocp-date", now.to_string());
        let key = read_secret("key_file", &self.account.key_file)?;
        let value =
            shared_key::authorization(&self.account.account_name, &key, &request).ok_or_else(|| {
                let path = self.account.key_file.clone().unwrap_or_default();
                Error::Credential(format!(
                    "key_file {}: not base64; it must hold just the account's key",
                    path.display()
                ))
            })?;
        Ok(request.header("authorization", value))
    }

    /// Drops a token that was turned down. Returns whether signing in afresh could help.
    pub fn discard_token(&self) -> bool {
        self.tokens.clear();
        self.account.auth != Auth::SharedKey
    }
}

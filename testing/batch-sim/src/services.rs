//! The settings and state of everything around Batch: credentials, tokens and secrets.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::arm::store::Resources;
use crate::server::http::Request;

/// What tokens must be issued for. Each of Azure's clouds has its own.
#[derive(Clone, Debug)]
pub struct Audiences {
    pub batch: String,
    pub arm: String,
    pub vault: String,
}

#[derive(Debug)]
pub struct Services {
    pub tenant_id: String,
    /// The one application that may ask for tokens, and the one managed identity.
    pub client_id: String,
    pub client_secret: String,
    /// The assertion that a workload identity must present.
    pub federated_token: String,
    pub has_managed_identity: bool,
    /// Without a role, a valid token gets 403 from every service.
    pub has_role: bool,
    /// Both lists of sizes belong to the subscription, so a role on a Batch account cannot read them.
    pub may_list_sizes: bool,
    pub token_lifetime: Duration,
    pub audiences: Audiences,
    /// Key Vault's secrets, by name.
    pub secrets: BTreeMap<String, String>,
    /// The most items in one page of any list.
    pub page_size: usize,
    /// A page starts after a count of items, not at a given one. So when an item leaves an earlier
    /// page, the rest move up, and the one that crosses the boundary is on neither page.
    pub pages_by_offset: bool,
    /// What `Retry-After` says, where it is sent.
    pub retry_after: Duration,
    pub resources: Resources,
    pub(crate) skipped: Cell<usize>,
    tokens: HashMap<String, Grant>,
    tokens_issued: usize,
}

#[derive(Debug)]
struct Grant {
    resource: String,
    expires: Instant,
}

/// Why a request's token does not let it in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Denial {
    Unauthenticated(&'static str),
    NoRole,
}

impl Default for Services {
    fn default() -> Self {
        Self {
            tenant_id: "00000000-0000-0000-0000-00000000000b".to_owned(),
            client_id: "00000000-0000-0000-0000-00000000000c".to_owned(),
            client_secret: "simulated~client+secret&=".to_owned(),
            federated_token: "simulated.federated.token".to_owned(),
            has_managed_identity: true,
            has_role: true,
            may_list_sizes: true,
            token_lifetime: Duration::from_secs(3600),
            audiences: Audiences {
                batch: "https://batch.core.windows.net/".to_owned(),
                arm: "https://management.azure.com".to_owned(),
                vault: "https://vault.azure.net".to_owned(),
            },
            secrets: BTreeMap::new(),
            page_size: 1000,
            pages_by_offset: false,
            skipped: Cell::new(0),
            retry_after: Duration::from_secs(1),
            resources: Resources::default(),
            tokens: HashMap::new(),
            tokens_issued: 0,
        }
    }
}

impl Services {
    /// A token for `resource`, as any of the token endpoints would give it.
    pub fn issue_token(&mut self, resource: &str) -> String {
        self.tokens_issued += 1;
        let token = format!("simulated-token-{}-{:016x}", self.tokens_issued, fastrand::u64(..));
        let grant = Grant { resource: resource.to_owned(), expires: Instant::now() + self.token_lifetime };
        self.tokens.insert(token.clone(), grant);
        token
    }

    /// How many items listings have missed through [`pages_by_offset`](Self::pages_by_offset).
    pub fn entries_skipped(&self) -> usize {
        self.skipped.get()
    }

    pub fn tokens_issued(&self) -> usize {
        self.tokens_issued
    }

    /// Every token issued so far stops working before its time.
    pub fn revoke_tokens(&mut self) {
        self.tokens.clear();
    }

    /// An audience that ends in a slash needs that slash. One that does not may have it.
    pub(crate) fn authorize(&self, request: &Request, audience: &str) -> Result<(), Denial> {
        let token =
            request.bearer_token().ok_or(Denial::Unauthenticated("The request has no bearer token."))?;
        let grant = self.tokens.get(token).ok_or(Denial::Unauthenticated("The access token is invalid."))?;
        if grant.expires <= Instant::now() {
            return Err(Denial::Unauthenticated("The access token has expired."));
        }
        if grant.resource != audience && grant.resource.strip_suffix('/') != Some(audience) {
            return Err(Denial::Unauthenticated("The access token was obtained for another audience."));
        }
        if self.has_role { Ok(()) } else { Err(Denial::NoRole) }
    }
}

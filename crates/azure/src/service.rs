//! What all of Azure's services share: signing in, retries, throttling and paged lists.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::auth::credential::Credential;
use super::backoff::Backoff;
use super::error::{Error, Refusal, Result};
use super::http::{Http, Reply, Request};
use super::url;
use azbatch_core::model::Account;

const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A faulty server could link to new pages for ever.
const MAX_PAGES: usize = 10_000;
/// Retry-After holds back other requests only this long, so that a wrong one cannot keep VMs for hours.
const LONGEST_THROTTLING: Duration = Duration::from_secs(300);

/// One page of a list, as Batch, ARM and the price list spell it.
#[derive(Deserialize)]
pub(super) struct Page<T> {
    #[serde(alias = "Items")]
    pub value: Vec<T>,
    #[serde(rename = "odata.nextLink", alias = "nextLink", alias = "NextPageLink")]
    pub next: Option<String>,
}

pub(super) struct Service {
    base: String,
    http: Http,
    credential: Option<Credential>,
    retry_time: Duration,
    /// The last throttling reply, and when its Retry-After runs out. Azure throttles the whole account, so
    /// until then every thread is given that reply again and sends nothing.
    throttled: Mutex<Option<(Instant, Refusal)>>,
}

impl Service {
    /// `audience` names the service in tokens. Without one, requests carry no credential.
    pub fn new(
        account: &Account,
        base: &str,
        audience: Option<&str>,
        retry_time: Duration,
    ) -> Result<Service> {
        let http = Http::new(account.proxy.as_deref(), account.ca_file.as_deref())?;
        let credential = audience.map(|audience| Credential::new(account, audience));
        Ok(Service { base: base.to_owned(), http, credential, retry_time, throttled: Mutex::new(None) })
    }

    pub fn url(&self, path: &str, query: &[(&str, &str)]) -> String {
        url::join(&self.base, path, query)
    }

    /// A write is sent again only when it is certain that the first one did nothing.
    pub fn send(&self, request: &Request) -> Result<Reply> {
        let mut backoff = Backoff::new(FIRST_RETRY_PAUSE, self.retry_time);
        let mut token_replaced = false;
        loop {
            let error = match self.attempt(request) {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            // Azure does not say which of these two statuses an expired token gets.
            let denied = matches!(error.status(), Some(401 | 403));
            if denied && !token_replaced && self.credential.as_ref().is_some_and(Credential::discard_token) {
                token_replaced = true;
                continue;
            }
            let may_repeat = error.is_transient() && (request.repeatable || !error.leaves_outcome_unknown());
            if !may_repeat || !backoff.wait(error.retry_after()) {
                return Err(error);
            }
            log::debug!("{error}; trying again");
        }
    }

    fn attempt(&self, request: &Request) -> Result<Reply> {
        self.check_throttle()?;
        let result = match &self.credential {
            Some(credential) => self.http.send(&credential.authorize(request.clone(), &self.http)?),
            None => self.http.send(request),
        };
        if let Err(Error::Refused(refusal)) = &result
            && let Some(wait) = refusal.retry_after.filter(|_| refusal.is_throttling())
        {
            let until = Instant::now() + wait.min(LONGEST_THROTTLING);
            *self.throttled.lock().unwrap_or_else(PoisonError::into_inner) = Some((until, refusal.clone()));
        }
        result
    }

    fn check_throttle(&self) -> Result<()> {
        let now = Instant::now();
        match &*self.throttled.lock().unwrap_or_else(PoisonError::into_inner) {
            Some((until, refusal)) if *until > now => {
                Err(Error::Refused(Refusal { retry_after: Some(*until - now), ..refusal.clone() }))
            }
            _ => Ok(()),
        }
    }

    /// Requests an address that the service gave us, unless that would take our credential elsewhere.
    pub fn follow(&self, link: &str, from: &Reply) -> Result<Reply> {
        if !url::same_origin(&self.base, link) {
            let place = link.split('?').next().unwrap_or_default();
            return Err(from.unexpected(format!("it links to another server, {place}")));
        }
        self.send(&Request::get(link)?)
    }

    /// Gives the whole list or an error, never a part. `keep` filters each page as it arrives, so that a
    /// long list need not fit in memory.
    pub fn list<T: DeserializeOwned, U>(
        &self,
        url: &str,
        mut keep: impl FnMut(T) -> Option<U>,
    ) -> Result<Vec<U>> {
        let mut items = Vec::new();
        let mut reply = self.send(&Request::get(url)?)?;
        let mut followed = std::collections::HashSet::new();
        loop {
            let page: Page<T> = reply.json()?;
            items.extend(page.value.into_iter().filter_map(&mut keep));
            let Some(link) = page.next.filter(|link| !link.is_empty()) else { return Ok(items) };
            if followed.len() == MAX_PAGES || !followed.insert(link.clone()) {
                return Err(reply.unexpected("the list does not end"));
            }
            reply = self.follow(&link, &reply)?;
        }
    }
}

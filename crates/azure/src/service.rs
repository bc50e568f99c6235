//! What all of Azure's services share: signing in, retries, throttling and paged lists.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::auth::Credential;
use super::error::{Error, Refusal, Result};
use super::http::{Http, Reply, Request};
use super::retry::Patience;
use super::url;

/// Ends a list whose links lead in a circle.
const MAX_PAGES: usize = 10_000;
/// A mistaken Retry-After must not stop VMs from being released for hours.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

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
    credential: Credential,
    patience: Patience,
    /// The last throttling reply and when it runs out. It holds for every thread that shares the service.
    throttled: Mutex<Option<(Instant, Refusal)>>,
}

impl Service {
    pub fn new(base: &str, http: Http, credential: Credential, patience: Patience) -> Service {
        Service { base: base.to_owned(), http, credential, patience, throttled: Mutex::new(None) }
    }

    pub fn url(&self, path: &str, query: &[(&str, &str)]) -> String {
        url::join(&self.base, path, query)
    }

    /// A write is sent again only when it is certain that the first one did nothing.
    pub fn send(&self, request: &Request) -> Result<Reply> {
        let mut refreshed = false;
        let worth_retrying =
            |error: &Error| error.is_transient() && (request.repeatable || !error.leaves_outcome_unknown());
        self.patience.run(worth_retrying, || match self.attempt(request) {
            // Azure does not say which of the two statuses an expired token gets.
            Err(error)
                if matches!(error.status(), Some(401 | 403)) && !refreshed && self.credential.forget() =>
            {
                refreshed = true;
                self.attempt(request)
            }
            result => result,
        })
    }

    fn attempt(&self, request: &Request) -> Result<Reply> {
        self.check_throttle()?;
        let result = self.http.send(&self.credential.authorize(request.clone())?);
        if let Err(Error::Refused(refusal)) = &result
            && let Some(wait) = refusal.retry_after.filter(|_| refusal.is_throttling())
        {
            let until = Instant::now() + wait.min(LONGEST_SILENCE);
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

    /// The whole list or an error, never a part. `keep` runs page by page, so that only its results add up.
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

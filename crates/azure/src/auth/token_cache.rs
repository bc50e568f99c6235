//! Keeps an access token and renews it early. The SDK's own cache fails a request when renewal fails,
//! although the old token is still valid.

use std::sync::{Mutex, PoisonError};

use azure_core::credentials::AccessToken;
use azure_core::time::{Duration, OffsetDateTime};

use crate::error::Result;

/// How long before its end a token is renewed.
const MARGIN: Duration = Duration::minutes(5);
/// How long after a failed renewal the next is tried.
const RENEWAL_PAUSE: Duration = Duration::seconds(30);

/// The lock is held while a token is fetched, so that many threads make one request.
#[derive(Default)]
pub(super) struct TokenCache(Mutex<Option<Cached>>);

struct Cached {
    access: AccessToken,
    renew_at: OffsetDateTime,
}

impl TokenCache {
    pub fn get(&self, now: OffsetDateTime, fetch: impl FnOnce() -> Result<AccessToken>) -> Result<String> {
        let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let current = match cached.take() {
            Some(old) if now < old.renew_at => old,
            old => match (fetch(), old) {
                (Ok(access), _) => {
                    Cached { renew_at: access.expires_on - MARGIN.min((access.expires_on - now) / 2), access }
                }
                (Err(error), Some(Cached { access, .. })) if now < access.expires_on => {
                    log::warn!("keeping the old token for now: {error}");
                    Cached { renew_at: access.expires_on.min(now + RENEWAL_PAUSE), access }
                }
                (Err(error), _) => return Err(error),
            },
        };
        Ok(cached.insert(current).access.token.secret().to_owned())
    }

    pub fn clear(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn a_token_is_renewed_early_and_outlives_a_failed_renewal_until_it_expires() {
        let cache = TokenCache::default();
        let at = |minute: i64, offered: Option<&'static str>| {
            let now = OffsetDateTime::UNIX_EPOCH + Duration::minutes(minute);
            let fetch = || match offered {
                Some(value) => Ok(AccessToken::new(value, now + Duration::HOUR)),
                None => Err(Error::Credential("down".into())),
            };
            cache.get(now, fetch).ok()
        };
        assert_eq!(at(0, Some("first")).unwrap(), "first");
        assert_eq!(at(54, Some("second")).unwrap(), "first");
        assert_eq!(at(56, None).unwrap(), "first");
        assert_eq!(at(57, Some("second")).unwrap(), "second");
        assert_eq!(at(118, None), None);
    }
}

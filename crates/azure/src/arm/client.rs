//! The connection to Resource Manager. The other files of this folder add its operations.

use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::backoff::{LONG_RETRY_TIME, SHORT_RETRY_TIME};
use crate::clouds::Addresses;
use crate::error::{Error, Result};
use crate::http::Request;
use crate::service::Service;
use crate::url;
use azbatch_core::model::{Account, Auth};

pub struct Arm {
    pub(super) service: Service,
}

impl Arm {
    pub fn new(account: &Account) -> Result<Arm> {
        Arm::with_retry_time(account, SHORT_RETRY_TIME)
    }

    /// Retries for longer, for work that would stay half done if a request failed.
    pub fn patient(account: &Account) -> Result<Arm> {
        Arm::with_retry_time(account, LONG_RETRY_TIME)
    }

    fn with_retry_time(account: &Account, retry_time: Duration) -> Result<Arm> {
        if account.auth == Auth::SharedKey {
            let cause = "Azure Resource Manager does not accept a shared key; choose another auth";
            return Err(Error::Setting(format!("[batch.{}]: {cause}", account.name)));
        }
        let Addresses { arm, arm_audience, .. } = Addresses::of(account);
        Ok(Arm { service: Service::new(account, arm, Some(arm_audience), retry_time)? })
    }

    pub(super) fn url(&self, id: &str, query: &[(&str, &str)]) -> String {
        self.service.url(&format!("/{}", url::escape_path(id.trim_matches('/'))), query)
    }

    pub(super) fn read<T: DeserializeOwned>(&self, id: &str, api_version: &str) -> Result<T> {
        self.service.send(&Request::get(&self.url(id, &[("api-version", api_version)]))?)?.json()
    }
}

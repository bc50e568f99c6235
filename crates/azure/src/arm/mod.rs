//! Azure Resource Manager.

mod catalog;
mod deployments;
mod resources;

use serde::de::DeserializeOwned;

pub use self::catalog::BatchAccount;
pub use self::deployments::RESOURCES_API_VERSION;
use super::auth::Credential;
use super::clouds::Addresses;
use super::error::{Error, Result};
use super::http::{Http, Request};
use super::retry::Patience;
use super::service::Service;
use super::url;
use azbatch_core::model::{Account, Auth};

pub struct Arm {
    service: Service,
}

impl Arm {
    pub fn new(account: &Account) -> Result<Arm> {
        Arm::with_patience(account, Patience::BRIEF)
    }

    /// Rides out longer failures, for work that nobody would come back to finish.
    pub fn patient(account: &Account) -> Result<Arm> {
        Arm::with_patience(account, Patience::MODERATE)
    }

    fn with_patience(account: &Account, patience: Patience) -> Result<Arm> {
        if account.auth == Auth::SharedKey {
            let cause = "Azure Resource Manager does not accept a shared key; choose another auth";
            return Err(Error::Setting(format!("[batch.{}]: {cause}", account.name)));
        }
        let (addresses, http) = (Addresses::of(account), Http::for_account(account)?);
        let credential = Credential::new(account, addresses.arm_resource, &http)?;
        Ok(Arm { service: Service::new(addresses.arm, http, credential, patience) })
    }

    fn url(&self, id: &str, query: &[(&str, &str)]) -> String {
        self.service.url(&format!("/{}", url::escape_path(id.trim_matches('/'))), query)
    }

    fn read<T: DeserializeOwned>(&self, id: &str, api_version: &str) -> Result<T> {
        self.service.send(&Request::get(&self.url(id, &[("api-version", api_version)]))?)?.json()
    }
}

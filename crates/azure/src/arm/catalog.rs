//! What an account may rent: its quota, and the VM sizes of its region.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::client::Arm;
use crate::error::{Error, Result};
use crate::url::literal;

const BATCH_API_VERSION: &str = "2025-06-01";
const COMPUTE_SKUS_API_VERSION: &str = "2021-07-01";

/// A Batch account's limits. Azure does not say how much of them is in use.
#[derive(Debug)]
pub struct BatchAccount {
    pub location: String,
    /// Absent when the subscription's own quota applies.
    pub dedicated_cores: Option<u32>,
    pub spot_cores: Option<u32>,
    /// By family, in lower case. Empty unless Batch enforces it.
    pub dedicated_cores_per_family: BTreeMap<String, u32>,
}

/// A VM size.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sku {
    pub name: String,
    #[serde(default, alias = "familyName")]
    pub family: String,
    #[serde(default)]
    resource_type: Option<String>,
    #[serde(default)]
    capabilities: Vec<Capability>,
}

#[derive(Debug, Deserialize)]
struct Capability {
    name: String,
    value: String,
}

impl Sku {
    /// Such as `vCPUs`, `vCPUsAvailable`, `vCPUsPerCore`, `MemoryGB`, `GPUs` or `RdmaEnabled`.
    pub fn capability(&self, name: &str) -> Option<&str> {
        self.capabilities.iter().find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value.as_str())
    }
}

#[derive(Deserialize)]
struct AccountResource {
    location: String,
    properties: Quotas,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Quotas {
    dedicated_core_quota: Option<u32>,
    low_priority_core_quota: Option<u32>,
    #[serde(rename = "dedicatedCoreQuotaPerVMFamily")]
    per_family: Option<Vec<FamilyQuota>>,
    #[serde(rename = "dedicatedCoreQuotaPerVMFamilyEnforced")]
    per_family_enforced: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FamilyQuota {
    name: String,
    core_quota: u32,
}

impl Arm {
    pub fn batch_account(&self, resource_id: &str) -> Result<BatchAccount> {
        let AccountResource { location, properties } = self.read(resource_id, BATCH_API_VERSION)?;
        let families = properties.per_family.filter(|_| properties.per_family_enforced != Some(false));
        Ok(BatchAccount {
            location,
            dedicated_cores: properties.dedicated_core_quota,
            spot_cores: properties.low_priority_core_quota,
            dedicated_cores_per_family: (families.into_iter().flatten())
                .map(|family| (family.name.to_ascii_lowercase(), family.core_quota))
                .collect(),
        })
    }

    /// The sizes of a region. Compute's list says more, but Batch's roles may read only Batch's.
    pub fn vm_sizes(&self, resource_id: &str, location: &str) -> Result<Vec<Sku>> {
        let subscription = subscription_of(resource_id)?;
        match self.compute_sizes(subscription, location) {
            Ok(sizes) if !sizes.is_empty() => Ok(sizes),
            Err(error) if error.status() != Some(403) => Err(error),
            _ => self.batch_sizes(subscription, location),
        }
    }

    fn compute_sizes(&self, subscription: &str, location: &str) -> Result<Vec<Sku>> {
        let path = format!("/subscriptions/{subscription}/providers/Microsoft.Compute/skus");
        let filter = format!("location eq {}", literal(location));
        let url = self.url(&path, &[("api-version", COMPUTE_SKUS_API_VERSION), ("$filter", &filter)]);
        self.service
            .list(&url, |sku: Sku| (sku.resource_type.as_deref() == Some("virtualMachines")).then_some(sku))
    }

    fn batch_sizes(&self, subscription: &str, location: &str) -> Result<Vec<Sku>> {
        let path = format!(
            "/subscriptions/{subscription}/providers/Microsoft.Batch/locations/{location}/virtualMachineSkus"
        );
        self.service.list(&self.url(&path, &[("api-version", BATCH_API_VERSION)]), Some)
    }
}

fn subscription_of(resource_id: &str) -> Result<&str> {
    match resource_id.split('/').collect::<Vec<_>>()[..] {
        ["", word, subscription, ..] if word.eq_ignore_ascii_case("subscriptions") => Ok(subscription),
        _ => {
            Err(Error::Setting(format!("resource_id {resource_id:?} does not start with /subscriptions/ID")))
        }
    }
}

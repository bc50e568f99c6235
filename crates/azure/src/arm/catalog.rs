//! What an account may rent: its quota, and the VM sizes of its region.

use serde::Deserialize;

use super::client::Arm;
use crate::api_versions;
use crate::error::{Error, Result};
use crate::url::literal;
use azbatch_core::config::values::made_of;
use azbatch_core::quota::Quota;
use azbatch_core::shapes::VmSize;

#[derive(Debug)]
pub struct BatchAccount {
    pub location: String,
    pub quota: Quota,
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

    /// `None` for a row that lacks the figures, or whose name could not be a feature in slurm.conf.
    pub fn to_size(&self) -> Option<VmSize> {
        let family = Some(self.family.as_str()).filter(|family| !family.is_empty());
        VmSize::from_sku(&made_of(&self.name, "-_.").ok()?, family, |name| self.capability(name))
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
    pool_quota: Option<u32>,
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
        let AccountResource { location, properties } =
            self.read(resource_id, api_versions::BATCH_MANAGEMENT)?;
        let families = properties.per_family.filter(|_| properties.per_family_enforced != Some(false));
        let quota = Quota {
            pools: properties.pool_quota,
            dedicated_cores: properties.dedicated_core_quota,
            spot_cores: properties.low_priority_core_quota,
            dedicated_cores_per_family: (families.into_iter().flatten())
                .map(|family| (family.name.to_ascii_lowercase(), family.core_quota))
                .collect(),
        };
        Ok(BatchAccount { location, quota })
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
        let url = self.url(&path, &[("api-version", api_versions::VM_SIZES), ("$filter", &filter)]);
        self.service
            .list(&url, |sku: Sku| (sku.resource_type.as_deref() == Some("virtualMachines")).then_some(sku))
    }

    fn batch_sizes(&self, subscription: &str, location: &str) -> Result<Vec<Sku>> {
        let path = format!(
            "/subscriptions/{subscription}/providers/Microsoft.Batch/locations/{location}/virtualMachineSkus"
        );
        self.service.list(&self.url(&path, &[("api-version", api_versions::BATCH_MANAGEMENT)]), Some)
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

//! Batch accounts and their quota.

use std::collections::BTreeMap;

use base64::Engine;
use ring::digest;

#[derive(Clone, Debug)]
pub struct Account {
    pub name: String,
    /// The Shared Key, in base64.
    pub key: String,
    pub allows_shared_key: bool,
    pub quota: Quota,
    pub subscription: String,
    pub resource_group: String,
    pub location: String,
    /// Where it is served. The server fills this in with the account's first listener.
    pub url: Option<String>,
}

/// Limits shared by all pools of an account.
#[derive(Clone, Debug)]
pub struct Quota {
    pub pools: u32,
    pub dedicated_cores: u32,
    pub spot_cores: u32,
    /// Dedicated cores by VM family. A family that is not listed has no limit of its own.
    pub family_cores: BTreeMap<String, u32>,
}

impl Account {
    /// An account with ample quota and a key made from its name.
    pub fn new(name: &str) -> Self {
        let key = digest::digest(&digest::SHA512, name.as_bytes());
        Self {
            name: name.to_owned(),
            key: base64::engine::general_purpose::STANDARD.encode(key),
            allows_shared_key: true,
            quota: Quota {
                pools: 100,
                dedicated_cores: 1_000_000,
                spot_cores: 1_000_000,
                family_cores: BTreeMap::new(),
            },
            subscription: "00000000-0000-0000-0000-00000000000a".to_owned(),
            resource_group: "hpc".to_owned(),
            location: "eastus".to_owned(),
            url: None,
        }
    }

    /// The account's id in Azure Resource Manager.
    pub fn resource_id(&self) -> String {
        format!(
            "/subscriptions/{}/resourceGroups/{}/providers/Microsoft.Batch/batchAccounts/{}",
            self.subscription, self.resource_group, self.name
        )
    }
}

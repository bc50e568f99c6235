//! How to reach a Batch account. It holds no secret, so the ledger may keep a copy.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// One `[batch.*]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// The table's name.
    pub name: String,
    /// With its scheme and without a trailing slash.
    pub endpoint: String,
    pub account_name: String,
    pub auth: Auth,
    pub cloud: AzureCloud,
    pub resource_id: Option<String>,
    /// For prices, where the endpoint does not name it.
    pub region: Option<String>,
    pub tenant_id: Option<String>,
    pub client_id: Option<String>,
    pub key_file: Option<PathBuf>,
    pub client_secret_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub az_path: Option<PathBuf>,
    pub proxy: Option<String>,
    pub ca_file: Option<PathBuf>,
    // Each of these replaces the cloud's own address, and is a URL without a trailing slash.
    pub authority_url: Option<String>,
    pub metadata_url: Option<String>,
    pub arm_url: Option<String>,
    pub prices_url: Option<String>,
}

impl Account {
    /// The account's region, from the config or an endpoint like `https://name.eastus.batch.azure.com`.
    pub fn known_region(&self) -> Option<String> {
        self.region.clone().or_else(|| self.region_in_endpoint())
    }

    /// What prices and spending call one of its pools. This stays when a table is renamed or an endpoint respelt.
    pub fn bill_name(&self, pool_id: &str) -> String {
        let region = self.region_in_endpoint().unwrap_or_default();
        format!("{}.{region}/{pool_id}", self.account_name).to_ascii_lowercase()
    }

    fn region_in_endpoint(&self) -> Option<String> {
        match self.endpoint.split('.').collect::<Vec<_>>()[..] {
            [_, region, "batch", ..] | [_, region, "privatelink", "batch", ..] => {
                Some(region.to_ascii_lowercase())
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Auth {
    #[default]
    ManagedIdentity,
    ClientSecret,
    WorkloadIdentity,
    AzureCli,
    SharedKey,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AzureCloud {
    #[default]
    Public,
    UsGovernment,
    China,
    Bleu,
}

//! Where each of Azure's clouds keeps its services.

use azbatch_core::model::{Account, AzureCloud};

/// The instance metadata service, the same in every cloud.
pub const DEFAULT_METADATA_URL: &str = "http://169.254.169.254";

/// An account's outside addresses: its cloud's, unless the config replaces them.
pub(super) struct Addresses<'a> {
    pub authority: &'a str,
    pub metadata: &'a str,
    pub arm: &'a str,
    /// Only the public cloud publishes its prices.
    pub prices: Option<&'a str>,
    /// The audiences of tokens. They look like URLs but only name a service, so the config never replaces them.
    pub batch_audience: &'static str,
    pub arm_audience: &'static str,
}

impl Addresses<'_> {
    pub fn of(account: &Account) -> Addresses<'_> {
        let (authority, arm, batch_audience) = match account.cloud {
            AzureCloud::Public => (
                "https://login.microsoftonline.com",
                "https://management.azure.com",
                "https://batch.core.windows.net/",
            ),
            AzureCloud::UsGovernment => (
                "https://login.microsoftonline.us",
                "https://management.usgovcloudapi.net",
                "https://batch.core.usgovcloudapi.net/",
            ),
            AzureCloud::China => (
                "https://login.chinacloudapi.cn",
                "https://management.chinacloudapi.cn",
                "https://batch.chinacloudapi.cn/",
            ),
            AzureCloud::Bleu => (
                "https://login.sovcloud-identity.fr",
                "https://management.sovcloud-api.fr",
                "https://batch.sovcloud-api.fr/",
            ),
        };
        let prices = (account.cloud == AzureCloud::Public).then_some("https://prices.azure.com");
        Addresses {
            authority: account.authority_url.as_deref().unwrap_or(authority),
            metadata: account.metadata_url.as_deref().unwrap_or(DEFAULT_METADATA_URL),
            arm: account.arm_url.as_deref().unwrap_or(arm),
            prices: account.prices_url.as_deref().or(prices),
            batch_audience,
            arm_audience: arm,
        }
    }
}

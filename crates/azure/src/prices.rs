//! Azure's public price list.

use serde::Deserialize;

use super::api_versions;
use super::backoff::SHORT_RETRY_TIME;
use super::clouds::Addresses;
use super::error::{Error, Result};
use super::service::Service;
use super::url::literal;
use azbatch_core::model::Account;

pub struct Prices {
    service: Service,
}

/// What an hour of one Linux VM costs, where the list has a price.
#[derive(Debug, Default, PartialEq)]
pub struct HourlyPrices {
    pub dedicated: Option<f64>,
    pub spot: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Row {
    retail_price: f64,
    unit_of_measure: String,
    sku_name: String,
    meter_name: String,
    product_name: String,
    effective_start_date: String,
}

impl Prices {
    pub fn new(account: &Account) -> Result<Prices> {
        let unpublished =
            || Error::Setting("this cloud publishes no price list; give each pool a price".into());
        let base = Addresses::of(account).prices.ok_or_else(unpublished)?;
        Ok(Prices { service: Service::new(account, base, None, SHORT_RETRY_TIME)? })
    }

    /// The list may be case-sensitive, so spell `vm_size` as Compute does: `Standard_D8lds_v5`.
    pub fn hourly(&self, region: &str, vm_size: &str, currency: &str) -> Result<HourlyPrices> {
        let filter = format!(
            "serviceName eq 'Virtual Machines' and priceType eq 'Consumption' and armRegionName eq {} and armSkuName eq {}",
            literal(region),
            literal(vm_size)
        );
        let query = [
            ("api-version", api_versions::PRICES),
            ("currencyCode", &literal(currency)),
            ("$filter", &filter),
        ];
        let rows = self.service.list(&self.service.url("/api/retail/prices", &query), Some::<Row>)?;
        Ok(choose(&rows, &jiff::Timestamp::now().to_string()))
    }
}

/// The newest Linux rows that are in force. The dates are RFC 3339 in UTC, so they sort as text.
fn choose(rows: &[Row], now: &str) -> HourlyPrices {
    let applies = |row: &&Row| {
        let product = row.product_name.replace(' ', "");
        row.unit_of_measure == "1 Hour"
            && row.effective_start_date.as_str() <= now
            && !product.ends_with("Windows")
            && !product.contains("CloudServices")
            && !row.meter_name.ends_with(" Low Priority")
    };
    let newest = |spot| {
        let rows = rows.iter().filter(applies).filter(|row| row.sku_name.ends_with(" Spot") == spot);
        rows.max_by_key(|row| &row.effective_start_date).map(|row| row.retail_price)
    };
    HourlyPrices { dedicated: newest(false), spot: newest(true) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_low_priority_outdated_and_future_rows_are_passed_over() {
        let row = |price, sku: &str, product: &str, year| Row {
            retail_price: price,
            unit_of_measure: "1 Hour".into(),
            sku_name: sku.into(),
            meter_name: sku.into(),
            product_name: format!("Virtual Machines FSv2 Series{product}"),
            effective_start_date: format!("{year}-01-01T00:00:00Z"),
        };
        let rows = [
            row(0.3, "F8s v2", "", 2024),
            row(0.4, "F8s v2", "", 2020),
            row(0.5, "F8s v2", "", 2030),
            row(0.7, "F8s v2", " Windows", 2025),
            row(0.8, "F8s v2", " Cloud Services", 2025),
            row(0.06, "F8s v2 Low Priority", "", 2025),
            row(0.05, "F8s v2 Spot", "", 2025),
        ];
        assert_eq!(
            choose(&rows, "2026-06-01T00:00:00Z"),
            HourlyPrices { dedicated: Some(0.3), spot: Some(0.05) }
        );
    }
}

//! The Retail Prices list, for VMs.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::odata::{self, Filter};
use crate::server::http::{Request, Response};
use crate::services::Services;
use crate::world::World;
use crate::world::sizes::VmSize;

const FILTERABLE: &[&str] =
    &["serviceName", "armRegionName", "armSkuName", "priceType", "skuName", "meterName", "productName"];
const PER_DOLLAR: [(&str, f64); 3] = [("USD", 1.0), ("EUR", 0.9), ("GBP", 0.8)];

pub(crate) fn answer(request: &Request, world: &World, services: &Services) -> Option<Response> {
    (request.method == "GET" && request.path == "/api/retail/prices").then(|| {
        list(request, world, services).unwrap_or_else(|| {
            let error =
                json!({"Error": {"Code": "BadRequest", "Message": "Invalid OData parameters supplied"}});
            Response::json(400, &error)
        })
    })
}

fn list(request: &Request, world: &World, services: &Services) -> Option<Response> {
    let filter = Filter::parse(request.parameter("$filter"), FILTERABLE)?;
    let skip = request.parameter("$skip").unwrap_or("0").parse().ok()?;
    let currency = request.parameter("currencyCode").unwrap_or("USD").trim_matches('\'');
    let (_, rate) = PER_DOLLAR.into_iter().find(|(code, _)| *code == currency)?;
    let regions: BTreeSet<&str> = world.accounts().map(|(_, account)| account.location.as_str()).collect();
    let all = regions
        .iter()
        .flat_map(|region| world.sizes.iter().flat_map(|size| rows(size, region, currency, rate)));
    // The filter's name for a row's `type` is `priceType`.
    let matching =
        all.filter(|row| filter.accepts(|field| &row[if field == "priceType" { "type" } else { field }]));
    let mut items: Vec<Value> = matching.skip(skip).collect();
    let next = (items.len() > services.page_size)
        .then(|| odata::next_link(request, "$skip", &(skip + services.page_size).to_string()));
    items.truncate(services.page_size);
    let page =
        json!({"BillingCurrency": currency, "Count": items.len(), "Items": items, "NextPageLink": next});
    Some(Response::json(200, &page))
}

/// The two rows that a Linux cluster pays by, among those that a client must skip.
fn rows(size: &VmSize, region: &str, currency: &str, rate: f64) -> [Value; 6] {
    let short_name = size.name.trim_start_matches("Standard_").replace('_', " ");
    let row = |sku_ending: &str, product_ending: &str, kind: &str, dollars: f64| {
        json!({
            "currencyCode": currency,
            "retailPrice": dollars * rate,
            "unitPrice": dollars * rate,
            "armRegionName": region,
            "effectiveStartDate": "2024-01-01T00:00:00Z",
            "meterName": format!("{short_name}{sku_ending}"),
            "productName": format!("Virtual Machines {} Series{product_ending}", size.family),
            "skuName": format!("{short_name}{sku_ending}"),
            "serviceName": "Virtual Machines",
            "unitOfMeasure": "1 Hour",
            "type": kind,
            "armSkuName": size.name,
        })
    };
    [
        row("", " Windows", "Consumption", size.price * 2.0),
        row(" Low Priority", "", "Consumption", size.spot_price * 1.5),
        row("", "", "Consumption", size.price),
        row(" Spot", "", "Consumption", size.spot_price),
        row(" Spot", " Windows", "Consumption", size.spot_price * 2.0),
        row("", "", "Reservation", size.price * 5000.0),
    ]
}

//! The price that Azure lists for a source's VMs.

use anyhow::{Context, Result};
use azbatch_core::model::{Account, Priority};
use azbatch_core::shapes::VmSize;

use crate::prices::Prices;

/// Asks Azure's price list.
pub fn look_up(account: &Account, size: &str, priority: Priority, currency: &str) -> Result<f64> {
    let region = account
        .known_region()
        .with_context(|| format!("its endpoint names no region; set region in [batch.{}]", account.name))?;
    let size = spelled_as_listed(size);
    let prices = Prices::new(account)?.hourly(&region, &size, currency)?;
    let price = match priority {
        Priority::Dedicated => prices.dedicated,
        Priority::Spot => prices.spot,
    };
    price
        .filter(|&price| price > 0.0)
        .with_context(|| format!("Azure lists no {priority} price for {size} in {region}"))
}

/// Batch changes the letter case of a size's name, and the price list may heed it.
fn spelled_as_listed(size: &str) -> String {
    if let Some(known) = VmSize::built_in(size) {
        return known.name.to_string();
    }
    // Standard_NC24ads_A100_v4: the family and any accelerator are in capitals.
    let part = |(index, part): (usize, &str)| match index {
        0 => part.replacen("standard", "Standard", 1),
        1 => {
            let (family, rest) = part.split_at(part.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
            family.to_ascii_uppercase() + rest
        }
        _ if part.starts_with('v') && part.len() == 2 => part.to_owned(),
        _ => part.to_ascii_uppercase(),
    };
    size.to_ascii_lowercase().split('_').enumerate().map(part).collect::<Vec<_>>().join("_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_comes_from_the_endpoint_and_never_from_a_bare_address() {
        let of = |endpoint: &str| Account { endpoint: endpoint.into(), ..Account::default() }.known_region();
        assert_eq!(of("https://name.WestEurope.batch.azure.com").as_deref(), Some("westeurope"));
        assert_eq!(of("http://127.0.0.1:9"), None);
    }

    #[test]
    fn a_size_that_we_do_not_know_is_spelled_by_azures_convention() {
        assert_eq!(spelled_as_listed("STANDARD_ZX96ADS_H900_V9"), "Standard_ZX96ads_H900_v9");
        assert_eq!(spelled_as_listed("standard_f8s_v2"), "Standard_F8s_v2");
    }
}

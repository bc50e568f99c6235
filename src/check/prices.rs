//! Whether each pool under a budget has a price, without which it buys nothing.

use super::findings::Findings;
use azbatch_azure::list_price;
use azbatch_core::config::{Budget, Config};
use azbatch_core::genconf::Hardware;

pub(super) fn check(config: &Config, hardware: &[Hardware], findings: &mut Findings) {
    for (source, hardware) in config.sources().zip(hardware) {
        let set = &config[source.owner];
        if set.max_nodes == 0 || [config.budget, set.budget] == [Budget::default(); 2] {
            continue;
        }
        let listed = || {
            let size = hardware.vm_size.as_deref().ok_or_else(|| anyhow::anyhow!("its size is not known"))?;
            list_price::look_up(&source.account, size, source.priority, &config.currency)
        };
        let mut test = findings.test("price", &source.name);
        match source.price.map_or_else(listed, Ok) {
            Ok(price) => test.otherwise(format!("{price} {} an hour", config.currency)),
            Err(error) => {
                test.problem(
                    format!("it is under a budget and has no known price: {error:#}"),
                    "set its `price`",
                );
            }
        }
    }
}

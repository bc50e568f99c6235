//! The size and the image that a Batch pool is to get. Batch changes these in an empty pool only.

use anyhow::Result;
use serde_json::{Value, json};

use azbatch_azure::{Batch, PoolDetails};
use azbatch_core::config::deploy::Image;
use azbatch_core::config::{Config, Source};
use azbatch_core::images::{self, PoolImage, Review};
use azbatch_deploy::resources::pools;

#[derive(Default)]
pub(super) struct NewMachine {
    size: Option<String>,
    pub image: Option<String>,
    old_image: String,
    /// What Batch is sent for these.
    pub patch: Value,
}

impl NewMachine {
    /// Refuses a size and an image that cannot work together. `None` if the pool stays as it is.
    pub fn plan(config: &Config, source: &Source, batch: &Batch, pool: &PoolDetails) -> Result<Option<Self>> {
        let size = config.size_of_pool(source).filter(|size| !size.eq_ignore_ascii_case(&pool.state.vm_size));
        let machine = &pool.json["virtualMachineConfiguration"];
        let present = image_of(&machine["imageReference"]);
        let next = present.as_ref().and_then(|present| images::next(config, source, present, size.is_some()));
        if size.is_none() && next.is_none() {
            return Ok(None);
        }
        let old_image = present.as_ref().map(Image::in_full).unwrap_or_default();
        let kept = present.map(|image| PoolImage { image, node_agent: None, is_named: true });
        let mut review = Review::default();
        let key = images::key_of_pool(config, source);
        next.iter().chain(&kept).take(1).for_each(|image| review.add_image(config, source, image, &key));
        if let Some(refusal) = review.refusals.into_iter().next() {
            return Err(config.reject(refusal).into());
        }

        let mut new = NewMachine { size: size.map(str::to_owned), old_image, ..NewMachine::default() };
        if let Some(size) = size {
            new.patch["vmSize"] = json!(size);
        }
        if let Some(PoolImage { image, node_agent, .. }) = next {
            // Batch is asked about an image of a well-known kind too, so that a misspelt one empties no pool.
            let node_agent = node_agent.filter(|agent| image.node_agent() != Some(agent));
            let (mut machine, ours) = (machine.clone(), pools::machine(batch, &image, node_agent)?);
            ["imageReference", "nodeAgentSKUId"].iter().for_each(|key| machine[key] = ours[key].clone());
            (new.patch["virtualMachineConfiguration"], new.image) = (machine, Some(image.in_full()));
        }
        Ok(Some(new))
    }

    pub fn describe(&self) -> String {
        let size = self.size.iter().map(|size| format!("the size {size}"));
        Vec::from_iter(
            size.chain(self.image.iter().map(|image| format!("the image {image} (now {})", self.old_image))),
        )
        .join(" and ")
    }
}

pub(crate) fn image_of(reference: &Value) -> Option<Image> {
    let parts = ["publisher", "offer", "sku", "version"].iter().filter_map(|key| reference[key].as_str());
    let gallery = reference["virtualMachineImageId"].as_str().map(str::to_owned);
    gallery.unwrap_or_else(|| Vec::from_iter(parts).join(":")).try_into().ok()
}

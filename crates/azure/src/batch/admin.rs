//! What an administrator's commands ask of Batch.

use serde::Deserialize;
use serde_json::Value;
use ureq::http::Method;

use super::client::{Batch, pool_path};
use super::wire;
use crate::error::{Error, Result};
use crate::http::Request;
use azbatch_core::model::PoolState;

/// A pool with everything that Batch says about it.
#[derive(Debug)]
pub struct PoolDetails {
    pub id: String,
    pub state: PoolState,
    pub subnet_id: Option<String>,
    /// Absent for an image from a gallery.
    pub image: Option<Image>,
    /// Set when the pool's hardware profile overrides the VM size's own figure.
    pub vcpus_available: Option<u32>,
    pub vcpus_per_core: Option<u32>,
    /// The whole reply, for changing a part of the pool without losing fields that we do not know.
    pub json: Value,
}

/// A marketplace image. Azure ignores the letter case of these names.
#[derive(Debug, Deserialize)]
pub struct Image {
    pub publisher: String,
    pub offer: String,
    pub sku: String,
}

impl PartialEq for Image {
    fn eq(&self, other: &Image) -> bool {
        self.to_string().eq_ignore_ascii_case(&other.to_string())
    }
}

impl std::fmt::Display for Image {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}:{}", self.publisher, self.offer, self.sku)
    }
}

#[derive(Debug, Deserialize)]
pub struct SupportedImage {
    #[serde(rename = "imageReference")]
    pub image: Image,
    #[serde(rename = "nodeAgentSKUId")]
    pub node_agent: String,
    /// RFC 3339.
    #[serde(rename = "batchSupportEndOfLife")]
    pub end_of_life: Option<String>,
}

impl PoolDetails {
    fn parse(json: Value) -> Result<PoolDetails> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let id = text(&json["id"]).unwrap_or_default();
        let state = wire::Pool::deserialize(&json).map_err(|error| Error::BadReply {
            host: "Batch".into(),
            cause: format!("pool {id}: {error}"),
        })?;
        let machine = &json["virtualMachineConfiguration"];
        let count = |name: &str| u32::deserialize(&machine["hardwareProfile"]["vmSizeProperties"][name]).ok();
        Ok(PoolDetails {
            id,
            state: state.into(),
            subnet_id: text(&json["networkConfiguration"]["subnetId"]),
            image: Image::deserialize(&machine["imageReference"]).ok(),
            vcpus_available: count("vCPUsAvailable"),
            vcpus_per_core: count("vCPUsPerCore"),
            json,
        })
    }
}

impl Batch {
    pub fn pools(&self) -> Result<Vec<PoolDetails>> {
        self.service.list(&self.url("/pools", &[]), Some)?.into_iter().map(PoolDetails::parse).collect()
    }

    pub fn pool_details(&self, pool_id: &str) -> Result<PoolDetails> {
        PoolDetails::parse(self.service.send(&Request::get(&self.url(&pool_path(pool_id), &[]))?)?.json()?)
    }

    /// Each field of `changes`, such as `startTask` or `metadata`, is replaced whole. The others stay.
    pub fn patch_pool(&self, pool_id: &str, etag: &str, changes: &Value) -> Result<()> {
        self.write(Method::PATCH, &pool_path(pool_id), Some(etag), Some(changes))
    }

    pub fn create_pool(&self, pool: &Value) -> Result<()> {
        self.write(Method::POST, "/pools", None, Some(pool))
    }

    pub fn disable_autoscale(&self, pool_id: &str) -> Result<()> {
        self.write(Method::POST, &format!("{}/disableautoscale", pool_path(pool_id)), None, None)
    }

    /// Starts to delete the pool and its VMs, unless it has been resized or changed since `etag`.
    pub fn delete_pool(&self, pool_id: &str, etag: &str) -> Result<()> {
        self.write(Method::DELETE, &pool_path(pool_id), Some(etag), None)
    }

    pub fn supported_images(&self) -> Result<Vec<SupportedImage>> {
        self.service.list(&self.url("/supportedimages", &[]), Some)
    }
}

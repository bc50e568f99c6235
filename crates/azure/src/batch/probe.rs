//! Requests that are sent only to learn how Batch answers them.

use std::time::Duration;

use serde_json::json;
use ureq::http::Method;

use super::client::{Batch, pool_path};
use crate::error::Result;
use azbatch_core::model::Account;

/// None of these changes a pool that has no VM to keep and has ordered none.
#[derive(Clone, Copy, Debug)]
pub enum Probe {
    ResizeToZero,
    StopResize,
    RemoveUnknownVm,
}

impl Batch {
    /// A client that sends nothing twice, so that its caller sees every refusal.
    pub fn without_retries(account: &Account) -> Result<Batch> {
        Batch::retrying_for(account, Duration::ZERO)
    }

    /// Batch refuses it if the pool has been resized since `etag`.
    pub fn probe(&self, pool_id: &str, etag: &str, probe: Probe) -> Result<()> {
        let (route, body) = match probe {
            Probe::ResizeToZero => {
                ("resize", Some(json!({ "targetDedicatedNodes": 0, "targetLowPriorityNodes": 0 })))
            }
            Probe::StopResize => ("stopresize", None),
            Probe::RemoveUnknownVm => {
                ("removenodes", Some(json!({ "nodeList": [format!("tvmps_{:064}_d", 0)] })))
            }
        };
        self.write(Method::POST, &format!("{}/{route}", pool_path(pool_id)), Some(etag), body.as_ref())
    }
}

//! The connection to a Batch account, and what the reconciler asks of it.

use std::time::Duration;

use serde_json::{Value, json};
use ureq::http::Method;

use super::wire;
use crate::api_versions;
use crate::backoff::SHORT_RETRY_TIME;
use crate::clouds::Addresses;
use crate::error::{Error, Result, found};
use crate::http::Request;
use crate::service::Service;
use crate::url::escape;
use azbatch_core::model::{Account, Census, Cloud, CloudError, Counts, PoolState, Vm};

const CONTENT_TYPE: &str = "application/json; odata=minimalmetadata";
const SHORTEST_RESIZE_TIMEOUT: Duration = Duration::from_secs(300);
/// How much of the end of a start task's output is fetched.
const OUTPUT_TAIL_BYTES: u64 = 1 << 20;

/// One Batch account. Threads may share it, and then share its token, connections and throttling.
pub struct Batch {
    pub(super) service: Service,
}

impl Batch {
    pub fn new(account: &Account) -> Result<Batch> {
        Batch::retrying_for(account, SHORT_RETRY_TIME)
    }

    pub(super) fn retrying_for(account: &Account, time: Duration) -> Result<Batch> {
        let audience = Addresses::of(account).batch_audience;
        Ok(Batch { service: Service::new(account, &account.endpoint, Some(audience), time)? })
    }

    pub(super) fn url(&self, path: &str, query: &[(&str, &str)]) -> String {
        self.service.url(path, &[&[("api-version", api_versions::BATCH)], query].concat())
    }

    pub(super) fn write(
        &self,
        method: Method,
        path: &str,
        etag: Option<&str>,
        body: Option<&Value>,
    ) -> Result<()> {
        let mut request = Request::new(method, &self.url(path, &[]))?;
        if let Some(etag) = etag {
            request = request.header("if-match", etag);
        }
        if let Some(body) = body {
            request = request.body(CONTENT_TYPE, body);
        }
        self.service.send(&request).map(drop)
    }

    /// The VMs of each of the account's pools, by its id in lower case. These counts may lag behind a listing.
    pub fn census(&self) -> Result<Vec<(String, Census)>> {
        self.service.list(&self.url("/nodecounts", &[]), |counts: wire::PoolNodeCounts| Some(counts.into()))
    }

    /// The end of a file below the node's Batch root.
    fn file_tail(&self, pool_id: &str, vm_id: &str, file: &str) -> Result<String> {
        let path = format!("{}/nodes/{}/files/{}", pool_path(pool_id), escape(vm_id), escape(file));
        let url = self.url(&path, &[]);
        let head = self.service.send(&Request::new(Method::HEAD, &url)?)?;
        let size = head.header("content-length").and_then(|length| length.parse::<u64>().ok()).unwrap_or(0);
        let mut request = Request::get(&url)?;
        if size > OUTPUT_TAIL_BYTES {
            request = request.header("ocp-range", format!("bytes={}-{}", size - OUTPUT_TAIL_BYTES, size - 1));
        }
        let body = self.service.send(&request)?.body;
        let tail = String::from_utf8_lossy(&body[body.len().saturating_sub(OUTPUT_TAIL_BYTES as usize)..]);
        Ok(match size.saturating_sub(OUTPUT_TAIL_BYTES) {
            0 => tail.into_owned(),
            bytes => format!("(the first {bytes} bytes of {file} are left out)\n{tail}"),
        })
    }
}

pub(super) fn pool_path(pool_id: &str) -> String {
    format!("/pools/{}", escape(pool_id))
}

fn deallocation(wait_for_tasks: bool) -> &'static str {
    if wait_for_tasks { "taskcompletion" } else { "requeue" }
}

type CloudResult<T> = std::result::Result<T, CloudError>;

impl Cloud for Batch {
    fn pool(&self, pool_id: &str) -> CloudResult<PoolState> {
        let request = Request::get(&self.url(&pool_path(pool_id), &[("$select", wire::POOL_FIELDS)]))?;
        Ok(self.service.send(&request)?.json::<wire::Pool>()?.into())
    }

    fn vm(&self, pool_id: &str, vm_id: &str) -> CloudResult<Vm> {
        let path = format!("{}/nodes/{}", pool_path(pool_id), escape(vm_id));
        let request = Request::get(&self.url(&path, &[("$select", wire::NODE_FIELDS)]))?;
        Ok(self.service.send(&request)?.json::<wire::Node>()?.into())
    }

    fn vms(&self, pool_id: &str) -> CloudResult<Vec<Vm>> {
        let url = self.url(&format!("{}/nodes", pool_path(pool_id)), &[("$select", wire::NODE_FIELDS)]);
        let mut vms = self.service.list(&url, |node: wire::Node| Some(Vm::from(node)))?;
        // A list that shifts between two pages can show a VM twice, which would be counted twice.
        let mut seen = std::collections::HashSet::with_capacity(vms.len());
        vms.retain(|vm| seen.insert(vm.id.clone()));
        Ok(vms)
    }

    fn resize(&self, pool_id: &str, etag: &str, targets: Counts, timeout: Duration) -> CloudResult<()> {
        let body = json!({
            "targetDedicatedNodes": targets.dedicated,
            "targetLowPriorityNodes": targets.spot,
            "resizeTimeout": format!("PT{}M", timeout.max(SHORTEST_RESIZE_TIMEOUT).as_secs().div_ceil(60)),
            "nodeDeallocationOption": "taskcompletion",
        });
        Ok(self.write(Method::POST, &format!("{}/resize", pool_path(pool_id)), Some(etag), Some(&body))?)
    }

    fn stop_resize(&self, pool_id: &str) -> CloudResult<()> {
        Ok(self.write(Method::POST, &format!("{}/stopresize", pool_path(pool_id)), None, None)?)
    }

    fn remove(&self, pool_id: &str, etag: &str, vm_ids: &[String], wait_for_tasks: bool) -> CloudResult<()> {
        let body = json!({ "nodeList": vm_ids, "nodeDeallocationOption": deallocation(wait_for_tasks) });
        Ok(self.write(
            Method::POST,
            &format!("{}/removenodes", pool_path(pool_id)),
            Some(etag),
            Some(&body),
        )?)
    }

    fn remove_all(&self, pool_id: &str, etag: &str, wait_for_tasks: bool) -> CloudResult<()> {
        let body = json!({
            "targetDedicatedNodes": 0,
            "targetLowPriorityNodes": 0,
            "nodeDeallocationOption": deallocation(wait_for_tasks),
        });
        Ok(self.write(Method::POST, &format!("{}/resize", pool_path(pool_id)), Some(etag), Some(&body))?)
    }

    fn set_metadata(&self, pool_id: &str, etag: &str, items: &[(String, String)]) -> CloudResult<()> {
        let items: Vec<_> =
            items.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
        Ok(self.write(Method::PATCH, &pool_path(pool_id), Some(etag), Some(&json!({ "metadata": items })))?)
    }

    fn start_task_output(&self, pool_id: &str, vm_id: &str) -> CloudResult<String> {
        // Callers that shorten this text keep its end, so standard error comes last.
        let stdout = found(self.file_tail(pool_id, vm_id, "startup/stdout.txt"))?;
        let stderr = self.file_tail(pool_id, vm_id, "startup/stderr.txt")?;
        let parts = [stdout.as_deref().unwrap_or_default().trim_end(), stderr.trim_end()];
        Ok(parts.join("\n").trim().to_owned())
    }
}

impl From<Error> for CloudError {
    fn from(error: Error) -> CloudError {
        let message = error.to_string();
        match &error {
            Error::Refused(refusal) if refusal.is_throttling() => {
                CloudError::Throttled { message, retry_after: refusal.retry_after }
            }
            // A bare 404 may come from a proxy or a wrong endpoint, and proves nothing about the pool.
            Error::Refused(refusal) if refusal.status == 404 && refusal.code.ends_with("NotFound") => {
                CloudError::NotFound(message)
            }
            Error::Refused(refusal) if matches!(refusal.status, 409 | 412) => CloudError::Conflict(message),
            _ if error.is_transient() || error.leaves_outcome_unknown() => CloudError::Unavailable(message),
            _ => CloudError::Refused(message),
        }
    }
}

//! What a VM can learn about itself from the instance metadata service.

use std::time::Duration;

use serde::Deserialize;

use super::api_versions;
use super::error::Result;
use super::http::{Http, Reply, Request};
use super::url;

/// An eviction is announced only 30 s ahead, so it is better to ask again than to wait for a slow answer.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Never goes through a proxy, and never retries: its callers poll.
pub struct InstanceMetadata {
    base: String,
    http: Http,
}

/// Something that Azure is about to do, to this VM or to a neighbour.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ScheduledEvent {
    /// `Preempt`, `Terminate`, `Reboot`, `Redeploy` or `Freeze`.
    pub event_type: String,
    /// The names of the VMs concerned.
    #[serde(default)]
    pub resources: Vec<String>,
}

impl InstanceMetadata {
    pub fn new(metadata_url: &str) -> InstanceMetadata {
        InstanceMetadata { base: metadata_url.to_owned(), http: Http::for_metadata().with_timeout(TIMEOUT) }
    }

    /// The name by which scheduled events refer to this VM.
    pub fn vm_name(&self) -> Result<String> {
        let reply = self.get(
            "/metadata/instance/compute/name",
            &[("api-version", api_versions::INSTANCE), ("format", "text")],
        )?;
        Ok(String::from_utf8_lossy(&reply.body).trim().to_owned())
    }

    pub fn scheduled_events(&self) -> Result<Vec<ScheduledEvent>> {
        #[derive(Deserialize)]
        struct Document {
            #[serde(rename = "Events", default)]
            events: Vec<ScheduledEvent>,
        }
        Ok(self
            .get("/metadata/scheduledevents", &[("api-version", api_versions::SCHEDULED_EVENTS)])?
            .json::<Document>()?
            .events)
    }

    fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Reply> {
        self.http.send(&Request::get(&url::join(&self.base, path, query))?.header("metadata", "true"))
    }
}

//! Request bodies, read strictly: a property that the contract lacks is refused.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::odata;
use crate::server::http::Request;
use crate::world::api_error::ApiError;
use crate::world::priority::PerPriority;
use crate::world::requests::Resize;

/// Pool properties that the simulator only stores and shows.
const STORED_PROPERTIES: [&str; 11] = [
    "applicationPackageReferences",
    "autoScaleEvaluationInterval",
    "autoScaleFormula",
    "displayName",
    "mountConfiguration",
    "networkConfiguration",
    "taskSchedulingPolicy",
    "taskSlotsPerNode",
    "upgradePolicy",
    "userAccounts",
    "virtualMachineConfiguration",
];

/// A JSON object whose properties are taken out one by one.
pub(super) struct Body(Map<String, Value>);

fn malformed(reason: String) -> ApiError {
    let message = "The specified Request Body is not syntactically valid.";
    ApiError::new(400, "InvalidRequestBody", message).with("Reason", reason)
}

impl Body {
    pub fn of(request: &Request) -> Result<Self, ApiError> {
        let content_type = request.header("content-type").unwrap_or_default();
        if !content_type.replace(' ', "").starts_with("application/json;odata=minimalmetadata") {
            let message = "The value for one of the HTTP headers is not in the correct format.";
            let error = ApiError::new(400, "InvalidHeaderValue", message);
            return Err(error.with("HeaderName", "Content-Type").with("HeaderValue", content_type));
        }
        serde_json::from_slice(&request.body).map(Self).map_err(|error| malformed(error.to_string()))
    }

    pub fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, ApiError> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .map_err(|error| ApiError::invalid_property(name, &error.to_string()))
    }

    pub fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, ApiError> {
        self.optional(name)?.ok_or_else(|| ApiError::missing_property(name))
    }

    pub fn resize(&mut self) -> Result<Resize, ApiError> {
        let dedicated = self.optional("targetDedicatedNodes")?;
        let spot = self.optional("targetLowPriorityNodes")?;
        Ok(Resize { target: PerPriority { dedicated, spot }, timeout: self.resize_timeout()? })
    }

    pub fn resize_timeout(&mut self) -> Result<Option<std::time::Duration>, ApiError> {
        let invalid = || ApiError::invalid_property("resizeTimeout", "Not an ISO 8601 duration");
        let text = self.optional::<String>("resizeTimeout")?;
        text.map(|text| odata::parse_iso_duration(&text).ok_or_else(invalid)).transpose()
    }

    /// Checks the option and forgets it: it concerns only Batch's own tasks.
    pub fn deallocation_option(&mut self) -> Result<(), ApiError> {
        let known = ["requeue", "terminate", "taskcompletion", "retaineddata"];
        match self.optional::<String>("nodeDeallocationOption")? {
            Some(option) if !known.contains(&option.to_ascii_lowercase().as_str()) => {
                Err(ApiError::invalid_property("nodeDeallocationOption", "Not a known option"))
            }
            _ => Ok(()),
        }
    }

    pub fn stored_properties(&mut self) -> Map<String, Value> {
        STORED_PROPERTIES.iter().filter_map(|name| self.0.remove_entry(*name)).collect()
    }

    /// Refuses whatever has not been taken.
    pub fn finish(self) -> Result<(), ApiError> {
        match self.0.keys().next() {
            Some(name) => Err(malformed(format!("The property '{name}' does not exist on this type"))),
            None => Ok(()),
        }
    }
}

//! Template deployments, and the resource groups that they go to.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::client::Arm;
use super::resources::{Polling, reason};
use crate::api_versions;
use crate::error::{Error, Result};

impl Arm {
    /// Starts a deployment. It is incremental: what the template leaves out stays as it is.
    pub fn deploy(&self, id: &str, template: &Value, parameters: &Value) -> Result<()> {
        let properties = json!({ "mode": "Incremental", "template": template, "parameters": parameters });
        self.put(id, api_versions::RESOURCES, &json!({ "properties": properties }))
    }

    pub fn is_deploying(&self, id: &str) -> Result<bool> {
        Ok(self
            .get(id, api_versions::RESOURCES)?
            .is_some_and(|deployment| !has_ended(&deployment["properties"])))
    }

    /// Tells `progress` each resource's name and state as it changes. A failure names every failed resource.
    pub fn follow_deployment(&self, id: &str, progress: &dyn Fn(&str)) -> Result<()> {
        let mut shown = HashMap::new();
        let mut polling = Polling::start();
        loop {
            // The deployment is read before its operations. If it has ended, their states are then final.
            let deployment = self.read::<Value>(id, api_versions::RESOURCES)?["properties"].take();
            let mut failures = Vec::new();
            for operation in self.list(&format!("{id}/operations"), api_versions::RESOURCES)? {
                let operation = &operation["properties"];
                let Some(target) = target(operation) else { continue };
                let state = state(operation).to_ascii_lowercase();
                if state == "failed" {
                    failures.push(format!("{target}: {}", reason(&operation["statusMessage"], "Failed")));
                }
                if shown.insert(target.clone(), state.clone()).as_ref() != Some(&state) {
                    progress(&format!("{target}: {state}"));
                }
            }
            match state(&deployment) {
                "Succeeded" => return Ok(()),
                _ if !has_ended(&deployment) => polling.pause(None)?,
                end if failures.is_empty() => return Err(Error::Failed(reason(&deployment, end))),
                _ => return Err(Error::Failed(failures.join("\n"))),
            }
        }
    }
}

fn state(properties: &Value) -> &str {
    properties["provisioningState"].as_str().unwrap_or_default()
}

fn has_ended(properties: &Value) -> bool {
    matches!(state(properties), "Succeeded" | "Failed" | "Canceled")
}

/// `name (type)`, for an operation that makes a resource. Others only read one, or evaluate outputs.
fn target(operation: &Value) -> Option<String> {
    let is_read = operation["provisioningOperation"] == "Read" && state(operation) != "Failed";
    let target = operation.get("targetResource").filter(|_| !is_read)?;
    let kind = target["resourceType"].as_str()?.rsplit('/').next()?;
    Some(format!("{} ({kind})", target["resourceName"].as_str()?))
}

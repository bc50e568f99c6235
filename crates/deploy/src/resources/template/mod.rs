//! The resources that a config asks for, as Resource Manager templates. Nothing here does I/O.

mod access;
mod network;
mod pools;
mod servers;

use anyhow::Result;
use serde_json::{Value, json};

pub(super) use self::access::grants;
pub(super) use self::network::require_ssh_origins;
pub(super) use self::servers::SSH_KEY_PARAMETER;
use super::blueprint::Blueprint;
use super::resource::{Id, Kind, Part, Resource, Scope};

/// What goes to one resource group in one deployment.
pub struct Template {
    pub group: String,
    pub(super) resources: Vec<Resource>,
}

/// Everything that `scope` needs, each resource after those that it depends on.
pub(super) fn resources(blueprint: &Blueprint, scope: &Scope) -> Result<Vec<Resource>> {
    require_ssh_origins(blueprint)?;
    let mut resources = network::resources(blueprint);
    if scope.has(Part::Pools) {
        resources.extend(access::resources(blueprint));
        resources.extend(pools::resources(blueprint, &scope.sources)?);
    }
    resources.extend(scope.roles().flat_map(|role| servers::resources(blueprint, role)));
    Ok(resources)
}

impl Template {
    /// One template, unless the network or a Batch account is in a resource group of its own.
    pub(super) fn sequence(mut waiting: Vec<Resource>) -> Vec<Template> {
        let mut templates = Vec::new();
        while let Some(group) = waiting.first().map(|first| first.id.group.clone()) {
            let (mut now, mut later) = (Vec::new(), Vec::<Resource>::new());
            for resource in waiting {
                let blocked = later.iter().any(|other| resource.depends_on.contains(&other.id));
                let fits = !blocked && resource.id.group.eq_ignore_ascii_case(&group);
                if fits { &mut now } else { &mut later }.push(resource);
            }
            templates.push(Template { group, resources: now });
            waiting = later;
        }
        templates
    }

    /// Kind, name and summary of each resource.
    pub fn rows(&self) -> impl Iterator<Item = [&str; 3]> {
        self.resources.iter().map(|resource| [resource.id.kind.label(), &resource.id.name, &resource.summary])
    }

    pub(super) fn needs_ssh_key(&self) -> bool {
        self.resources.iter().any(|resource| resource.id.kind == Kind::Vm)
    }

    pub fn json(&self) -> Value {
        let mut parameters = json!({});
        if self.needs_ssh_key() {
            parameters[SSH_KEY_PARAMETER] = json!({ "type": "string" });
        }
        let resources: Value = self.resources.iter().map(|it| self.render(it, &mut parameters)).collect();
        json!({
            "$schema": "https://schema.management.azure.com/schemas/2019-04-01/deploymentTemplate.json#",
            "contentVersion": "1.0.0.0",
            "parameters": parameters,
            "resources": resources,
        })
    }

    fn render(&self, resource: &Resource, parameters: &mut Value) -> Value {
        let Resource { id, body, depends_on, .. } = resource;
        let mut json = body.clone();
        json["type"] = id.kind.type_name().into();
        json["apiVersion"] = id.kind.api_version().into();
        json["name"] = id.name.as_str().into();
        // Microsoft's schema still lists only old sizes, and editors would flag any other.
        if let Some(size) = json.pointer_mut("/properties/hardwareProfile/vmSize") {
            let name = format!("{}-size", id.name);
            parameters[&name] = json!({ "type": "string", "defaultValue": size });
            *size = format!("[parameters('{name}')]").into();
        }
        if let Some(scope) = &id.scope {
            json["scope"] = format!("{}/{}", scope.kind.type_name(), scope.name).into();
        }
        // What is not in this template exists already, and may not be named.
        let here = depends_on.iter().filter(|id| self.resources.iter().any(|other| other.id == **id));
        json["dependsOn"] = here.map(Id::link).collect();
        json
    }
}

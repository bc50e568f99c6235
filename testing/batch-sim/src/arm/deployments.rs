//! Template deployments. Each read of one takes it a step further, so tests need no clock.

use serde_json::{Value, json};

use super::deployment_state::{Deployment, State, Step};
use super::expression::{Context, resource_id};
use super::ids::kind_of;
use super::problem::problem;
use super::replies::{error, page};
use super::store::Surroundings;
use super::versions;
use crate::server::http::{Request, Response};
use crate::services::Services;
use crate::world::World;

/// `route` is the path after the subscription, in lower case.
pub(super) fn answer(
    request: &Request,
    route: &[&str],
    world: &mut World,
    services: &mut Services,
) -> Option<Response> {
    let ["resourcegroups", _, "providers", "microsoft.resources", "deployments", _, rest @ ..] = route else {
        return None;
    };
    let segments = request.segments();
    let (group, key) =
        (format!("/{}", segments[..4].join("/")), format!("/{}", segments[..8].join("/")).to_lowercase());
    if services.resources.get(&group).is_none() {
        return Some(error(404, "ResourceGroupNotFound", "The resource group could not be found."));
    }
    let existing = services.resources.deployments.get(&key);
    Some(match (request.method.as_str(), rest, existing) {
        ("PUT", [], Some(running)) if running.state() == "Running" => {
            error(409, "DeploymentActive", "The previous deployment of this name is still active.")
        }
        ("PUT", [], _) => {
            match Deployment::read(&request.json()["properties"], &segments[1], &group, services) {
                Ok(deployment) => {
                    services.resources.deployments.insert(key, deployment);
                    Response::json(201, &json!({"properties": {"provisioningState": "Accepted"}}))
                }
                Err(message) => error(400, "InvalidTemplate", &message),
            }
        }
        ("GET", ["operations"], Some(deployment)) => {
            page(request, deployment.steps.iter().filter_map(Step::describe), services)
        }
        ("GET", [], Some(_)) => {
            let mut deployment = services.resources.deployments.remove(&key)?;
            deployment.advance(&request.origin, world, services);
            let mut properties = json!({"provisioningState": deployment.state()});
            if deployment.state() == "Failed" {
                properties["error"] =
                    json!({"code": "DeploymentFailed", "message": "At least one operation failed."});
            }
            services.resources.deployments.insert(key, deployment);
            Response::json(200, &json!({"properties": properties}))
        }
        _ => error(404, "DeploymentNotFound", "The deployment could not be found."),
    })
}

impl Deployment {
    fn read(
        properties: &Value,
        subscription: &str,
        group: &str,
        services: &Services,
    ) -> Result<Deployment, String> {
        if properties["mode"] != "Incremental" {
            return Err("Only incremental deployments are simulated.".into());
        }
        let template = &properties["template"];
        let parameters = &parameter_values(&template["parameters"], &properties["parameters"])?;
        let context = Context {
            subscription,
            tenant_id: &services.tenant_id,
            parameters,
            resources: &services.resources,
        };
        let mut steps: Vec<Step> = Vec::new();
        for resource in template["resources"].as_array().ok_or("The template has no resources.")? {
            let text = |name: &str| resource[name].as_str().ok_or(format!("A resource has no {name}."));
            let holder = text("scope").map_or(group.to_owned(), |scope| format!("{group}/providers/{scope}"));
            let id = resource_id(&holder, text("type")?, &text("name")?.split('/').collect::<Vec<_>>())?;
            versions::check(&id, text("apiVersion")?)?;
            if steps.iter().any(|step| step.id.eq_ignore_ascii_case(&id)) {
                return Err(format!("The resource '{id}' is defined multiple times."));
            }
            let after = serde_json::from_value::<Option<_>>(context.resolve(&resource["dependsOn"])?);
            let after = after.map_err(|error| error.to_string())?.unwrap_or_default();
            let mut resource = resource.clone();
            resource.as_object_mut().map(|properties| properties.remove("dependsOn"));
            steps.push(Step { id, resource, after, state: State::Waiting });
        }
        let is_defined = |id: &&String| steps.iter().any(|step| step.id.eq_ignore_ascii_case(id));
        if let Some(id) = steps.iter().flat_map(|step| &step.after).find(|id| !is_defined(id)) {
            return Err(format!("The resource '{id}' is not defined in the template."));
        }
        let mut deployment =
            Deployment { subscription: subscription.to_owned(), parameters: parameters.clone(), steps };
        deployment.start_what_is_ready();
        Ok(deployment)
    }

    fn state(&self) -> &'static str {
        if self.steps.iter().any(|step| step.state == State::Running) {
            "Running"
        } else if self.steps.iter().all(|step| step.state == State::Succeeded) {
            "Succeeded"
        } else {
            "Failed"
        }
    }

    /// Steps that run together cannot see each other's results, so a missing `dependsOn` fails.
    fn advance(&mut self, origin: &str, world: &mut World, services: &mut Services) {
        let resources = &services.resources;
        let context = Context {
            subscription: &self.subscription,
            tenant_id: &services.tenant_id,
            parameters: &self.parameters,
            resources,
        };
        let is_held = |step: &Step| resources.held.iter().any(|end| step.id.ends_with(end));
        let running = self.steps.iter_mut().filter(|step| step.state == State::Running && !is_held(step));
        let mut subnets = 0;
        let mut prepare = |step: &Step| {
            subnets += usize::from(kind_of(&step.id) == "subnets");
            if kind_of(&step.id) == "subnets" && subnets > 1 {
                return problem(
                    "AnotherOperationInProgress",
                    "Another operation on this network is in progress.",
                );
            }
            let resource =
                context.resolve(&step.resource).or_else(|message| problem("InvalidTemplate", message))?;
            resources.check_needs(&step.id, &resource).map(|()| resource)
        };
        let prepared: Vec<_> = running.map(|step| (prepare(step), step)).collect();

        let around = Surroundings { origin, client_id: &services.client_id };
        for (resource, step) in prepared {
            let made =
                resource.and_then(|resource| services.resources.put(&step.id, resource, world, &around));
            step.state = made.map_or_else(State::Failed, |()| State::Succeeded);
        }
        self.start_what_is_ready();
    }

    fn start_what_is_ready(&mut self) {
        let done = self.steps.iter().filter(|step| step.state == State::Succeeded);
        let done: Vec<_> = done.map(|step| step.id.to_lowercase()).collect();
        for step in &mut self.steps {
            if step.state == State::Waiting && step.after.iter().all(|id| done.contains(&id.to_lowercase())) {
                step.state = State::Running;
            }
        }
    }
}

fn parameter_values(declared: &Value, given: &Value) -> Result<Value, String> {
    let mut names = given.as_object().into_iter().flatten().map(|(name, _)| name);
    if let Some(name) = names.find(|name| declared.get(name).is_none()) {
        return Err(format!("The parameter '{name}' is not in the template."));
    }
    let value = |(name, declaration): (&String, &Value)| {
        let value = given[name].get("value").or(declaration.get("defaultValue"));
        Ok((name.clone(), value.ok_or(format!("The parameter '{name}' has no value."))?.clone()))
    };
    declared.as_object().into_iter().flatten().map(value).collect()
}

impl Step {
    fn describe(&self) -> Option<Value> {
        let target = json!({"id": self.id, "resourceType": self.resource["type"], "resourceName": self.resource["name"]});
        let mut properties = json!({"provisioningOperation": "Create", "targetResource": target});
        properties["provisioningState"] = match &self.state {
            State::Waiting => return None,
            State::Running => "Running",
            State::Succeeded => "Succeeded",
            State::Failed((code, message)) => {
                properties["statusMessage"] =
                    json!({"status": "Failed", "error": {"code": code, "message": message}});
                "Failed"
            }
        }
        .into();
        Some(json!({"properties": properties}))
    }
}

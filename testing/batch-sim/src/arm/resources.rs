//! Resource groups, and reading, listing, starting and deleting what is in them.

use serde_json::{Value, json};

use super::ids::kind_of;
use super::pools;
use super::problem::Problem;
use super::replies::{error, page};
use super::store::Resources;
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
    let segments = request.segments();
    let path_of = |length: usize| format!("/{}", segments[..length].join("/"));
    let (path, resources) = (path_of(segments.len()), &mut services.resources);
    let is_list = segments.len() % 2 == 1;
    Some(match (request.method.as_str(), route) {
        ("GET", ["operations", number]) => poll(resources, number.parse().ok()?)?,
        ("GET", ["operationresults", ..]) => {
            let pool = request.parameter("pool")?;
            let exists = pools::all(world)
                .iter()
                .any(|it| it["id"].as_str().is_some_and(|id| id.eq_ignore_ascii_case(pool)));
            Response::empty(if exists { 202 } else { 200 })
        }
        ("GET", ["providers", "microsoft.keyvault", "locations", location, "deletedvaults", name]) => {
            resources.deleted_vaults.get(*name).filter(|its| *its == location)?;
            Response::json(200, &json!({"name": name}))
        }
        ("PUT", ["resourcegroups", _]) => {
            resources.journal.push(format!("PUT {path}"));
            resources.insert(&path, request.json());
            Response::json(201, resources.get(&path)?)
        }
        (_, ["resourcegroups", _, ..]) if resources.get(&path_of(4)).is_none() => {
            error(404, "ResourceGroupNotFound", "The resource group could not be found.")
        }
        ("GET", ["resourcegroups", _, "resources"]) => {
            let inside = format!("{}/providers/", path_of(4).to_lowercase());
            let is_inside =
                |it: &&Value| it["id"].as_str().is_some_and(|id| id.to_lowercase().starts_with(&inside));
            let items: Vec<_> = resources.all().filter(is_inside).cloned().collect();
            page(request, items.into_iter(), services)
        }
        (method, ["resourcegroups", .., "virtualmachines", _, action]) => {
            power(request, resources, &path_of(segments.len() - 1), method, action)?
        }
        ("GET", ["resourcegroups", .., "batchaccounts", _, "pools"]) => {
            let inside = format!("{}/", path.to_lowercase());
            let mut pools = pools::all(world);
            pools.retain(|pool| pool["id"].as_str().is_some_and(|id| id.to_lowercase().starts_with(&inside)));
            page(request, pools.into_iter(), services)
        }
        ("GET", ["resourcegroups", _, ..]) if is_list => {
            let items: Vec<_> = resources.below(&path).map(|item| with_subnets(item, resources)).collect();
            page(request, items.into_iter(), services)
        }
        ("GET", ["resourcegroups", _, ..]) => {
            Response::json(200, &with_subnets(resources.get(&path)?, resources))
        }
        ("DELETE", ["resourcegroups", _, ..]) if kind_of(&path) == "pools" => {
            match resources.delete(&path, world) {
                Ok(()) => accepted(request, "Location", &format!("operationResults/1?pool={path}&")),
                Err((code, message)) => error(409, &code, &message),
            }
        }
        ("DELETE", ["resourcegroups", _, ..]) if resources.get(&path).is_none() => Response::empty(204),
        ("DELETE", ["resourcegroups", _, ..]) => {
            let outcome = resources.delete(&path, world);
            begin(request, resources, outcome)
        }
        _ => return None,
    })
}

fn with_subnets(resource: &Value, resources: &Resources) -> Value {
    let (id, mut resource) = (resource["id"].as_str().unwrap_or_default(), resource.clone());
    if kind_of(id) == "virtualNetworks" {
        resource["properties"]["subnets"] = resources.below(&format!("{id}/subnets")).cloned().collect();
    }
    resource
}

fn power(
    request: &Request,
    resources: &mut Resources,
    vm: &str,
    method: &str,
    action: &str,
) -> Option<Response> {
    let key = resources.get(vm).map(|_| vm.to_lowercase())?;
    match (method, action) {
        ("GET", "instanceview") => {
            let state = if resources.deallocated.contains(&key) { "deallocated" } else { "running" };
            let statuses =
                json!([{"code": "ProvisioningState/succeeded"}, {"code": format!("PowerState/{state}")}]);
            return Some(Response::json(200, &json!({"statuses": statuses})));
        }
        ("POST", "start") => resources.deallocated.remove(&key),
        ("POST", "deallocate") => resources.deallocated.insert(key),
        _ => return None,
    };
    resources.journal.push(format!("{action} {vm}"));
    Some(begin(request, resources, Ok(())))
}

/// The work is done at once, but the client learns how it went only by polling.
fn begin(request: &Request, resources: &mut Resources, outcome: Result<(), Problem>) -> Response {
    let end = match outcome {
        Ok(()) => json!({"status": "Succeeded"}),
        Err((code, message)) => json!({"status": "Failed", "error": {"code": code, "message": message}}),
    };
    resources.operations.push([json!({"status": "InProgress"}), end].into());
    accepted(request, "Azure-AsyncOperation", &format!("operations/{}?", resources.operations.len() - 1))
}

fn accepted(request: &Request, header: &str, path_and_separator: &str) -> Response {
    let subscription = &request.segments()[1];
    let link =
        format!("{}/subscriptions/{subscription}/{path_and_separator}api-version=2021-04-01", request.origin);
    Response::empty(202).with_header(header, link)
}

fn poll(resources: &mut Resources, number: usize) -> Option<Response> {
    let answers = resources.operations.get_mut(number)?;
    let answer = if answers.len() > 1 { answers.pop_front() } else { answers.front().cloned() };
    Some(Response::json(200, &answer?))
}

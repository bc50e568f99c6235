//! A stand-in for the instance metadata service: managed identity, the VM's name and scheduled events.
//!
//! The asking VM is known by its source address. A client that is not on a VM's address can put
//! `/vm/<number>` before the path instead.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::odata;
use crate::server::http::{Request, Response};
use crate::services::Services;
use crate::world::World;
use crate::world::keys::VmKey;
use crate::world::vm::Vm;

pub(crate) fn answer(request: &Request, world: &mut World, services: &mut Services) -> Option<Response> {
    let (prefix, route) = request.path.split_once("/metadata/")?;
    let vm = match (prefix, request.peer) {
        ("", IpAddr::V4(address)) => world.vm_at(address),
        ("", IpAddr::V6(_)) => None,
        _ => world.all_vms().get(prefix.strip_prefix("/vm/")?.parse::<usize>().ok()?),
    };
    if request.header("metadata") != Some("true") {
        return Some(refuse("Required metadata header not specified"));
    }
    if request.parameter("api-version").is_none() {
        return Some(refuse("Required query variable 'api-version' is missing"));
    }
    let name = vm.map_or_else(|| "controller".to_owned(), |vm| name_of(vm.key));
    Some(match (request.method.as_str(), route) {
        ("GET", "identity/oauth2/token") => token(request, world, services),
        ("GET", "instance/compute/name") => Response::bytes(200, "text/plain; charset=utf-8", name),
        ("GET", "instance/compute") => Response::json(200, &json!({"name": name})),
        ("GET", "instance") => Response::json(200, &json!({"compute": {"name": name}})),
        ("GET", "scheduledevents") => Response::json(200, &scheduled_events(vm, world)),
        ("POST", "scheduledevents") => {
            // Approving an event starts it at once.
            if let Some(vm) = vm.filter(|vm| vm.eviction_due.is_some()).map(|vm| vm.key) {
                world.evict(vm);
            }
            Response::empty(200)
        }
        _ => Response::empty(404),
    })
}

fn name_of(vm: VmKey) -> String {
    format!("batch-scale-set_{}", vm.0)
}

fn refuse(description: &str) -> Response {
    Response::json(400, &json!({"error": "invalid_request", "error_description": description}))
}

fn token(request: &Request, world: &World, services: &mut Services) -> Response {
    let Some(resource) = request.parameter("resource") else {
        return refuse("Required query variable 'resource' is missing");
    };
    if !services.has_managed_identity
        || request.parameter("client_id").is_some_and(|id| id != services.client_id)
    {
        return refuse("Identity not found");
    }
    let token = services.issue_token(resource);
    let reply = json!({
        "access_token": token,
        "client_id": services.client_id,
        "expires_in": services.token_lifetime.as_secs().to_string(),
        "expires_on": (world.now() + services.token_lifetime).as_secs().to_string(),
        "resource": resource,
        "token_type": "Bearer",
    });
    Response::json(200, &reply)
}

/// A VM also sees the events of its neighbours in the scale set, and must check `Resources`.
fn scheduled_events(asking: Option<&Vm>, world: &World) -> Value {
    let neighbours = asking.into_iter().flat_map(|vm| world.vms(vm.pool));
    let events: Vec<Value> = neighbours
        .filter_map(|vm| {
            Some(json!({
                "EventId": format!("00000000-0000-0000-0000-{:012X}", vm.key.0),
                "EventStatus": "Scheduled",
                "EventType": "Preempt",
                "ResourceType": "VirtualMachine",
                "Resources": [name_of(vm.key)],
                "NotBefore": odata::http_date(vm.eviction_due?),
                "Description": "",
                "EventSource": "Platform",
                "DurationInSeconds": -1,
            }))
        })
        .collect();
    json!({"DocumentIncarnation": events.len(), "Events": events})
}

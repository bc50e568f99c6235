//! The client against replies recorded from the real service, and against the API's wire model.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use batch_sim::{Request, Response};
use serde_json::{Value, json};

use super::fixture::{Azure, POOL};
use crate::arm::client::Arm;
use azbatch_core::model::{Cloud, CloudError, VmState};

fn data(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("DATA").expect("DATA names the folder of reference data"))
        .join("azure")
        .join(path)
}

fn read(path: PathBuf) -> Value {
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap()
}

/// Answers the next request to Batch as recorded, and any later one with an empty page.
fn replay(recording: &Value) -> Azure {
    let azure = Azure::start();
    let recorded = &recording["response"];
    let mut body = recorded["body"].clone();
    if let Some(link) = body.get_mut("odata.nextLink") {
        let rest = link.as_str().unwrap().splitn(4, '/').last().unwrap();
        *link = format!("{}/{rest}", azure.account.endpoint).into();
    }
    let status = recorded["status"].as_u64().unwrap().try_into().unwrap();
    let reply = Arc::new(Mutex::new(Some(if body.is_null() {
        Response::empty(status)
    } else {
        Response::json(status, &body)
    })));
    azure.server.mount(move |request| {
        let last_page = || {
            if status < 400 {
                Response::json(200, &json!({"value": []}))
            } else {
                Response::json(status, &body)
            }
        };
        (!request.path.starts_with("/metadata"))
            .then(|| reply.lock().unwrap().take().unwrap_or_else(last_page))
    });
    azure
}

#[test]
fn every_recorded_reply_is_understood() {
    let mut checked = 0;
    for entry in std::fs::read_dir(data("recorded")).unwrap() {
        let path = entry.unwrap().path();
        println!("{}", path.display());
        let number: u32 = path.file_name().unwrap().to_str().unwrap()[..2].parse().unwrap();
        let recording = read(path);
        check_reply(number, &recording["response"]["body"], &replay(&recording));
        checked += 1;
    }
    assert_eq!(checked, 19);
}

fn check_reply(number: u32, body: &Value, azure: &Azure) {
    let batch = azure.batch();
    let write = || batch.stop_resize(POOL);
    let states = || {
        let vms = batch.vms(POOL).unwrap();
        for (vm, node) in vms.iter().zip(body["value"].as_array().unwrap()) {
            assert!(vm.id == node["id"] && vm.address.unwrap().to_string() == node["ipAddress"]);
            assert!(
                vm.allocated.unwrap().to_string()[..19] == node["allocationTime"].as_str().unwrap()[..19]
            );
            assert!(vm.error.is_none() && !vm.runs_batch_task);
        }
        vms.iter().map(|vm| vm.state).collect::<Vec<_>>()
    };
    let pool = || {
        let pool = batch.pool(POOL).unwrap();
        assert_eq!(pool.etag, body["eTag"]);
        (pool.steady, pool.current.dedicated, pool.target.dedicated)
    };
    let code = body["code"].as_str().unwrap_or_default();
    match number {
        1 | 8 | 9 | 10 => write().unwrap(),
        2 => assert_eq!(pool(), (false, 0, 1)),
        3 => assert_eq!(pool(), (true, 1, 1)),
        4 => assert_eq!(states(), [VmState::Creating]),
        5 => assert_eq!(states(), [VmState::Starting]),
        6 => assert_eq!(states(), [VmState::Ready]),
        16 => assert_eq!(states(), vec![VmState::Ready; body["value"].as_array().unwrap().len()]),
        7 | 11 => assert!(matches!(write(), Err(CloudError::Conflict(text)) if text.starts_with(code))),
        12 | 17 => {
            let Err(CloudError::Refused(text)) = write() else { panic!("not refused") };
            let detail = body["values"][0]["value"].as_str().unwrap();
            assert!(text.starts_with(code) && text.contains(detail) && !text.contains("RequestId"), "{text}");
        }
        13 => {
            let pool = batch.pools().unwrap().remove(0).state;
            assert_eq!((pool.steady, pool.metadata), (false, vec![("foo2".into(), "bar2".into())]));
            let followed = azure.server.requests().pop().unwrap().request;
            let link = body["odata.nextLink"].as_str().unwrap().replace("%5E", "^");
            assert!(link.ends_with(followed.parameter("$skiptoken").unwrap()));
        }
        // A pool trimmed to its id and state, and node counts, are replies to requests that we never make.
        // Neither may pass for an empty pool.
        14 => assert!(matches!(batch.pool(POOL), Err(CloudError::Unavailable(_)))),
        15 => assert!(matches!(batch.vms(POOL), Err(CloudError::Unavailable(_)))),
        18 => {
            let images = batch.supported_images().unwrap();
            assert_eq!(images.len(), body["value"].as_array().unwrap().len());
            assert!(images.iter().all(|image| image.node_agent.starts_with("batch.node.")));
        }
        19 => assert_eq!(pool(), (true, 3, 5)),
        _ => panic!("recording {number} has no check"),
    }
}

#[test]
fn a_recorded_list_of_compute_skus_is_understood() {
    let azure = Azure::start();
    let list = read(data("skus/compute-skus-eastus-2020.json"));
    azure.server.mount(move |request| request.path.ends_with("/skus").then(|| Response::json(200, &list)));
    let sizes = Arm::new(&azure.account)
        .unwrap()
        .vm_sizes(azure.account.resource_id.as_ref().unwrap(), "eastus")
        .unwrap();
    assert_eq!(sizes.len(), 377);
    let constrained = sizes.iter().find(|size| size.name == "Standard_E8-4s_v3").unwrap();
    assert_eq!(constrained.capability("vCPUsAvailable"), Some("4"));
}

#[test]
fn every_request_that_we_send_fits_the_wire_model() {
    let azure = Azure::start();
    azure.server.services().page_size = 1;
    let batch = azure.batch();
    let etag = || batch.pool(POOL).unwrap().etag;
    let vms = azure.grow(&batch, 2, 1);
    batch.start_task_output(POOL, &vms[0].id).unwrap();
    batch.set_metadata(POOL, &etag(), &[("a".into(), "b".into())]).unwrap();
    batch.remove(POOL, &etag(), &[vms[0].id.clone()], true).unwrap();
    batch.stop_resize(POOL).ok();
    batch.disable_autoscale(POOL).ok();
    batch.pools().unwrap();
    batch.pool_details(POOL).unwrap();
    batch.supported_images().unwrap();
    batch.delete_pool(POOL, &etag()).unwrap();

    let model = read(data("openapi/wire-model-2026-10-01.json"));
    let mut routes = BTreeSet::new();
    for logged in
        azure.server.requests().iter().filter(|logged| !logged.request.path.starts_with("/metadata"))
    {
        assert_eq!(logged.request.parameter("api-version"), model["apiVersion"].as_str());
        routes.insert(check_request(&model, &logged.request));
    }
    assert_eq!(routes.len(), 12, "{routes:?}");
}

/// Gives the name of the request's route.
fn check_request(model: &Value, request: &Request) -> String {
    let fits = |route: &Value| {
        let (wanted, sent) = (route["path"].as_str().unwrap().split('/'), request.path.split('/'));
        route["method"] == request.method
            && wanted.clone().count() == sent.clone().count()
            && wanted.zip(sent).all(|(wanted, sent)| wanted == sent || wanted.starts_with('{'))
    };
    let routes = model["routes"].as_object().unwrap();
    let (name, route) =
        routes.iter().find(|(_, route)| fits(route)).unwrap_or_else(|| panic!("no route: {request:?}"));
    let allows = |kind: &str, name: &str| {
        route[kind]
            .as_array()
            .unwrap()
            .iter()
            .any(|allowed| allowed.as_str().unwrap().eq_ignore_ascii_case(name))
    };
    for (parameter, _) in &request.query {
        assert!(allows("query", parameter) || parameter == "$skiptoken", "{name} takes no {parameter}");
    }
    let general = ["host", "user-agent", "accept", "authorization", "content-length"];
    for (header, _) in &request.headers {
        assert!(allows("headers", header) || general.contains(&header.as_str()), "{name} takes no {header}");
    }
    let selected_from = if request.path.ends_with("/nodes") { "BatchNode" } else { "BatchPool" };
    for field in request.parameter("$select").into_iter().flat_map(|fields| fields.split(',')) {
        assert!(model["models"][selected_from].get(field).is_some(), "{selected_from} has no {field}");
    }
    match (request.method.as_str(), request.path.rsplit('/').next().unwrap()) {
        ("POST", "resize") => check_value(model, "BatchPoolResizeOptions", &request.json()),
        ("POST", "removenodes") => check_value(model, "BatchNodeRemoveOptions", &request.json()),
        ("PATCH", _) => check_value(model, "BatchPoolUpdateOptions", &request.json()),
        _ => assert!(request.body.is_empty(), "{name} takes no body"),
    }
    name.clone()
}

fn check_value(model: &Value, kind: &str, value: &Value) {
    if let Some(item) = kind.strip_prefix("list[") {
        return value
            .as_array()
            .unwrap()
            .iter()
            .for_each(|it| check_value(model, item.trim_end_matches(']'), it));
    }
    if let Some(fields) = model["models"][kind].as_object() {
        for (name, field) in fields {
            assert!(field["required"] != true || value.get(name).is_some(), "{kind} needs {name}");
        }
        for (name, value) in value.as_object().unwrap() {
            let field = fields.get(name).filter(|field| field["readOnly"] == false);
            check_value(
                model,
                field.unwrap_or_else(|| panic!("{kind} takes no {name}"))["type"].as_str().unwrap(),
                value,
            );
        }
        return;
    }
    let fits = match kind {
        "str" => value.is_string(),
        "int" => value.is_i64(),
        "bool" => value.is_boolean(),
        "duration" => {
            value.as_str().is_some_and(|text| text.starts_with('P') && text.parse::<jiff::Span>().is_ok())
        }
        _ => model["enums"][kind].as_array().unwrap_or_else(|| panic!("unknown type {kind}")).contains(value),
    };
    assert!(fits, "{value} is not a {kind}");
}

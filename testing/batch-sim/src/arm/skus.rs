//! The two lists of VM sizes: Batch's and Compute's.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::replies::{error, page};
use crate::odata::Filter;
use crate::server::http::{Request, Response};
use crate::services::Services;
use crate::world::World;
use crate::world::sizes::VmSize;

/// `route` is the path after the subscription, in lower case.
pub(super) fn answer(
    request: &Request,
    route: &[&str],
    world: &World,
    services: &Services,
) -> Option<Response> {
    let (rows, filterable): (Vec<Value>, _) = match (request.method.as_str(), route) {
        ("GET", ["providers", "microsoft.batch", "locations", _, "virtualmachineskus"]) => {
            (world.sizes.iter().map(batch_row).collect(), "familyName")
        }
        ("GET", ["providers", "microsoft.compute", "skus"]) => (compute_rows(world), "location"),
        _ => return None,
    };
    if !services.may_list_sizes {
        return Some(error(
            403,
            "AuthorizationFailed",
            "The client does not have authorization over this scope.",
        ));
    }
    let Some(filter) = Filter::parse(request.parameter("$filter"), &[filterable]) else {
        return Some(error(400, "InvalidParameter", &format!("Only {filterable} can be filtered on.")));
    };
    let wanted = |row: &Value| {
        filter.accepts(|field| if field == "location" { &row["locations"][0] } else { &row[field] })
    };
    Some(page(request, rows.into_iter().filter(wanted), services))
}

fn batch_row(size: &VmSize) -> Value {
    json!({"name": size.name, "familyName": size.family, "capabilities": capabilities(size)})
}

fn compute_rows(world: &World) -> Vec<Value> {
    let locations: BTreeSet<&str> = world.accounts().map(|(_, account)| account.location.as_str()).collect();
    let mut rows = Vec::new();
    for location in locations {
        rows.push(json!({"resourceType": "disks", "name": "Premium_LRS", "locations": [location], "restrictions": []}));
        rows.extend(world.sizes.iter().map(|size| {
            json!({
                "resourceType": "virtualMachines",
                "name": size.name,
                "tier": "Standard",
                "size": size.name.trim_start_matches("Standard_"),
                "family": size.family,
                "locations": [location],
                "capabilities": capabilities(size),
                "restrictions": [],
            })
        }));
    }
    rows
}

/// Every value is a string, and `GPUs` is absent when there are none.
fn capabilities(size: &VmSize) -> Vec<Value> {
    let always = [
        ("vCPUs", size.vcpus.to_string()),
        ("vCPUsAvailable", size.vcpus_available.to_string()),
        ("vCPUsPerCore", size.vcpus_per_core.to_string()),
        ("MemoryGB", size.memory_gb.to_string()),
        ("LowPriorityCapable", "True".to_owned()),
        ("RdmaEnabled", if size.rdma { "True" } else { "False" }.to_owned()),
    ];
    let gpus = (size.gpus > 0).then(|| ("GPUs", size.gpus.to_string()));
    always.into_iter().chain(gpus).map(|(name, value)| json!({"name": name, "value": value})).collect()
}

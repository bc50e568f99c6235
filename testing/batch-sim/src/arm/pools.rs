//! Batch pools as Resource Manager spells them.

use serde_json::{Value, json};

use super::ids::name_of;
use super::problem::{Problem, problem};
use crate::world::World;
use crate::world::api_error::ApiError;
use crate::world::keys::AccountKey;
use crate::world::pool::{Pool, PoolSpec};
use crate::world::requests::Resize;

/// The account that `id` is, or is below.
pub(super) fn account(id: &str, world: &World) -> Option<AccountKey> {
    let name = id.split('/').nth(8)?;
    world.accounts().find(|(_, account)| account.name.eq_ignore_ascii_case(name)).map(|(key, _)| key)
}

pub(super) fn all(world: &World) -> Vec<Value> {
    let pools = world.accounts().flat_map(|(key, _)| world.pools(key));
    pools.map(|(_, pool)| describe(pool, world)).collect()
}

fn id_of(pool: &Pool, world: &World) -> String {
    format!("{}/pools/{}", world.account(pool.account).resource_id(), pool.spec.id)
}

fn describe(pool: &Pool, world: &World) -> Value {
    let targets =
        json!({"targetDedicatedNodes": pool.target.dedicated, "targetLowPriorityNodes": pool.target.spot});
    let identities = pool.spec.other.get("identity").and_then(|it| it["userAssignedIdentities"].as_array());
    let identity = identities.map(|all| {
        let by_id: Value =
            all.iter().filter_map(|it| Some((it["resourceId"].as_str()?, json!({})))).collect();
        json!({"type": "UserAssigned", "userAssignedIdentities": by_id})
    });
    json!({
        "id": id_of(pool, world),
        "identity": identity,
        "name": pool.spec.id,
        "properties": {
            "provisioningState": if pool.deleting { "Deleting" } else { "Succeeded" },
            "allocationState": format!("{:?}", pool.allocation),
            "vmSize": pool.spec.vm_size.to_ascii_uppercase(),
            "currentDedicatedNodes": pool.current().dedicated,
            "currentLowPriorityNodes": pool.current().spot,
            "scaleSettings": {"fixedScale": targets},
            "metadata": pool.spec.metadata,
            "networkConfiguration": pool.spec.other.get("networkConfiguration"),
        },
    })
}

/// A pool that exists is replaced whole and resized to the targets sent, whatever runs on its VMs.
pub(super) fn put(id: &str, resource: &Value, client_id: &str, world: &mut World) -> Result<(), Problem> {
    let Some(account) = account(id, world) else {
        return problem("ParentResourceNotFound", "No such account.");
    };
    let spec = spec(name_of(id), resource, client_id)
        .or_else(|error| problem("InvalidRequestBody", error.to_string()))?;
    let target =
        |name: &str| resource["properties"]["scaleSettings"]["fixedScale"][name].as_u64().unwrap_or(0) as u32;
    let size = Resize::to(target("targetDedicatedNodes"), target("targetLowPriorityNodes"));
    let outcome = match world.find_pool(account, &spec.id) {
        Some(pool) => world.resize(pool, size, None).map(|()| world.edit_pool(pool, |old| *old = spec)),
        None => world.create_pool(account, spec, size).map(drop),
    };
    outcome.or_else(|error: ApiError| problem(error.code, error.message))
}

fn spec(name: &str, resource: &Value, client_id: &str) -> serde_json::Result<PoolSpec> {
    let properties = &resource["properties"];
    let machine = &properties["deploymentConfiguration"]["virtualMachineConfiguration"];
    let identities = resource["identity"]["userAssignedIdentities"].as_object().into_iter().flatten();
    let identities: Value =
        identities.map(|(id, _)| json!({"resourceId": id, "clientId": client_id})).collect();
    let other = json!({
        "virtualMachineConfiguration": {"imageReference": machine["imageReference"], "nodeAgentSKUId": machine["nodeAgentSkuId"]},
        "networkConfiguration": properties["networkConfiguration"],
        "upgradePolicy": properties["upgradePolicy"],
        "identity": {"type": "UserAssigned", "userAssignedIdentities": identities},
    });
    Ok(PoolSpec {
        id: name.to_owned(),
        vm_size: serde_json::from_value(properties["vmSize"].clone())?,
        start_task: serde_json::from_value(properties["startTask"].clone())?,
        metadata: serde_json::from_value::<Option<_>>(properties["metadata"].clone())?.unwrap_or_default(),
        auto_scale: false,
        inter_node_communication: properties["interNodeCommunication"] == "Enabled",
        other: serde_json::from_value(other)?,
    })
}

/// Starts to delete each pool whose id `goes`.
pub(super) fn delete(world: &mut World, goes: impl Fn(&str) -> bool) {
    let pools = world.accounts().flat_map(|(key, _)| world.pools(key));
    let doomed: Vec<_> = pools.filter(|(_, pool)| goes(&id_of(pool, world))).map(|(key, _)| key).collect();
    for pool in doomed {
        // It fails only for a pool that is going already.
        world.delete_pool(pool, None).ok();
    }
}

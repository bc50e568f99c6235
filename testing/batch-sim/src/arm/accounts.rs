//! A Batch account as ARM shows it, with its quota and keys.

use serde_json::{Value, json};

use crate::server::http::{Request, Response};
use crate::world::World;
use crate::world::account::Account;

/// `route` is the path after the subscription, in lower case.
pub(super) fn answer(request: &Request, route: &[&str], world: &World) -> Option<Response> {
    let ["resourcegroups", group, "providers", "microsoft.batch", "batchaccounts", name, action @ ..] = route
    else {
        return None;
    };
    let (_, account) = world.accounts().find(|(_, account)| {
        account.name.eq_ignore_ascii_case(name) && account.resource_group.eq_ignore_ascii_case(group)
    })?;
    let body = match (request.method.as_str(), action) {
        ("GET", []) => describe(account),
        ("POST", ["listkeys"]) => {
            json!({"accountName": account.name, "primary": account.key, "secondary": account.key})
        }
        _ => return None,
    };
    Some(Response::json(200, &body))
}

fn describe(account: &Account) -> Value {
    let quota = &account.quota;
    let families: Vec<Value> =
        quota.family_cores.iter().map(|(name, cores)| json!({"name": name, "coreQuota": cores})).collect();
    let modes: &[&str] = if account.allows_shared_key { &["SharedKey", "AAD"] } else { &["AAD"] };
    json!({
        "id": account.resource_id(),
        "name": account.name,
        "type": "Microsoft.Batch/batchAccounts",
        "location": account.location,
        "properties": {
            "accountEndpoint": account.url,
            "provisioningState": "Succeeded",
            "poolAllocationMode": "BatchService",
            "allowedAuthenticationModes": modes,
            "poolQuota": quota.pools,
            "dedicatedCoreQuota": quota.dedicated_cores,
            "lowPriorityCoreQuota": quota.spot_cores,
            "dedicatedCoreQuotaPerVMFamilyEnforced": !families.is_empty(),
            "dedicatedCoreQuotaPerVMFamily": families,
        },
    })
}

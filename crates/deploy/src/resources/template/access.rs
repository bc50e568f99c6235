//! The identities, the vault and the Batch accounts, and who may do what to them.

use serde_json::json;

use crate::resources::blueprint::Blueprint;
use crate::resources::resource::{Id, Kind, Resource};
use azbatch_core::config::deploy::Role;

/// One of Azure's built-in roles: its name and its id.
type BuiltInRole = (&'static str, &'static str);

const BATCH_DATA_CONTRIBUTOR: BuiltInRole =
    ("Azure Batch Data Contributor", "6aaa78f1-f7de-44ca-8722-c64a23943cae");
const SECRETS_OFFICER: BuiltInRole = ("Key Vault Secrets Officer", "b86a8fe4-44ce-4948-aee5-eccb2c155cd7");
const SECRETS_USER: BuiltInRole = ("Key Vault Secrets User", "4633458b-17de-408a-b874-0445c86b69e6");

pub(super) fn resources(blueprint: &Blueprint) -> Vec<Resource> {
    let identities = [Some(Role::Controller), Some(Role::Login), None].map(|role| blueprint.identity(role));
    let mut resources =
        Vec::from(identities.map(|id| blueprint.tagged(id, None, json!({ "properties": {} }))));
    let vault = json!({ "properties": {
        "tenantId": "[subscription().tenantId]",
        "sku": { "family": "A", "name": "standard" },
        "enableRbacAuthorization": true,
        "accessPolicies": [],
        "softDeleteRetentionInDays": 7,
    }});
    resources.push(blueprint.tagged(blueprint.vault(), None, vault).summary("holds the munge key"));
    let account = json!({ "properties": { "poolAllocationMode": "BatchService", "allowedAuthenticationModes": ["AAD"] } });
    resources
        .extend(blueprint.batch_accounts().into_iter().map(|id| blueprint.tagged(id, None, account.clone())));
    resources.extend(grants(blueprint));
    resources
}

/// Only a controller may touch Batch or write a secret.
pub fn grants(blueprint: &Blueprint) -> Vec<Resource> {
    let mut grants = vec![
        (Some(Role::Controller), SECRETS_OFFICER, blueprint.vault()),
        (Some(Role::Login), SECRETS_USER, blueprint.vault()),
        (None, SECRETS_USER, blueprint.vault()),
    ];
    let accounts = blueprint.batch_accounts().into_iter();
    grants.extend(accounts.map(|account| (Some(Role::Controller), BATCH_DATA_CONTRIBUTOR, account)));
    grants
        .into_iter()
        .map(|(holder, role, on)| grant(blueprint, blueprint.identity(holder), role, on))
        .collect()
}

fn grant(blueprint: &Blueprint, holder: Id, (role_name, role_id): BuiltInRole, on: Id) -> Resource {
    let hex =
        blueprint.deploy.digest(&blueprint.config.cluster, &format!("{}/{role_id}/{}", holder.name, on.name));
    let guid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-");
    let id = Id { scope: Some(Box::new(on.clone())), ..Id::new(&on.group, Kind::Grant, guid) };
    let body = json!({ "properties": {
        "roleDefinitionId": format!("[subscriptionResourceId('Microsoft.Authorization/roleDefinitions', '{role_id}')]"),
        "principalId": format!("[{}]", holder.property("principalId")),
        // Without this, Azure looks the new identity up before its directory has heard of it.
        "principalType": "ServicePrincipal",
    }});
    Resource::new(id, body)
        .summary(format!("{} is {role_name} on {}", holder.name, on.name))
        .after([holder, on])
}

//! The Batch pools: empty, in the nodes' subnet, with an identity and our start task.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{assigned, verbatim};
use crate::resources::blueprint::{Blueprint, MADE_FOR};
use crate::resources::pools::{is_coupled, size_for_new};
use crate::resources::resource::Resource;
use crate::servers::{self, layout};
use azbatch_core::config::deploy::Image;
use azbatch_core::config::{Config, NodeSet};
use azbatch_core::model::OWNER_KEY;
use azbatch_node::agent::start_task::{self, Site};

// Only Azure knows these two, so the start task is built with stand-ins that the template then replaces.
const VAULT_STAND_IN: &str = "https://vault.invalid";
const CLIENT_ID_STAND_IN: &str = "ffffffff-ffff-ffff-ffff-ffffffffffff";
const LONGEST_EXPRESSION: usize = 24_576;

pub(super) fn resources(blueprint: &Blueprint, pools: &[&NodeSet]) -> Result<Vec<Resource>> {
    let start_task = start_task(blueprint)?;
    pools.iter().map(|pool| resource(blueprint, pool, &start_task)).collect()
}

fn resource(blueprint: &Blueprint, pool: &NodeSet, start_task: &Value) -> Result<Resource> {
    let size = size_for_new(blueprint.config, pool)?;
    let settings = blueprint.deploy.pools.get(&pool.name).cloned().unwrap_or_default();
    let (image, node_agent) = blueprint.deploy.pool_image(&pool.name);
    let mut machine = json!({ "imageReference": image_reference(image), "nodeAgentSkuId": node_agent });
    if let Some(size) = settings.os_disk_gb {
        machine["osDisk"] = json!({ "diskSizeGB": size });
    }
    let (identity, subnet) = (blueprint.identity(None), blueprint.subnet(None));
    let body = json!({
        "identity": assigned(&identity),
        "properties": {
            "vmSize": size,
            "deploymentConfiguration": { "virtualMachineConfiguration": machine },
            "scaleSettings": { "fixedScale": { "targetDedicatedNodes": 0, "targetLowPriorityNodes": 0 } },
            "interNodeCommunication": if is_coupled(blueprint.config, pool, size) { "Enabled" } else { "Disabled" },
            "networkConfiguration": {
                "subnetId": subnet.link(),
                "enableAcceleratedNetworking": settings.accelerated_networking,
                "publicIPAddressConfiguration": { "provision": "NoPublicIPAddresses" },
            },
            "metadata": marks(blueprint.config),
            "startTask": start_task,
        },
    });
    let needs = [blueprint.batch_account(&pool.source.account), identity, subnet, blueprint.vault()];
    Ok(Resource::new(blueprint.pool(pool), body).after(needs).summary(format!("{size}, empty")))
}

/// The metadata of a pool that we make: who drives it, and that `cluster destroy` may delete it.
pub fn marks(config: &Config) -> Value {
    json!([{ "name": OWNER_KEY, "value": config.owner_mark() }, { "name": MADE_FOR, "value": config.cluster }])
}

pub fn image_reference(image: &Image) -> Value {
    match image {
        Image::Gallery(id) => json!({ "id": id }),
        Image::Marketplace { publisher, offer, sku, version } => {
            json!({ "publisher": publisher, "offer": offer, "sku": sku, "version": version })
        }
    }
}

fn start_task(blueprint: &Blueprint) -> Result<Value> {
    let mut config = blueprint.config.clone();
    config.agent = servers::agent_config(&config, VAULT_STAND_IN, CLIENT_ID_STAND_IN)?;
    let site = Site { slurm_user: Some(layout::slurm_user().into()), slurm_version: None };
    let mut task = start_task::build(&config, &site, &Value::Null)?;

    let command_line = task["commandLine"].as_str().unwrap_or_default();
    let replacements = [
        // Azure ends a vault's address with a slash.
        (format!("{VAULT_STAND_IN}/"), blueprint.vault().property("vaultUri")),
        (CLIENT_ID_STAND_IN.to_owned(), blueprint.identity(None).property("clientId")),
    ];
    let quoted = format!("'{}'", command_line.replace('\'', "''"));
    let replace = |text, (stand_in, real)| format!("replace({text}, '{stand_in}', {real})");
    let expression = format!("[{}]", replacements.into_iter().fold(quoted, replace));
    let length = expression.chars().count();
    if length > LONGEST_EXPRESSION {
        let message = format!(
            "the pools' start command would have {length} characters and Resource Manager allows \
             {LONGEST_EXPRESSION}; shorten users, or add the users in a script"
        );
        bail!(blueprint.mistake(&["users"], message));
    }
    task["commandLine"] = expression.into();

    for variable in task["environmentSettings"].as_array_mut().into_iter().flatten() {
        variable["value"] = verbatim(variable["value"].as_str().unwrap_or_default());
    }
    // Resource Manager spells these with capitals.
    task["userIdentity"] = json!({ "autoUser": { "scope": "Pool", "elevationLevel": "Admin" } });
    Ok(task)
}

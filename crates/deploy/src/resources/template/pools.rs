//! The Batch pools: empty, in the nodes' subnet, with an identity and our start task.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::resources::blueprint::Blueprint;
use crate::resources::pools::{image_reference, is_coupled, marks, no_upgrades, size_for_new};
use crate::resources::resource::{Resource, assigned, verbatim};
use crate::servers::{self, layout};
use azbatch_core::config::Source;
use azbatch_core::images::{self, PoolImage};
use azbatch_node::agent::start_task::{self, Site};

// Only Azure knows these two, so the start task is built with stand-ins that the template then replaces.
const VAULT_STAND_IN: &str = "https://vault.invalid";
const CLIENT_ID_STAND_IN: &str = "ffffffff-ffff-ffff-ffff-ffffffffffff";
const LONGEST_EXPRESSION: usize = 24_576;

pub(super) fn resources(blueprint: &Blueprint, sources: &[&Source]) -> Result<Vec<Resource>> {
    let start_task = start_task(blueprint)?;
    sources.iter().map(|source| resource(blueprint, source, &start_task)).collect()
}

fn resource(blueprint: &Blueprint, source: &Source, start_task: &Value) -> Result<Resource> {
    let size = size_for_new(blueprint.config, source)?;
    let settings = blueprint.deploy.pools.get(&source.table).cloned().unwrap_or_default();
    let PoolImage { image, node_agent, .. } =
        images::of_pool(blueprint.config, source).context("a pool with a size has an image")?;
    let mut machine = json!({ "imageReference": image_reference(&image), "nodeAgentSkuId": node_agent });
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
            "interNodeCommunication": if is_coupled(blueprint.config, source, size) { "Enabled" } else { "Disabled" },
            "networkConfiguration": {
                "subnetId": subnet.link(),
                "enableAcceleratedNetworking": settings.accelerated_networking,
                "publicIPAddressConfiguration": { "provision": "NoPublicIPAddresses" },
            },
            "upgradePolicy": no_upgrades(),
            "metadata": marks(blueprint.config),
            "startTask": start_task::for_pool(start_task, is_coupled(blueprint.config, source, size)),
        },
    });
    let needs = [blueprint.batch_account(&source.account), identity, subnet, blueprint.vault()];
    Ok(Resource::new(blueprint.pool(source), body).after(needs).summary(format!("{size}, empty, {image}")))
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

//! Writes a first, commented config for the pools that an account has.

use std::collections::BTreeSet;

use azbatch_azure::PoolDetails;
use azbatch_azure::hardware::{concerns_of, hardware_of};
use azbatch_core::config::{Writer, suggest};
use azbatch_core::genconf::{Declared, Hardware, MOST_COUPLED_VMS};
use azbatch_core::model::BadInput;
use azbatch_core::plan::ownership::{self, Identity};
use azbatch_core::shapes::is_gpu_series;

pub(crate) struct Choices {
    pub cluster: String,
    pub controllers: Vec<String>,
    /// The keys of the `[batch.main]` table.
    pub account_keys: Vec<(String, String)>,
    /// Pool ids; none stands for all.
    pub only: Vec<String>,
    pub max_nodes: u32,
    /// What the site's own slurm.conf declares, if it has one.
    pub site: Declared,
}

/// All that needs no answer from Batch, which is enough to sign in with.
pub(crate) fn head(choices: &Choices) -> Writer {
    let mut out = Writer::default();
    out.comment("Written by `slurm-azbatch init`. Look over each pool's max_nodes and priority, then run:");
    out.comment("  slurm-azbatch apply && slurm-azbatch check");
    out.blank_line();
    out.set("cluster", choices.cluster.as_str());
    out.table(&["slurm"]);
    out.set_with_note(
        "controllers",
        choices.controllers.clone(),
        "write \"name(address)\" unless nodes can resolve it",
    );
    out.comment(
        "suspend_time = \"15m\" is how long a node idles before its VM goes, if you set nothing else.",
    );
    if choices.site.setting("ClusterName").is_some() {
        let user = Some(choices.site.setting("SlurmUser").unwrap_or("root")).filter(|&user| user != "slurm");
        let port = choices.site.setting("SlurmctldPort").filter(|&port| port != "6817");
        if user.or(port).is_some() {
            out.table(&["slurm", "settings"]);
            out.set_some("SlurmUser", user);
            out.set_some("SlurmctldPort", port);
        }
    }
    out.table(&["batch", "main"]);
    for (key, value) in &choices.account_keys {
        out.set(key, value.as_str());
    }
    if !choices.account_keys.iter().any(|(key, _)| key == "resource_id") {
        out.offer("resource_id", "/subscriptions/...", "the account's id, for new VM sizes and quota checks");
    }
    out
}

pub(crate) fn chosen(choices: &Choices, mut pools: Vec<PoolDetails>) -> Result<Vec<PoolDetails>, BadInput> {
    let ids: Vec<&str> = pools.iter().map(|pool| pool.id.as_str()).collect();
    if let Some(unknown) =
        choices.only.iter().find(|id| !ids.iter().any(|known| known.eq_ignore_ascii_case(id)))
    {
        return Err(BadInput(format!("the account has no pool {unknown:?}; {}", suggest(unknown, &ids))));
    }
    pools.retain(|pool| {
        choices.only.is_empty() || choices.only.iter().any(|id| id.eq_ignore_ascii_case(&pool.id))
    });
    pools.sort_by_key(|pool| pool.id.to_ascii_lowercase());
    Ok(pools)
}

pub(crate) fn config(choices: &Choices, pools: &[PoolDetails], us: &Identity) -> String {
    let mut out = head(choices);
    let sites_prefixes =
        choices.site.nodes.keys().filter_map(|name| Some(name.rsplit_once('-')?.0.to_owned()));
    let mut prefixes = Vec::from_iter(BTreeSet::from_iter(sites_prefixes));
    // GPU pools get a partition of their own, so that no plain job boots one.
    let (mut plain, mut with_gpus) = (Vec::new(), Vec::new());
    for pool in pools {
        if let Some(reason) = unusable(pool, us) {
            out.blank_line();
            out.comment(&format!("The pool {} is left out: {reason}.", pool.id));
            continue;
        }
        let hardware = hardware_of(pool, &[]);
        write_pool(choices, pool, &hardware, &mut prefixes, &mut out);
        if is_gpu_series(&pool.state.vm_size) { &mut with_gpus } else { &mut plain }.push(pool.id.as_str());
    }
    let has_none = plain.is_empty() && with_gpus.is_empty();
    let partitions =
        [("batch", plain), ("gpu", with_gpus)].into_iter().filter(|(_, pools)| !pools.is_empty());
    for (index, (name, pools)) in partitions.enumerate() {
        let mut name = name.to_owned();
        while choices.site.partitions.contains_key(&name) {
            name = format!("azure-{name}");
        }
        out.table(&["partitions", &name]);
        out.set("pools", pools);
        out.set_some("default", (index == 0 && choices.site.partitions.is_empty()).then_some(true));
        out.offer("max_time", "7-00:00:00", "the longest that a job may run");
    }
    if has_none {
        out.blank_line();
        out.comment(
            "The account has no pool to use. Create one in the controller's network, and run init again.",
        );
    }
    out.table(&["agent"]);
    out.comment("How a VM gets the agent and the munge key. By default the image holds both.");
    out.offer("munge_key_secret", "https://VAULT.vault.azure.net/secrets/munge-key", "or munge_key_file");
    out.offer("mounts", vec!["10.0.1.4:/shared /shared nfs"], "lines of fstab");
    out.text().to_owned()
}

fn unusable(pool: &PoolDetails, us: &Identity) -> Option<String> {
    let owner = ownership::owner(&pool.state);
    let agent = pool.json["virtualMachineConfiguration"]["nodeAgentSKUId"].as_str().unwrap_or_default();
    match owner {
        _ if pool.state.deleting => Some("it is being deleted".to_owned()),
        _ if agent.to_ascii_lowercase().contains("windows") => Some("it runs Windows".to_owned()),
        Some(other) if !us.owns_by_name_too(other) => Some(format!("it belongs to the cluster {other}")),
        _ => None,
    }
}

fn write_pool(
    choices: &Choices,
    pool: &PoolDetails,
    hardware: &Hardware,
    prefixes: &mut Vec<String>,
    out: &mut Writer,
) {
    let state = &pool.state;
    out.table(&["pools", &pool.id]);
    if state.autoscale || state.current.dedicated + state.current.spot > 0 {
        out.comment(
            "This pool has VMs or autoscale, so it may be in use. `pool attach` will ask for your consent.",
        );
    }
    for (_, concern) in concerns_of(pool) {
        out.comment(&format!("Warning: {concern}."));
    }
    out.set_some("prefix", Some(prefix(&pool.id, prefixes)).filter(|prefix| *prefix != pool.id));
    let name = hardware.vm_size.as_deref().unwrap_or_default();
    match &hardware.listed {
        Some(size) => {
            let gpus = if size.gpus > 0 { format!(", {} GPU(s)", size.gpus) } else { String::new() };
            out.set_with_note(
                "vm_size",
                name,
                &format!("{} vCPUs, {} GiB{gpus}", size.vcpus, size.memory_mib / 1024),
            );
            // With `vm_size` set, gen-conf does not ask Batch, and would miss the hardware profile.
            if pool.vcpus_available.or(pool.vcpus_per_core).is_some() {
                out.set_with_note("cpus", size.vcpus, "from the pool's hardware profile");
                out.set("threads_per_core", size.threads_per_core);
            }
        }
        None => {
            out.comment(&format!("{name} is not in the built-in table; set resource_id, or cpus and memory."))
        }
    }
    let coupled = state.inter_node_communication;
    out.set("max_nodes", if coupled { choices.max_nodes.min(MOST_COUPLED_VMS) } else { choices.max_nodes });
    let spot = state.target.spot > 0 && state.target.dedicated == 0;
    out.set_with_note("priority", if spot { "spot" } else { "dedicated" }, "dedicated or spot");
    out.set_some(
        "inter_node",
        (coupled || hardware.listed.as_ref().is_some_and(|size| size.rdma)).then_some(coupled),
    );
}

/// A node name's start that a host name can hold, that Slurm does not reserve, and that is not yet `taken`.
fn prefix(id: &str, taken: &mut Vec<String>) -> String {
    let stem: String = id.replace('_', "-").trim_start_matches('-').chars().take(50).collect();
    let is_free = |prefix: &String| {
        !["", "all", "default"]
            .into_iter()
            .chain(taken.iter().map(String::as_str))
            .any(|it| it.eq_ignore_ascii_case(prefix))
    };
    let prefix =
        std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}{number}"))).find(is_free);
    let prefix = prefix.unwrap_or(stem);
    taken.push(prefix.clone());
    prefix
}

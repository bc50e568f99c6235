//! An account's credentials, and whether each of its pools can serve this cluster.

use jiff::{SignedDuration, Timestamp};

use super::findings::{Findings, Status, Test};
use super::quota;
use crate::apply::machine::image_of;
use azbatch_azure::hardware::{self, Lookup};
use azbatch_azure::{Batch, PoolDetails, SupportedImage};
use azbatch_core::config::{AgentConfig, Config, Delivery, Mistake, NodeSet, Source};
use azbatch_core::genconf::Hardware;
use azbatch_core::images::{self, Concern};
use azbatch_core::model::{Account, Auth, Counts};
use azbatch_core::plan::ownership::{self, Identity};
use azbatch_core::shapes::{Shape, VmSize};
use azbatch_node::agent::attach::{self, Attachment, Consent};

/// How long before an image's end of life it is warned of.
const NOTICE: SignedDuration = SignedDuration::from_hours(90 * 24);

/// Also fills in the `hardware` of the account's sources, from Batch where it answers.
pub(super) fn check_account(
    config: &Config,
    account: &Account,
    hardware: &mut [Hardware],
    warnings: &mut Vec<Mistake>,
    findings: &mut Findings,
) {
    let is_in_use =
        |source: &&Source| source.account.name == account.name && config[source.owner].max_nodes > 0;
    let sources: Vec<_> = config.sources().filter(is_in_use).collect();
    let signed_in = sign_in(account, findings);
    let details: Vec<Option<PoolDetails>> = (sources.iter())
        .map(|source| signed_in.as_ref().and_then(|(batch, _)| find_pool(batch, source, findings)))
        .collect();

    let size_of = |(source, details): (&&Source, &Option<PoolDetails>)| {
        details.as_ref().map(|details| details.state.vm_size.clone()).or_else(|| source.vm_size.clone())
    };
    let wanted: Vec<String> = sources.iter().zip(&details).filter_map(size_of).collect();
    let lookup = if signed_in.is_some() { Lookup::AskAzure } else { Lookup::Offline };
    let sizes = hardware::size_list(&config.state_dir, account, &wanted, lookup, warnings);

    for (source, details) in sources.iter().zip(&details) {
        let index = source.id.0;
        let configured = source.vm_size.as_ref().map(|size| Hardware::of_size(size, &sizes));
        let (Some(details), Some((_, images))) = (details, &signed_in) else {
            hardware[index] = configured.unwrap_or_default();
            continue;
        };
        hardware[index] = hardware::hardware_of(details, &sizes);
        check_size(
            &config[source.owner],
            configured.as_ref(),
            &hardware[index],
            findings.test("size", &source.name),
        );
        let drivable = check_ownership(config, source, details, findings);
        check_subnet(source, details, findings.test("subnet", &source.name));
        check_start_task(config, source, details, drivable, findings.test("start-task", &source.name));
        let mut test = findings.test("image", &source.name);
        let present = image_of(&details.json["virtualMachineConfiguration"]["imageReference"]);
        if let Some(next) = present.and_then(|it| images::next(config, source, &it, false)) {
            test.warning(
                format!("the Batch pool does not have {} yet", next.image.in_full()),
                "slurm-azbatch apply",
            );
        }
        check_fit(config, details, &mut test);
        check_image(details, images, Timestamp::now(), test);
    }
    if signed_in.is_some() {
        let sized: Vec<_> = sources.iter().map(|&source| (source, &hardware[source.id.0])).collect();
        quota::check(config, account, &sized, findings.test("quota", &account.name));
    }
}

/// Tests the credentials by listing the images, which any role may do and a later check needs.
fn sign_in(account: &Account, findings: &mut Findings) -> Option<(Batch, Vec<SupportedImage>)> {
    let mut test = findings.test("credentials", &account.name);
    let reply = Batch::new(account).and_then(|batch| batch.supported_images().map(|images| (batch, images)));
    if let Err(error) = &reply {
        let needs = match account.auth {
            Auth::SharedKey => "`key_file` holds the account's current key",
            Auth::AzureCli => "`az login` has been run by this user",
            Auth::ManagedIdentity => {
                "this VM has a managed identity with the role Azure Batch Data Contributor"
            }
            Auth::ClientSecret | Auth::WorkloadIdentity => {
                "the ids and the secret are current, and the application has the role Azure Batch Data Contributor"
            }
        };
        test.problem(error.to_string(), format!("see that `endpoint` is right and that {needs}"));
    }
    test.otherwise(format!("{} answers", account.endpoint));
    reply.ok()
}

fn find_pool(batch: &Batch, source: &Source, findings: &mut Findings) -> Option<PoolDetails> {
    let (id, mut test) = (&source.pool_id, findings.test("pool", &source.name));
    let reply = batch.pool_details(id);
    match &reply {
        Err(error) if error.status() == Some(404) => {
            test.problem(format!("the account has no pool {id}"), "create it, or correct `pool_id`");
        }
        Err(error) => {
            test.problem(error.to_string(), "give the credential the role Azure Batch Data Contributor")
        }
        Ok(details) if details.state.deleting => {
            test.problem(format!("{id} is being deleted"), "create it again")
        }
        Ok(_) => {}
    }
    test.otherwise(format!("{id} exists"));
    reply.ok().filter(|details| !details.state.deleting)
}

/// With `vm_size` set, gen-conf never asks Batch, so the config can be wrong without its noticing.
fn check_size(set: &NodeSet, configured: Option<&Hardware>, real: &Hardware, mut test: Test) {
    let name = real.vm_size.as_deref().unwrap_or_default();
    let shape = |size: Option<&VmSize>| Shape::new(name, size, &set.shape).ok();
    if let Some(Hardware { vm_size: Some(given), listed, .. }) = configured {
        if !given.eq_ignore_ascii_case(name) {
            test.problem(
                format!("Batch has {name}, not {given}"),
                "slurm-azbatch apply, which gives the Batch pool this size; or correct `vm_size` first",
            );
        } else if shape(listed.as_ref()) != shape(real.listed.as_ref()) {
            let fix = "remove `vm_size` or set `cpus` and `threads_per_core`, and run slurm-azbatch apply";
            test.problem("the pool's hardware profile changes the size's CPUs", fix);
        }
    }
    let by_size = configured.map(|it| it.listed.as_ref().is_some_and(|size| size.rdma));
    if let (Some(assumed), Some(coupled)) = (set.inter_node.or(by_size), real.inter_node)
        && assumed != coupled
    {
        let message = format!("the pool has inter-node communication {}", if coupled { "on" } else { "off" });
        test.warning(message, format!("set `inter_node = {coupled}`, and run slurm-azbatch apply"));
    }
    test.otherwise(name);
}

/// Whether the reconciler would drive the pool.
fn check_ownership(config: &Config, source: &Source, details: &PoolDetails, findings: &mut Findings) -> bool {
    let (state, us) = (&details.state, Identity::of_command(config, &azbatch_sys::place::look(config)));
    let attach = |flag| format!("slurm-azbatch pool attach {} {flag}", source.name);
    let mut test = findings.test("ownership", &source.name);
    match ownership::owner(state) {
        Some(other) if !us.owns(other) => test.problem(
            format!("it belongs to the cluster {}", other.escape_debug()),
            format!("once that cluster has stopped using it: {}", attach("--take-over")),
        ),
        Some(mark) => test.otherwise(format!("it is marked for {}", mark.escape_debug())),
        None if state.current == Counts::default() && state.target == Counts::default() => {
            test.otherwise("it is empty, and will be marked at first use");
        }
        None => test.problem(
            "it has VMs that are not ours",
            format!("if they may be removed: {}", attach("--adopt-vms")),
        ),
    }
    let mut test = findings.test("autoscale", &source.name);
    if state.autoscale {
        test.problem("Batch's autoscale is on, so the pool is left alone", attach("--disable-autoscale"));
    }
    test.otherwise("off");
    ownership::refusal(state, false, ownership::owner(state), &us).is_none()
}

fn check_subnet(source: &Source, details: &PoolDetails, mut test: Test) {
    let Some(subnet) = &details.subnet_id else {
        let fix = "create the pool again, in a subnet of the controller's virtual network";
        return test
            .problem("the pool is in no subnet of yours, so its VMs cannot reach the controller", fix);
    };
    if source.account.auth == Auth::SharedKey {
        test.warning(
            "Azure may refuse a shared key for a pool in a virtual network",
            "use another `auth` if it does",
        );
    }
    test.otherwise(subnet.split("/virtualNetworks/").last().unwrap_or(subnet));
}

fn check_start_task(config: &Config, source: &Source, details: &PoolDetails, drivable: bool, mut test: Test) {
    let attach = format!("slurm-azbatch pool attach {}", source.name);
    const APPLY: &str = "slurm-azbatch apply";
    let task = &details.json["startTask"];
    if task.is_null() {
        test.problem("there is none, so no VM will run slurmd", if drivable { APPLY } else { &attach });
    } else if details.state.ignores_start_task {
        test.problem(
            "waitForSuccess is false, so a VM's failure would go unseen",
            attach + " --wait-for-success",
        );
    } else if !task["commandLine"].as_str().is_some_and(|line| line.contains("node-agent")) {
        test.warning("it does not run node-agent", format!("unless it starts slurmd by itself: {attach}"));
    } else if drivable {
        match is_outdated(config, source) {
            Ok(true) => test.problem("it is not what [agent] and this controller now call for", APPLY),
            Ok(false) => {}
            Err(error) => test.relay(Status::Problem, &format!("{error:#}")),
        }
    }
    check_identities(&config.agent, details, &mut test);
    test.otherwise("it runs node-agent");
}

/// Whether the pool has the managed identities that `[agent]` counts on.
fn check_identities(agent: &AgentConfig, details: &PoolDetails, test: &mut Test) {
    let assigned =
        details.json["identity"]["userAssignedIdentities"].as_array().map_or(&[][..], Vec::as_slice);
    let mut require = |key: &str, field: &str, wanted: &str| {
        if assigned.iter().any(|it| it[field].as_str().is_some_and(|id| id.eq_ignore_ascii_case(wanted))) {
            return;
        }
        if assigned.iter().any(|it| it[field].is_null()) {
            let cause =
                format!("Batch does not show whether the pool has the identity that [agent] `{key}` names");
            test.skip(cause, "compare them with `az identity show`");
        } else {
            test.problem(
                format!("the pool lacks the identity that [agent] `{key}` names"),
                "assign it while the pool is empty, or correct the key",
            );
        }
    };
    if let Delivery::Url { identity: Some(resource_id), .. } = &agent.delivery {
        require("url_identity", "resourceId", resource_id);
    }
    match (&agent.options.munge_key_secret, &agent.options.identity, assigned) {
        (None, ..) | (_, None, [_]) => {}
        (_, _, []) => test.problem(
            "the munge key is in Key Vault, and the pool has no identity to read it with",
            "give the pool a user-assigned identity with the role Key Vault Secrets User",
        ),
        (_, Some(client_id), _) => require("identity", "clientId", client_id),
        (_, None, _) => test.problem(
            "the pool has several identities, and nothing says which reads the munge key",
            "set [agent] `identity` to its client id",
        ),
    }
}

fn is_outdated(config: &Config, source: &Source) -> anyhow::Result<bool> {
    let config = attach::with_checksum(config)?;
    let plan = Attachment::plan(&config, source, Some(&attach::local_site(&config)?), Consent::default())?;
    Ok(plan.changes.iter().any(|change| change.contains("start task")))
}

/// These are only warnings, since the pool exists and may have been made to work in ways that we cannot see.
fn check_fit(config: &Config, details: &PoolDetails, test: &mut Test) {
    for (concern, text) in hardware::concerns_of(details) {
        match concern {
            // A subscription that has such a pool is not a new one.
            Concern::Closed => {}
            Concern::NoDriver { .. } if config.agent.options.script.is_some() => {}
            _ => test.relay(Status::Warning, &text),
        }
    }
    if details.json["upgradePolicy"]["automaticOSUpgradePolicy"]["enableAutomaticOSUpgrade"] == true {
        let cause = "Batch's automatic OS upgrade is on, and does not wait for Slurm's jobs";
        test.warning(cause, "turn it off in the pool's upgrade policy");
    }
}

fn check_image(details: &PoolDetails, supported: &[SupportedImage], now: Timestamp, mut test: Test) {
    const FIX: &str = "set a current `image` for the pool, and run slurm-azbatch apply; `az batch pool supported-images list` names them";
    let agent = details.json["virtualMachineConfiguration"]["nodeAgentSKUId"].as_str().unwrap_or_default();
    // An image of the site's own lasts as long as the last one that has its node agent.
    let is_like_ours = |listed: &&SupportedImage| match &details.image {
        Some(image) => listed.image == *image,
        None => listed.node_agent.eq_ignore_ascii_case(agent),
    };
    let name = details.image.as_ref().map_or_else(|| format!("an image for {agent}"), ToString::to_string);
    let end_of =
        |listed: &SupportedImage| listed.end_of_life.as_deref().map_or(Ok(Timestamp::MAX), str::parse);
    let Ok(ends) = supported.iter().filter(is_like_ours).map(end_of).collect::<Result<Vec<_>, _>>() else {
        let fix = "look it up with `az batch pool supported-images list`";
        return test.skip(format!("the day on which Batch's support for {name} ends cannot be read"), fix);
    };
    let day = |end: Timestamp| end.strftime("%F").to_string();
    match ends.into_iter().max() {
        None => test.problem(format!("Batch does not list {name} as supported"), FIX),
        Some(end) if end <= now => {
            test.problem(format!("Batch's support for {name} ended on {}", day(end)), FIX)
        }
        Some(end) if end.duration_since(now) < NOTICE => {
            test.warning(format!("Batch's support for {name} ends on {}", day(end)), FIX);
        }
        Some(_) => test.otherwise(name),
    }
}

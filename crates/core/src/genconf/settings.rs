//! The cluster-wide keys of slurm.conf.

use std::path::Path;
use std::time::Duration;

use super::cluster::Cluster;
use super::line::{self, Pairs, seconds};
use super::site::merge;
use crate::config::values::Limit;
use crate::config::{Config, LONGEST_TIMEOUT, MOST_NODES, Mistake, NodeSet, Source};
use crate::release::Release;

const DEFAULT_SUSPEND_TIME: Limit = Limit::After(Duration::from_secs(15 * 60));

/// While a node is powering down, a leftover slurmd cannot take its name back. The reconciler ends the wait
/// as soon as the VM is gone, so it costs nothing to make it long.
const DEFAULT_SUSPEND_TIMEOUT: Duration = Duration::from_secs(3600);

/// How long Batch works on a resize or a removal unless it is told otherwise.
pub const BATCH_PATIENCE: Duration = Duration::from_secs(15 * 60);

const PROLOG: &str = "PrologSlurmctld";

/// Room in the node table for nodes made with `scontrol create`.
const DYNAMIC_NODES: usize = 10_000;

pub(super) fn render(cluster: &Cluster, warnings: &mut Vec<Mistake>) -> Result<String, Mistake> {
    let mut pairs = Pairs::default();
    if !cluster.target.fragment {
        basics(cluster, &mut pairs)?;
    }
    power_saving(cluster, &mut pairs, warnings)?;
    scheduling(cluster, &mut pairs);
    pairs.apply(&cluster.config.slurm.settings);
    merge::with_the_sites(cluster, &mut pairs)?;
    if wants_prolog(cluster) {
        pairs.set(PROLOG, path(&cluster.target.hooks.join("prolog"), &[])?);
    }
    warnings.extend(risky_settings(cluster.config));
    Ok(line::section("Settings", pairs.render()))
}

/// Whether our prolog can spare jobs Slurm's wait of up to 30 s. Slurm takes several only from 24.05, and 23.11
/// before 23.11.8 can crash at a reconfigure while one runs.
fn wants_prolog(cluster: &Cluster) -> bool {
    let Cluster { config, target, own, .. } = cluster;
    let in_lines = config.slurm.site.declaring(PROLOG).next().is_some() || config.slurm.site.includes_more();
    let is_alone = config.slurm.settings.get(PROLOG).or(own.setting(PROLOG)).is_none() && !in_lines;
    config.slurm.settings.get(PROLOG) != Some("")
        && (target.release >= Release(24, 5) || (is_alone && target.release != Release(23, 11)))
}

/// The keys that a fragment leaves out, because a site with its own slurm.conf has set them.
fn basics(cluster: &Cluster, pairs: &mut Pairs) -> Result<(), Mistake> {
    let config = cluster.config;
    pairs.set("ClusterName", &config.cluster);
    for controller in &config.slurm.controllers {
        pairs.set("SlurmctldHost", controller);
    }
    pairs.set("SlurmUser", config.slurm.user());
    // Like `state_dir`, it must belong to SlurmUser and be shared among the controllers.
    pairs.set("StateSaveLocation", path(&config.state_dir.join("slurmctld"), &["state_dir"])?);
    pairs.set("SlurmdSpoolDir", "/var/spool/slurmd");
    pairs.set("ProctrackType", "proctrack/cgroup");
    pairs.set("TaskPlugin", "task/cgroup,task/affinity");
    let settings = &config.slurm.settings;
    let has_cgroups = settings.get("ProctrackType").is_none_or(|kind| kind.ends_with("cgroup"));
    pairs
        .set("JobAcctGatherType", if has_cgroups { "jobacct_gather/cgroup" } else { "jobacct_gather/linux" });
    // A job would otherwise get the submitting shell's limit, which is too low for InfiniBand. Slurm takes
    // only one of the two keys.
    let has_own_limits = settings.get("PropagateResourceLimits").is_some();
    pairs.set_some("PropagateResourceLimitsExcept", (!has_own_limits).then_some("MEMLOCK"));
    pairs.set("SelectType", "select/cons_tres");
    pairs.set("SelectTypeParameters", "CR_Core_Memory");
    // Otherwise 22.05 lets a job that no partition can hold pend for ever. ALL would refuse a job that
    // names several partitions and fits only one.
    pairs.set("EnforcePartLimits", "ANY");
    // Without slurmdbd, 23.11 leaves batch jobs to backfill, which otherwise runs every 30 s.
    let needs_backfill = cluster.target.release == Release(23, 11) && !has_slurmdbd(config);
    pairs.list("SchedulerParameters", needs_backfill.then_some("bf_interval=1"));
    // `scontrol reboot` needs a program. The reconciler replaces the VM, so only the site's nodes need a real one.
    let has_own_nodes = !cluster.site.names.is_empty() || cluster.has_unseen_nodes();
    pairs.set("RebootProgram", if has_own_nodes { "/sbin/reboot" } else { "/bin/true" });
    pairs.set_some("MailProg", (!cluster.target.has_mail).then_some("/bin/true"));
    Ok(())
}

fn power_saving(cluster: &Cluster, pairs: &mut Pairs, warnings: &mut Vec<Mistake>) -> Result<(), Mistake> {
    let Cluster { config, target, .. } = cluster;
    for (key, hook) in
        [("ResumeProgram", "resume"), ("SuspendProgram", "suspend"), ("ResumeFailProgram", "resume-fail")]
    {
        pairs.set(key, path(&target.hooks.join(hook), &[])?);
    }
    // A rate would split one job's nodes over several calls, and Batch takes one resize at a time.
    pairs.set("ResumeRate", 0);
    pairs.set("SuspendRate", 0);
    let (chosen, needed) =
        (config.slurm.times.resume_timeout, needed_resume_timeout(config, &config.node_sets));
    warnings.extend(short_resume_timeout(&["slurm", "resume_timeout"], chosen, needed));
    pairs.set("ResumeTimeout", seconds(resume_timeout(config)));
    pairs.set("SuspendTimeout", seconds(suspend_timeout(config)));
    // A cluster-wide SuspendTime would switch off nodes that we cannot list as exceptions.
    if !cluster.has_unseen_nodes() {
        pairs.set("SuspendTime", line::idle_seconds(suspend_time(config)));
    }
    // Entries with a count go first, because Slurm applies a count to all the names before it.
    let kept_up = cluster.declared_sets().filter(|set| set.node_set.keep_up > 0);
    let kept_up = kept_up.map(|set| format!("{}:{}", set.hostlist(), set.node_set.keep_up));
    pairs.list("SuspendExcNodes", kept_up.chain(cluster.site.never_suspended(config, &cluster.own)));
    // Any value will do for the reconciler, so a site's own nodes keep theirs.
    pairs.set_some("ReturnToService", (!target.fragment).then_some(1));
    pairs.set_some("TreeWidth", tree_width(cluster)?);

    let registered_addresses = (target.release < Release(23, 11)).then_some("cloud_reg_addrs");
    // From 24.05, Slurm can otherwise take ten seconds to power up a job's nodes.
    let at_once = (target.release >= Release(24, 5)).then_some("power_save_interval=1");
    pairs.list(
        "SlurmctldParameters",
        ["enable_configless", "idle_on_node_suspend"].into_iter().chain(registered_addresses).chain(at_once),
    );
    // 22.05 otherwise hides cloud nodes that are off.
    pairs.list("PrivateData", (target.release < Release(23, 2)).then_some("cloud"));
    Ok(())
}

/// Before 24.05 our nodes do not know each other's addresses, so messages must not be forwarded among them.
fn tree_width(cluster: &Cluster) -> Result<Option<usize>, Mistake> {
    const WIDEST: usize = 65_533;
    let Cluster { config, target, own, .. } = cluster;
    if target.fragment
        && (target.release >= Release(24, 5) || config.slurm.settings.get("TreeWidth").is_some())
    {
        return Ok(None);
    }
    let default = if target.release < Release(23, 11) { 50 } else { 16 };
    let width = own.setting("TreeWidth").and_then(|width| width.parse().ok()).unwrap_or(default);
    let (theirs, release) = (own.nodes.len(), target.release);
    match own.line_of("TreeWidth").or(own.line_of("ClusterName")) {
        Some(line) if theirs > width => Err(line.mistake(format!(
            "your {theirs} nodes forward messages in a tree of width {width}, and under Slurm {release} VMs \
             cannot; set TreeWidth={WIDEST} in this file, or use 24.05 or later"
        ))),
        _ => Ok(Some(WIDEST)),
    }
}

fn scheduling(cluster: &Cluster, pairs: &mut Pairs) {
    let config = cluster.config;
    let site_has_gpus =
        config.slurm.site.slurm_conf.iter().any(|line| line.to_ascii_lowercase().contains("gres=gpu"));
    if site_has_gpus || cluster.sets().any(|set| set.shape.gpus.is_some()) {
        pairs.list("GresTypes", ["gpu"]);
        pairs.list("AccountingStorageTRES", has_slurmdbd(config).then_some("gres/gpu"));
    }
    pairs.set_some("TopologyPlugin", cluster.has_topology().then_some("topology/tree"));
    // The site's own dynamic nodes keep the room that they have.
    let sites_room = cluster.own.setting("MaxNodeCount").and_then(|count| count.parse::<usize>().ok());
    let is_dynamic = config.partitions.iter().any(|partition| partition.dynamic);
    if is_dynamic || sites_room.is_some() {
        let ours: usize = cluster.declared_sets().map(|set| set.node_set.max_nodes as usize).sum();
        let theirs = sites_room.unwrap_or(0).clamp(cluster.own.nodes.len(), MOST_NODES as usize);
        let all = ours + theirs + cluster.site.names.len() + if is_dynamic { DYNAMIC_NODES } else { 0 };
        pairs.set("MaxNodeCount", all.min(MOST_NODES as usize));
    }
    if cluster.wants_preemption() && cluster.sites_preempt_type().is_none() {
        let suspends = config.partitions.iter().any(|partition| partition.preempt_mode == Some("SUSPEND"));
        let has_gangs =
            cluster.own.setting("PreemptMode").is_some_and(|it| it.to_uppercase().contains("GANG"));
        pairs.set("PreemptType", "preempt/partition_prio");
        // Slurm needs a mode here too. Each of our partitions sets its own.
        pairs.set("PreemptMode", if suspends || has_gangs { "SUSPEND,GANG" } else { "REQUEUE" });
    }
}

fn has_slurmdbd(config: &Config) -> bool {
    config.slurm.settings.get("AccountingStorageType").is_some_and(|it| it.ends_with("slurmdbd"))
}

pub(super) fn resume_timeout(config: &Config) -> Duration {
    config.slurm.times.resume_timeout.unwrap_or_else(|| needed_resume_timeout(config, &config.node_sets))
}

pub(super) fn suspend_timeout(config: &Config) -> Duration {
    config.slurm.times.suspend_timeout.unwrap_or(DEFAULT_SUSPEND_TIMEOUT)
}

pub fn suspend_time(config: &Config) -> Limit {
    config.slurm.times.suspend_time.unwrap_or(DEFAULT_SUSPEND_TIME)
}

/// How long the reconciler may work on one node of these sets: two resizes and three boots at each source.
/// With nowhere else to turn, the last two resizes take as long as Batch allows.
pub fn needed_resume_timeout<'a>(config: &Config, sets: impl IntoIterator<Item = &'a NodeSet>) -> Duration {
    let at_one = |source: &Source| 2 * source.allocation_timeout + 3 * source.boot_timeout;
    let last_resort =
        |set: &NodeSet| 2 * BATCH_PATIENCE.saturating_sub(set.first_source().allocation_timeout);
    let along_chain = |set: &NodeSet| {
        let lenders = set.fallback.iter().flatten().flat_map(|&id| &config[id].sources);
        set.sources.iter().chain(lenders).map(at_one).sum::<Duration>() + last_resort(set)
    };
    let longest = sets.into_iter().map(along_chain).max().unwrap_or(Duration::from_secs(60));
    longest.min(LONGEST_TIMEOUT)
}

pub(super) fn short_resume_timeout(
    key: &[&str],
    chosen: Option<Duration>,
    needed: Duration,
) -> Option<Mistake> {
    chosen.filter(|&chosen| chosen < needed)?;
    let message = format!(
        "Slurm may give up on a node that is still being tried, which can take {}s; raise it, or lower the pools' \
         `allocation_timeout` and `boot_timeout`",
        seconds(needed)
    );
    Some(Mistake::at(key, message))
}

/// Settings that override a value on which the reconciler relies.
fn risky_settings(config: &Config) -> impl Iterator<Item = Mistake> {
    let relied_on = [
        ("ClusterName", config.cluster.as_str(), "the reconciler acts only when it equals `cluster`"),
        ("ResumeRate", "0", "a job's nodes will be asked for in pieces, which Batch is slow to serve"),
        ("SuspendRate", "0", "idle VMs will wait their turn, and bill meanwhile"),
        ("ReturnToService", "1", "a VM's reboot may strand its jobs or its node"),
    ];
    relied_on.into_iter().filter_map(|(key, ours, risk)| {
        config.slurm.settings.get(key).filter(|value| !value.eq_ignore_ascii_case(ours))?;
        Some(Mistake::at(&["slurm", "settings", key], format!("{risk}; leave it at {ours}")))
    })
}

/// `path` as a value that stays one value.
fn path(path: &Path, key: &[&str]) -> Result<String, Mistake> {
    let text = path.to_str().filter(|text| !text.contains(|c: char| c.is_control() || "\"\\".contains(c)));
    let message =
        || format!("slurm.conf cannot hold the path {path:?}; use one without quotes or backslashes");
    text.map(str::to_owned).ok_or_else(|| Mistake::at(key, message()))
}

//! Whether the running Slurm agrees with the config, and whether a reconciler is kept running.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::account_budgets;
use super::findings::{Findings, Status, Test};
use super::job_settings;
use super::limits;
use crate::apply::addresses;
use azbatch_core::config::Config;
use azbatch_core::genconf::{self, FileKind, Generated, Hardware, ShapedSet};
use azbatch_core::hostlist;
use azbatch_core::model::{Clock, Node, Slurm};
use azbatch_core::plan::drift::{self, Drift};
use azbatch_report::out_of_service;
use azbatch_slurm::{Client, installation};
use azbatch_state::ledger::{Liveness, ReconcilerLock};
use azbatch_sys::clock::SystemClock;

const REGENERATE: &str = "slurm-azbatch apply";

/// Settings that `scontrol show config` spells as slurm.conf does.
const COMPARED: [&str; 11] = [
    "SelectType",
    "ResumeProgram",
    "SuspendProgram",
    "ResumeFailProgram",
    "ResumeRate",
    "SuspendRate",
    "ResumeTimeout",
    "SuspendTimeout",
    "SuspendTime",
    "ReturnToService",
    "TopologyPlugin",
];

pub(super) fn check_slurm(
    config: &Config,
    hardware: &[Hardware],
    generated: Option<&Generated>,
    findings: &mut Findings,
) {
    let slurm = Client::new(config);
    let mut test = findings.test("slurm", &config.cluster);
    let (settings, nodes) = match slurm.settings().and_then(|settings| Ok((settings, slurm.nodes()?))) {
        Ok(answers) => answers,
        Err(error) => {
            return test.problem(format!("{error:#}"), "start slurmctld and munge, or set [slurm] `bin_dir`");
        }
    };
    check_settings(config, generated, &settings, &mut test);
    for mismatch in addresses::mismatches(config, &addresses::running_controllers(&settings)) {
        test.relay(if mismatch.is_certain { Status::Problem } else { Status::Warning }, &mismatch.text);
    }
    check_programs(&settings, &mut test);
    match generated {
        Some(generated) => check_companions(config, generated, &mut test),
        None => test.skip("the config gives no files to compare Slurm with", "mend what `config` reports"),
    }
    // A config that gives no shapes has been reported already.
    let sets = genconf::shaped_sets(config, hardware, &mut Vec::new()).unwrap_or_default();
    let partitions = generated.map_or_else(|| config.partitions.clone(), |it| it.partitions.clone());
    let config = &config.with_partitions(partitions);
    for set in sets.iter().flatten().filter(|set| set.declared) {
        check_nodes(config, set, &nodes, &mut test);
    }
    for (drift, names) in drift::of_nodes(config, &nodes).iter().filter(|(drift, _)| *drift != Drift::Missing)
    {
        test.problem(format!("{names}: {drift}"), REGENERATE);
    }
    test.otherwise("its settings and nodes match the config");
    job_settings::advise(config, &settings, &mut findings.test("jobs", &config.cluster));
    check_service(config, &nodes, findings);
    account_budgets::check(config, &settings, findings);
    limits::check(config, &settings, findings);
}

fn check_service(config: &Config, nodes: &BTreeMap<String, Node>, findings: &mut Findings) {
    let mut test = findings.test("nodes", &config.cluster);
    for group in out_of_service::group(nodes.iter().filter(|(name, _)| config.node_set_of(name).is_some())) {
        if group.stranded {
            test.problem(group.to_string(), "run `slurm-azbatch reconcile`, which puts them back in service");
        } else {
            test.warning(group.to_string(), "`slurm-azbatch why NODE` tells when a node comes back");
        }
    }
    test.otherwise("all are in service");
}

fn check_settings(
    config: &Config,
    generated: Option<&Generated>,
    running: &BTreeMap<String, String>,
    test: &mut Test,
) {
    // Numbers come with a unit, as in `0 nodes/min`.
    let value = |key: &str| {
        let first_word = running.get(key).and_then(|value| value.split([' ', '(']).next());
        first_word.filter(|word| !word.is_empty()).unwrap_or("unset")
    };
    let mut expect = |key: &str, wanted: &str, fix: &str| {
        if !value(key).eq_ignore_ascii_case(wanted) {
            test.problem(format!("{key} is {}, not {wanted}", value(key)), fix);
        }
    };
    let fix =
        "make the config agree with the site's own slurm.conf, if there is one, and run slurm-azbatch apply";
    expect("ClusterName", &config.cluster, fix);
    expect("SlurmUser", config.slurm.user(), fix);

    let slurm_conf = generated.map(Generated::main);
    for key in COMPARED {
        slurm_conf.and_then(|file| file.setting(key)).inspect(|wanted| expect(key, wanted, REGENERATE));
    }
    for key in running.keys().filter(|key| value(key) != "unset") {
        genconf::bars_vms(key, value(key)).inspect(|problem| test.relay(Status::Problem, problem));
    }
    if value("HASH_VAL") == "Different" {
        test.problem("slurmctld has not read the files that are installed", REGENERATE);
    }
    if !value("SlurmctldParameters").to_ascii_lowercase().contains("enable_configless") {
        test.problem("SlurmctldParameters lacks enable_configless, so no node gets slurm.conf", REGENERATE);
    }
}

/// Nodes fetch these from the controller, and one whose GPUs gres.conf lacks is drained.
fn check_companions(config: &Config, generated: &Generated, test: &mut Test) {
    let folder = installation::slurm_folder(config);
    let is_companion =
        |path: &&PathBuf| [FileKind::Gres, FileKind::Topology].iter().any(|&it| **path == folder.path(it));
    match folder.changes(generated) {
        Ok(changes) => changes.iter().map(|change| &change.path).filter(is_companion).for_each(|path| {
            test.problem(format!("{} is not what the config calls for", path.display()), REGENERATE);
        }),
        Err(error) => test.skip(format!("{error:#}"), "run this as root or SlurmUser"),
    }
}

fn check_programs(running: &BTreeMap<String, String>, test: &mut Test) {
    for key in ["ResumeProgram", "SuspendProgram", "ResumeFailProgram"] {
        let path = running.get(key).filter(|path| path.starts_with('/'));
        if let Some(problem) = path.and_then(|path| installation::program_problem(Path::new(path))) {
            test.relay(Status::Problem, &problem);
        }
    }
}

fn check_nodes(config: &Config, set: &ShapedSet, nodes: &BTreeMap<String, Node>, test: &mut Test) {
    let features = set.features();
    let partitions =
        config.partitions.iter().filter(|it| !it.dynamic && it.node_sets.contains(&set.node_set.id));
    let partitions: Vec<&str> = partitions.map(|partition| partition.name.as_str()).collect();
    let lacks = |list: &str, item: &str| !list.split(',').any(|present| present == item);
    let difference = |name: &str| {
        let Some(node) = nodes.get(name) else { return Some("not in Slurm".to_owned()) };
        let (has, wanted) = (
            (node.cpus, node.memory_mib, node.gpus),
            (set.shape.cpus, set.shape.memory_mib, set.shape.gpu_count()),
        );
        if has != wanted {
            return Some(format!("CPUs, MiB and GPUs are {has:?}, not {wanted:?}"));
        }
        let feature = features.iter().find(|feature| lacks(&node.features, feature));
        let partition = partitions.iter().find(|partition| lacks(&node.partitions, partition));
        feature
            .map(|it| format!("without the feature {it}"))
            .or(partition.map(|it| format!("not in partition {it}")))
    };
    let mut by_difference: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for name in set.node_set.node_names() {
        if let Some(difference) = difference(&name) {
            by_difference.entry(difference).or_default().push(name);
        }
    }
    for (difference, names) in by_difference {
        test.problem(format!("{}: {difference}", hostlist::compress_sorted(names)), REGENERATE);
    }
}

pub(super) fn check_reconciler(config: &Config, findings: &mut Findings) {
    const FIX: &str =
        "systemctl enable --now slurm-azbatch, or keep `slurm-azbatch reconcile --follow` running";
    let now = SystemClock.now();
    let liveness = Liveness::read(&config.state_dir, now);
    let mut test = findings.test("reconciler", config.state_dir.display());
    match ReconcilerLock::is_held_by_follower(&config.state_dir) {
        Err(error) => test.skip(format!("cannot read its lock: {error}"), "run this as root or SlurmUser"),
        Ok(false) => {
            test.problem("nothing supervises it, so after a crash VMs bill until the next hook runs", FIX)
        }
        Ok(true) if liveness.last_round.is_none() => {
            test.skip(
                "it runs, but no finished round is on record",
                "if it has just started, run this again",
            );
        }
        Ok(true) if !liveness.is_fresh(now) => {
            test.problem("it runs, but has finished no round for minutes", "read its log, and restart it");
        }
        Ok(true) => test.otherwise("`reconcile --follow` is running"),
    }
}

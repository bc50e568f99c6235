//! Adding Azure changes nothing for a site's own nodes, partitions and users, whatever its files are like.

use std::collections::BTreeMap;

use testbed::{Cluster, Slurm};

use crate::rig::{apply, assert_holds, become_site, exits, files, on_both_releases, unadopted};

on_both_releases!(adopting_azure_changes_nothing_of_the_sites_and_takes_nothing_from_it);

const CONFIG: &str =
    "[pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 2\n[partitions.azure]\npools = ['a']\n";
const WITH_GPUS: &str =
    "[pools.g]\nvm_size = 'Standard_NC24rs_v3'\nmax_nodes = 2\n[partitions.azgpu]\npools = ['g']";

const SELECT: &str = "SelectType=select/cons_tres\n";
const NODES: &str = "NodeName=n[1-3] NodeAddr=127.0.0.[11-13] CPUs=4 RealMemory=4000\n";
const OWN: &str = "PartitionName=own Nodes=n[1-3] Default=YES\n";

/// The only keys that may differ, and only if `apply` has listed them.
const NEEDED: &str = "ResumeProgram SuspendProgram ResumeFailProgram PrologSlurmctld ResumeRate SuspendRate ResumeTimeout \
    SuspendTimeout SuspendExcNodes SlurmctldParameters PrivateData TreeWidth GresTypes TopologyPlugin \
    MaxNodeCount PreemptType PreemptMode";

struct Site {
    lines: String,
    files: &'static [(&'static str, &'static str)],
    more_config: &'static str,
}

fn sites() -> Vec<Site> {
    let with =
        |lines: &str| Site { lines: format!("{SELECT}{lines}\n{NODES}{OWN}"), files: &[], more_config: "" };
    let only = |lines: &str| Site { lines: format!("{SELECT}{lines}"), ..with("") };
    vec![
        with(""),
        Site { lines: format!("SelectType=select/linear\n{NODES}{OWN}"), ..with("") },
        with("PrivateData=jobs,usage\nSlurmctldParameters=reboot_from_controller\nReturnToService=2"),
        with("SuspendExcNodes=n[1-2]\nSuspendTime=600\nResumeTimeout=300\nEnforcePartLimits=ALL"),
        with(
            "RebootProgram=/sbin/reboot\nJobAcctGatherType=jobacct_gather/linux\nMaxNodeCount=40\nTreeWidth=20",
        ),
        with("PreemptType=preempt/partition_prio\nPreemptMode=CANCEL"),
        Site { more_config: "preempt_mode = 'requeue'", ..with("PartitionName=DEFAULT PreemptMode=OFF") },
        Site { more_config: "nodes = ['n1']", ..with("") },
        Site {
            more_config: WITH_GPUS,
            files: &[("gres.conf", "NodeName=g1 Name=gpu File=/dev/null\nNodeName=g1 Name=mps Count=100")],
            ..with(
                "GresTypes=gpu,mps\nNodeName=g1 NodeAddr=127.0.0.14 Gres=gpu:1,mps:100\nPartitionName=gpu Nodes=g1",
            )
        },
        Site {
            more_config: WITH_GPUS,
            files: &[("topology.conf", "SwitchName=rack Nodes=n[1-3]\n"), ("gres.conf", "AutoDetect=off\n")],
            ..with("TopologyPlugin=topology/tree")
        },
        Site {
            files: &[("nodes.conf", NODES), ("demo.conf", OWN)],
            ..only("include nodes.conf\nInclude %c.conf")
        },
        only(&format!(
            "GresTypes=nic\nNodeName=DEFAULT Gres=nic:2 TmpDisk=900 MemSpecLimit=500 CoreSpecCount=1 Boards=1 \
             SocketsPerBoard=2 CoresPerSocket=2 Feature=old Weight=50 State=UNKNOWN Port=7001\n{NODES}{OWN}"
        )),
        only(&format!(
            "{NODES}PartitionName=DEFAULT Nodes=n[1-3] Default=YES MaxNodes=1 MaxTime=60 DefaultTime=30 LLN=YES \
             OverSubscribe=FORCE:4 MaxMemPerNode=100 DefMemPerCPU=10 PriorityTier=9 Hidden=YES GraceTime=5 \
             ExclusiveUser=YES MaxCPUsPerNode=2 ResumeTimeout=5 Alternate=own\nPartitionName=own"
        )),
        only(
            "nodename = n[1-3] \\\r\n\tnodeaddr=127.0.0.[11-13] Feature=\"x\" # ours\r\nnodeset=s feature=x\r\n\
             partitionname=own nodes=s default=yes",
        ),
    ]
}

/// The fields of what `scontrol show` prints, less those that change by themselves.
fn shown(cluster: &Cluster, what: &str) -> Vec<String> {
    let passing = ["LastBusyTime=", "State=UNKNOWN", "State=IDLE", "Partitions="];
    // Once power saving is on, a partition shows that it has no settings of its own for that.
    let is_unset = |field: &str| field.ends_with("=GLOBAL") || field == "PowerDownOnIdle=NO";
    let text = cluster.sh(&format!("scontrol --all show {what}"));
    text.split_whitespace()
        .filter(|it| !is_unset(it) && !passing.iter().any(|key| it.starts_with(key)))
        .map(str::to_owned)
        .collect()
}

fn settings(cluster: &Cluster) -> BTreeMap<String, String> {
    let text = cluster.run(&["scontrol", "show", "config"]);
    let pairs =
        text.lines().filter_map(|line| line.split_once('=')).filter(|(key, _)| key.trim() != "BOOT_TIME");
    pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect()
}

#[track_caller]
fn assert_same(now: &[String], wanted: &[String], site: &str) {
    let new: Vec<_> = now.iter().filter(|field| !wanted.contains(field)).collect();
    assert!(new.is_empty(), "{new:?} is new, with:\n{site}");
}

fn adopting_azure_changes_nothing_of_the_sites_and_takes_nothing_from_it(slurm: Slurm) {
    let cluster = &unadopted(slurm).hollow_vms().start();
    let mut ours_on_a_plain_site = None;
    for Site { lines, files, more_config } in sites() {
        become_site(cluster, &lines, files);
        cluster.write_config(&format!("{CONFIG}{more_config}"));
        let theirs = || [shown(cluster, "node n[1-3]"), shown(cluster, "partition own")].concat();
        let (before, settings_before) = (theirs(), settings(cluster));
        let said = apply(cluster);

        // A time that the site has set shows only once power saving is on.
        let as_written = lines.split_whitespace().map(str::to_owned);
        assert_same(&theirs(), &Vec::from_iter(before.into_iter().chain(as_written)), &lines);
        let listed = said.lines().find(|line| line.contains("set for the whole cluster")).unwrap();
        for (key, value) in settings(cluster).iter().filter(|(key, it)| settings_before.get(*key) != Some(it))
        {
            let old = settings_before.get(key).map_or("", String::as_str);
            // Slurm raises it to the number of nodes.
            if key != "MaxNodeCount" || lines.contains(key) {
                // From 24.05 Slurm numbers the prologs, as in `PrologSlurmctld[0]`.
                let name = key.split('[').next().unwrap();
                let is_needed = NEEDED.split(' ').any(|it| it == name) && listed.contains(name);
                assert!(is_needed, "{key} went from {old} to {value}, with:\n{lines}\n{said}");
            }
            if ["PrivateData", "GresTypes", "SlurmctldParameters"].contains(&&**key) && lines.contains(key) {
                assert_holds(value, &Vec::from_iter(old.split(',')));
            }
        }
        if lines.contains("SuspendTime") || more_config.contains("n1") {
            assert_holds(
                &settings(cluster)["SuspendExcNodes"],
                &[if lines.contains("SuspendTime") { "3]" } else { "n1" }],
            );
        }
        assert_holds(&exits(cluster, 0, "sinfo --all -h -o %P"), &["own*"]);

        let mut ours = [shown(cluster, "node a-0"), shown(cluster, "partition azure")].concat();
        // These spell out what holds anyway.
        let resume_timeout =
            format!("ResumeTimeout={}", settings(cluster)["ResumeTimeout"].trim_end_matches(" sec"));
        ours.retain(|field| {
            !["DefaultTime=UNLIMITED", &resume_timeout, "Port=6818", "Alternate="].contains(&&**field)
        });
        if more_config.is_empty() && !lines.contains("linear") {
            assert_same(&ours.clone(), ours_on_a_plain_site.get_or_insert(ours), &lines);
        }
        assert_holds(
            &exits(cluster, 0, "sbatch --test-only -p azure -N2 --wrap true"),
            &["on nodes a-[0-1]"],
        );
        assert_holds(&exits(cluster, 0, "slurm-azbatch apply --dry-run"), &["Nothing to do"]);
        assert_holds(
            &cluster.sh("slurm-azbatch check || true"),
            &["its settings and nodes match the config"],
        );
    }

    become_site(cluster, &format!("{NODES}PartitionName=debug Nodes=ALL Default=YES"), &[]);
    let before = files(cluster);
    assert_holds(
        &exits(cluster, 2, "slurm-azbatch apply --yes"),
        &["slurm.conf:10: Nodes=ALL", "Nodes=n[1-3]"],
    );
    assert_eq!(files(cluster), before);
    assert_holds(&exits(cluster, 3, "slurm-azbatch check"), &["slurm.conf:10: Nodes=ALL"]);
}

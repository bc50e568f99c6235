use crate::genconf::tests::{Case, MIXED, case};
use crate::genconf::{FileKind, read_lines};
use crate::release::Release;

const HEAD: &str = "ClusterName=demo\nSlurmUser=slurm\nNodeName=n[1-4] CPUs=4 RealMemory=4000 Weight=7\n";
const RDMA: &str = "[pools.h]\nmax_nodes = 2\nvm_size = 'Standard_HB120rs_v3'\n";

/// The site's `lines` start at line 4 of its slurm.conf.
fn beside(lines: &str, tables: &str) -> Case {
    case(tables).with(|target| {
        target.fragment = true;
        target.site.folder = "/etc/slurm".into();
        target.site.slurm_conf = read_lines(&format!("{HEAD}{lines}"), "slurm.conf");
    })
}

#[test]
fn each_conflict_is_refused_with_its_line_and_fix() {
    let preempting = format!("{MIXED}preempt_mode = 'requeue'");
    let default = format!("{MIXED}default = true");
    let no_partition = MIXED.split_once("[partitions").unwrap().0;
    for (lines, tables, words) in [
        ("PartitionName=debug Nodes=all", MIXED, "write Nodes=n[1-4]"),
        ("NodeSet=s Nodes=ALL\nPartitionName=x Nodes=s", MIXED, "write Nodes=n[1-4]"),
        ("NodeSet=s Feature=spot\nPartitionName=x Nodes=s", MIXED, "pool a has the feature spot"),
        ("PartitionName=p Nodes=n1", MIXED, "add azbatch-a to the Nodes"),
        ("PartitionName=batch Nodes=n1", no_partition, "table of another name"),
        ("PartitionName=x Nodes=n1 Default=yes", &default, "the config makes p that"),
        ("PartitionName=x Nodes=a-[0-8]", MIXED, "pool a has no node a-8"),
        ("PartitionName=x Nodes=azbatch-c", MIXED, "no pool for azbatch-c"),
        ("PartitionName=DEFAULT DefMemPerNode=100", MIXED, "move it"),
        ("PartitionName=x Nodes=n1", &preempting, "PartitionName=DEFAULT PreemptMode=OFF"),
        ("PreemptType=preempt/qos", &preempting, "goes by partition"),
        ("SuspendExcParts=x\nPartitionName=x Nodes=azbatch-a", MIXED, "never be released"),
        ("NodeName=b-3", MIXED, "also a node of pool b"),
        ("ClusterName=other", MIXED, "`cluster = \"other\"`"),
        ("SlurmUser=root", MIXED, "SlurmUser = \"root\""),
        ("SlurmctldPort=7000", MIXED, "SlurmctldPort = \"7000\""),
        ("AuthType=auth/slurm", MIXED, "use auth/munge"),
        ("ResumeProgram=/opt/ipmi-on", MIXED, "only one ResumeProgram"),
        ("TopologyPlugin=topology/block", MIXED, "add their nodes"),
        ("Include /etc/slurm/nodes.conf", MIXED, "`Include nodes.conf`"),
        ("Include conf.d/nodes.conf", MIXED, "`Include nodes.conf`"),
        ("nodes go here", MIXED, "cannot read this line"),
    ] {
        let error = beside(lines, tables).error();
        assert!(error.starts_with("slurm.conf:4: ") && error.contains(words), "{lines}: {error}");
    }
    let error = beside("Include azbatch.conf\nSlurmctldParameters=x", MIXED).error();
    assert!(error.starts_with("slurm.conf:5: this would undo"), "{error}");
    let error = beside("MaxJobCount=5", MIXED).slurm("settings.MaxJobCount = 6").error();
    assert!(error.contains("keep one of them"), "{error}");
}

#[test]
fn lists_are_merged_and_what_the_site_says_already_is_left_out() {
    let lines = "PrivateData=jobs,usage\nSlurmctldParameters=x=1,enable_configless\nSuspendExcNodes=n[1,3]:1\n\
        ReturnToService=2\nResumeRate=0";
    let tables = MIXED.replace("priority = \"spot\"", "keep_up = 2") + "nodes = ['n4']";
    let case = beside(lines, &tables).with(|target| target.release = Release(22, 5));
    case.assert_has(&[
        "PrivateData=jobs,usage,cloud",
        "SlurmctldParameters=x=1,enable_configless,idle_on_node_suspend,cloud_reg_addrs",
        "SuspendExcNodes=a-[0-7]:2,n[1,3]:1,n4",
    ]);
    assert_eq!(["ReturnToService", "ResumeRate"].map(|key| case.line(key)), [None, None]);
}

#[test]
fn a_sites_fan_out_is_kept_or_the_conflict_is_named() {
    let on = |release, lines| beside(lines, MIXED).with(|target| target.release = release);
    assert_eq!(on(Release(24, 11), "TreeWidth=2").line("TreeWidth"), None);
    assert!(on(Release(22, 5), "TreeWidth=2").error().starts_with("slurm.conf:4: your 4 nodes forward"));
    assert!(on(Release(22, 5), "NodeName=m[1-99]").error().contains("set TreeWidth=65533"));
    on(Release(22, 5), "").assert_has(&["TreeWidth=65533"]);
}

#[test]
fn a_topology_yaml_is_refused_on_the_releases_that_read_it_until_the_partitions_name_a_topology() {
    let on = |release, tables: &str| {
        beside("", tables).with(|target| {
            (target.release, target.site.topology_yaml) = (release, Some("topology.yaml".into()));
        })
    };
    assert!(on(Release(26, 5), RDMA).error().starts_with("topology.yaml: Slurm reads this in place"));
    assert!(on(Release(24, 11), RDMA).run().is_ok());
    assert!(on(Release(26, 5), &format!("{MIXED}options.Topology = 'azure'")).run().is_ok());
}

#[test]
fn the_sites_nodes_get_a_switch_when_an_rdma_pool_brings_topology() {
    let switches = "SwitchName=azbatch-h-0 Nodes=h-[0-1]\nSwitchName=azbatch Nodes=n[1-4]\n";
    assert_eq!(beside("", RDMA).file(FileKind::Topology).body, switches);
    let unused = read_lines("SwitchName=s Nodes=n1", "topology.conf");
    assert!(beside("", RDMA).with(|it| it.site.topology = unused).error().starts_with("topology.conf:1: "));
}

#[test]
fn a_sites_gres_lines_never_hold_for_vms() {
    let with = |gres| beside("", MIXED).with(|target| target.site.gres = read_lines(gres, "gres.conf"));
    assert!(with("Name=gpu File=/dev/nvidia0").error().starts_with("gres.conf:1: this line holds for every"));
    let off = "NodeName=a-[0-7] AutoDetect=off\nNodeName=b-[0-3] AutoDetect=off\n";
    assert_eq!(with("AutoDetect=nvml").file(FileKind::Gres).body, off);
}

#[test]
fn a_pool_in_the_sites_partition_weighs_more_than_its_nodes_and_is_still_suspended() {
    let case = beside("PartitionName=batch Nodes=n[1-4],azbatch-h", RDMA);
    assert!(case.line("NodeName=h-").unwrap().contains(" Weight=9 "));
    case.assert_has(&[
        "NodeSet=azbatch-h Nodes=h-[0-1]",
        "PartitionName=azbatch-power Nodes=h-[0-1] Hidden=YES SuspendTime=900 State=INACTIVE",
    ]);
    assert_eq!((case.line("PartitionName=batch"), case.warnings()), (None, String::new()));
}

#[test]
fn the_partitions_of_lines_are_not_made_preemptible() {
    let lines = "lines = ['NodeName=n1', 'PartitionName=own Nodes=n1']";
    let case = case(&format!("{MIXED}preempt_mode = 'requeue'")).slurm(lines);
    case.assert_has(&["PartitionName=DEFAULT PreemptMode=OFF"]);
}

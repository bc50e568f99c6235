use std::path::Path;

use super::*;
use crate::release::Release;

pub(super) const MIXED: &str = r#"
[pools.a]
max_nodes = 8
vm_size = "standard_f8s_v2"
priority = "spot"
[pools.b]
max_nodes = 4
vm_size = "Standard_F32s_v2"
[partitions.p]
pools = ["a", "b"]
"#;

/// A config's `[slurm]` keys and other tables, and what to generate them for.
pub(super) struct Case {
    slurm: &'static str,
    tables: String,
    target: Target,
}

pub(super) fn case(tables: &str) -> Case {
    let hooks = "/usr/libexec/slurm-azbatch".into();
    let target = Target {
        release: Release(24, 11),
        hooks,
        has_mail: true,
        fragment: false,
        site: SiteFiles::default(),
    };
    Case { slurm: "", tables: tables.to_owned(), target }
}

/// One pool of this size, alone in a partition.
pub(super) fn pool(size: &str, keys: &str) -> Case {
    case(&format!("[pools.a]\nvm_size = '{size}'\n{keys}\n[partitions.p]\npools = ['a']"))
}

impl Case {
    pub(super) fn slurm(self, slurm: &'static str) -> Case {
        Case { slurm, ..self }
    }

    pub(super) fn with(mut self, change: impl FnOnce(&mut Target)) -> Case {
        change(&mut self.target);
        self
    }

    pub(super) fn run(&self) -> Result<(Generated, String), String> {
        let Case { slurm, tables, target } = self;
        let text = format!(
            "cluster = 'demo'\nbatch.main.endpoint = 'x.example'\n[slurm]\ncontrollers = ['head']\n{slurm}\n{tables}"
        );
        let config = Config::parse(&text, Path::new("azbatch.toml")).map_err(|error| error.0)?;
        let of_size = |size: &String| Hardware::of_size(size, &[]);
        let hardware: Vec<_> =
            config.sources().map(|it| it.vm_size.as_ref().map(of_size).unwrap_or_default()).collect();
        let generated = generate(&config, &hardware, target).map_err(|mistake| config.reject(mistake).0)?;
        let warnings = config.describe(&generated.warnings).join("\n");
        Ok((generated, warnings))
    }

    pub(super) fn file(&self, kind: FileKind) -> File {
        self.run().unwrap().0.files.into_iter().find(|file| file.kind == kind).unwrap()
    }

    /// The line of slurm.conf, or of the fragment, that starts so.
    pub(super) fn line(&self, start: &str) -> Option<String> {
        let file = self.run().unwrap().0.files.pop().unwrap();
        file.body.lines().find(|line| line.starts_with(start)).map(str::to_owned)
    }

    #[track_caller]
    pub(super) fn assert_has(&self, wanted: &[&str]) {
        let body = self.run().unwrap().0.files.pop().unwrap().body;
        for line in wanted {
            assert!(body.lines().any(|written| written == *line), "no line {line} in{body}");
        }
    }

    pub(super) fn warnings(&self) -> String {
        self.run().unwrap().1
    }

    pub(super) fn error(&self) -> String {
        self.run().err().expect("an error")
    }
}

#[test]
fn every_node_line_has_the_shape_and_a_lone_partition_is_the_default() {
    case(MIXED).assert_has(&[
        "NodeName=a-[0-7] State=CLOUD CPUs=8 Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=15360 Weight=1 \
         Features=spot,Standard_F8s_v2,standard_f8s_v2",
        "PartitionName=p Nodes=a-[0-7],b-[0-3] Default=YES DefMemPerCPU=1920 MaxTime=INFINITE State=UP",
        "ResumeProgram=/usr/libexec/slurm-azbatch/resume",
        "ResumeRate=0",
        "SuspendRate=0",
        "SuspendTime=900",
        "SuspendTimeout=3600",
        "ReturnToService=1",
    ]);
    assert_eq!(case(MIXED).warnings(), "");
}

#[test]
fn each_release_gets_only_the_options_that_it_needs() {
    let on = |release| case(MIXED).with(|target| target.release = release);
    let parameters = "SlurmctldParameters=enable_configless,idle_on_node_suspend";
    on(Release(22, 5)).assert_has(&[&format!("{parameters},cloud_reg_addrs"), "PrivateData=cloud"]);
    on(Release(23, 2)).assert_has(&[&format!("{parameters},cloud_reg_addrs")]);
    on(Release(23, 11)).assert_has(&[parameters]);
    assert_eq!(on(Release(23, 2)).line("PrivateData"), None);
}

#[test]
fn only_22_05_is_warned_that_it_ignores_weight() {
    let weighted = MIXED.replace("priority = \"spot\"", "weight = 3");
    let on = |release| case(&weighted).with(|target| target.release = release).warnings();
    assert!(on(Release(22, 5)).contains("ignores Weight"));
    assert_eq!(on(Release(23, 2)), "");
}

#[test]
fn resume_timeout_covers_the_whole_fallback_chain_up_to_slurms_limit() {
    let with = |keys: &str| case(&MIXED.replace("priority = \"spot\"", keys));
    with("").assert_has(&["ResumeTimeout=3600"]);
    with("fallback = ['b']\nboot_timeout = '1m'").assert_has(&["ResumeTimeout=4380"]);
    with("boot_timeout = '10h'").assert_has(&["ResumeTimeout=65535"]);
    assert!(with("").slurm("resume_timeout = '5m'").warnings().contains("which can take 3600s"));
}

#[test]
fn settings_replace_single_values_and_add_to_lists() {
    let settings = "settings = { slurmuser = 'root', MaxJobCount = 50000, SlurmctldParameters = ['a=1', 'b'], \
        TaskPlugin = '', DefMemPerNode = 100, MailProg = '/my mail#1', ResumeRate = 5 }";
    let case = case(MIXED).slurm(settings);
    case.assert_has(&[
        "SlurmUser=root",
        "MaxJobCount=50000",
        "SlurmctldParameters=enable_configless,idle_on_node_suspend,power_save_interval=1,a=1,b",
        "MailProg=\"/my mail\\#1\"",
    ]);
    assert_eq!(case.line("TaskPlugin"), None);
    assert!(!case.line("PartitionName").unwrap().contains("DefMemPerCPU"));
    assert!(case.warnings().contains("slurm.settings.ResumeRate"));
}

#[test]
fn an_unknown_size_is_an_error_with_the_nearest_names() {
    let error = pool("Standard_F8s_v9", "max_nodes = 1").error();
    assert!(
        error.starts_with("azbatch.toml:7: pools.a.vm_size:") && error.contains("Standard_F8s_v2"),
        "{error}"
    );
    let overridden = pool("Standard_F8s_v9", "max_nodes = 1\ncpus = 8\nmemory = '15G'");
    assert!(overridden.line("NodeName=a-0 ").unwrap().contains("CPUs=8 Sockets=1 CoresPerSocket=8"));
}

#[test]
fn the_full_nominal_memory_draws_a_warning_that_names_a_safe_value() {
    let warnings = pool("Standard_F8s_v2", "max_nodes = 1\nmemory = '16G'").warnings();
    assert!(warnings.contains("pools.a.memory:") && warnings.contains("use 15360 MiB or less"), "{warnings}");
}

#[test]
fn gres_conf_names_exactly_the_gpu_pool_of_a_mixed_partition() {
    let gpus = "[pools.g]\nmax_nodes = 5\nvm_size = 'Standard_NC64as_T4_v3'\n";
    let case = case(&(MIXED.replace("\"b\"]", "\"b\", \"g\"]") + gpus));
    assert_eq!(case.file(FileKind::Gres).body, "NodeName=g-[0-4] Name=gpu Type=t4 File=/dev/nvidia[0-3]\n");
    assert!(case.line("NodeName=g-").unwrap().contains(" Gres=gpu:t4:4 "));
    assert!(case.line("PartitionName").unwrap().contains("DefMemPerCPU=1920 DefCpuPerGPU=16"));
    case.assert_has(&["GresTypes=gpu"]);
}

#[test]
fn each_rdma_pool_has_its_own_switch_and_all_other_nodes_share_one() {
    let rdma = "[pools.h]\nmax_nodes = 2\nvm_size = 'Standard_HB120rs_v3'\n";
    let lines = "lines = ['NodeName=old[1-3] CPUs=4', 'SwitchName=rack Nodes=old[1-2]']";
    let mixed = case(&format!("{MIXED}{rdma}")).slurm(lines);
    let switches = "SwitchName=azbatch-h-0 Nodes=h-[0-1]\nSwitchName=azbatch Nodes=a-[0-7],b-[0-3],old3\n\
        SwitchName=rack Nodes=old[1-2]\n";
    assert_eq!(mixed.file(FileKind::Topology).body, switches);
    mixed.assert_has(&["TopologyPlugin=topology/tree"]);
    assert_eq!(case(MIXED).line("TopologyPlugin"), None);
}

#[test]
fn batchs_cap_on_a_tightly_coupled_pool_is_enforced() {
    assert!(pool("Standard_HB120rs_v3", "max_nodes = 101").error().contains("at 100 VMs"));
    assert!(pool("Standard_F8s_v2", "max_nodes = 101\ninter_node = true").error().contains("at 100 VMs"));
    assert_eq!(
        pool("Standard_HB120rs_v3", "max_nodes = 101\ninter_node = false").line("TopologyPlugin"),
        None
    );
}

#[test]
fn regenerating_keeps_the_sites_own_switches() {
    let site = "# racks\nSwitchName=rack Nodes=old[1-2]\n";
    let over = |size, installed: &str| {
        let own = read_lines(&split_shared(installed.as_bytes()).0, "topology.conf");
        let case = pool(size, "max_nodes = 2").with(|target| target.site.topology = own);
        case.file(FileKind::Topology)
            .over(Some(installed.as_bytes()))
            .map(|it| String::from_utf8(it).unwrap())
    };
    let first = over("Standard_HC44rs", site).unwrap() + "SwitchName=later Nodes=old3\n";
    assert_eq!(over("Standard_HC44rs", &first), None);
    let second = over("Standard_F8s_v2", &first).unwrap();
    let switches: Vec<_> = second.lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(
        switches,
        ["SwitchName=rack Nodes=old[1-2]", "SwitchName=azbatch Nodes=a-[0-1]", "SwitchName=later Nodes=old3"]
    );
}

#[test]
fn the_sites_nodes_are_copied_never_suspended_and_never_shut_out() {
    let lines = "lines = ['NodeName=old[1-2,7],solo CPUs=4 RealMemory=4000']";
    let tables = MIXED.replace("priority = \"spot\"", "keep_up = 2") + "nodes = ['old[1-2]']";
    case(&tables).slurm(lines).assert_has(&[
        "NodeName=old[1-2,7],solo CPUs=4 RealMemory=4000",
        "SuspendExcNodes=a-[0-7]:2,old[1-2],old[7],solo",
        "PartitionName=p Nodes=a-[0-7],b-[0-3],old[1-2] Default=YES DefMemPerCPU=1000 MaxTime=INFINITE State=UP",
    ]);
    assert!(case(&tables).error().contains("old1 is not one of the site's nodes"));
    assert!(
        case(MIXED).slurm("lines = ['NodeName=a-[7-9]']").error().contains("a-7 is also a node of pool a")
    );
}

#[test]
fn the_sites_lines_may_have_spaces_around_the_equals_sign() {
    let case = case(MIXED).slurm("lines = ['NodeName = old1 CPUs = 4', 'SwitchName =rack Nodes= old1']");
    case.assert_has(&["SuspendExcNodes=old1"]);
    let switches = "SwitchName=azbatch Nodes=a-[0-7],b-[0-3]\nSwitchName =rack Nodes= old1\n";
    assert_eq!(case.file(FileKind::Topology).body, switches);
}

#[test]
fn a_fragment_suspends_only_our_partitions_and_leaves_the_basics_to_the_site() {
    let fragment = case(MIXED).with(|target| target.fragment = true);
    assert_eq!(
        ["ClusterName", "SelectType", "SuspendTime="].map(|key| fragment.line(key)),
        [None, None, None]
    );
    fragment.assert_has(&[
        "PartitionName=p Nodes=a-[0-7],b-[0-3] DefMemPerCPU=1920 MaxTime=INFINITE SuspendTime=900 State=UP",
    ]);
}

#[test]
fn a_fragment_never_suspends_the_sites_nodes_that_share_a_partition_with_ours() {
    let tables = format!("{MIXED}nodes = ['rack[1-4]']\n[partitions.q]\nnodes = ['rack[3-5]', 'a-0']");
    case(&tables).with(|target| target.fragment = true).assert_has(&["SuspendExcNodes=rack[1-5]"]);
}

#[test]
fn installed_switches_stay_in_force_and_nodes_that_they_lack_get_ours() {
    let installed = "SwitchName=rack Nodes=a-[0-3],b-[0-3]\n";
    let grown = case(MIXED).with(|target| target.site.topology = read_lines(installed, "topology.conf"));
    assert_eq!(grown.file(FileKind::Topology).body, "SwitchName=azbatch Nodes=a-[4-7]\n");
    grown.assert_has(&["TopologyPlugin=topology/tree"]);
    assert_eq!(grown.with(|target| target.fragment = true).line("TopologyPlugin"), None);
}

#[test]
fn a_dynamic_partition_named_like_a_feature_of_other_nodes_draws_a_warning() {
    let case = case(&format!("{MIXED}[partitions.spot]\npools = ['b']\ndynamic = true"));
    assert!(case.warnings().contains("the nodes of pool a have the partition's name as a feature"));
}

#[test]
fn a_pool_of_no_nodes_leaves_a_commented_line_and_needs_no_size() {
    case("[pools.a]\nmax_nodes = 0\nkeep_up = 1\n[partitions.p]\npools = ['a']").assert_has(&[
        "#NodeName=a-0 State=CLOUD  # off: max_nodes = 0",
        "PartitionName=p Default=YES MaxTime=INFINITE State=UP",
    ]);
}

#[test]
fn a_partitions_policies_are_written_and_only_it_can_be_preempted() {
    let low = "[partitions.low]\npools = ['a']\npreempt_mode = 'Requeue'\noversubscribe = 'force:2'\npriority_tier = 0\n\
        max_time = '1.12:00:00'\nsuspend_time = '2m'\noptions = { AllowGroups = ['x', 'y'], State = 'DOWN' }";
    case(&format!("{MIXED}{low}")).assert_has(&[
        "PreemptType=preempt/partition_prio",
        "PartitionName=p Nodes=a-[0-7],b-[0-3] DefMemPerCPU=1920 MaxTime=INFINITE PreemptMode=OFF State=UP",
        "PartitionName=low Nodes=a-[0-7] DefMemPerCPU=1920 MaxTime=1-12:00:00 PriorityTier=0 PreemptMode=REQUEUE \
         OverSubscribe=FORCE:2 SuspendTime=120 State=DOWN AllowGroups=x,y",
    ]);
}

#[test]
fn a_dynamic_partition_gathers_its_nodes_by_feature() {
    let dynamic = case(&format!("{MIXED}dynamic = true"));
    dynamic.assert_has(&["NodeSet=p-dynamic Feature=p", "MaxNodeCount=10000"]);
    assert!(dynamic.line("PartitionName=p Nodes=p-dynamic ").is_some());
    assert_eq!(dynamic.line("NodeName"), None);
    let with_hardware = case(&format!("{MIXED}dynamic = true").replace("F32s_v2", "NC6s_v3"));
    assert!(with_hardware.warnings().contains("gres.conf does not name"));
}

#[test]
fn with_no_partition_every_pool_is_in_one_named_batch() {
    let (pools, _) = MIXED.split_once("[partitions").unwrap();
    assert!(case(pools).line("PartitionName=batch Nodes=a-[0-7],b-[0-3] Default=YES ").is_some());
}

#[test]
fn with_no_partition_gpu_pools_are_set_apart_from_any_others() {
    let gpus = "[pools.g]\nmax_nodes = 1\nvm_size = 'Standard_NC6s_v3'\n";
    let both = case(&format!("{gpus}{}", MIXED.split_once("[partitions").unwrap().0));
    assert!(both.line("PartitionName=batch Nodes=a-[0-7],b-[0-3] Default=YES ").is_some());
    assert!(both.line("PartitionName=gpu Nodes=g-0 DefMemPerCPU").is_some());
    assert!(case(gpus).line("PartitionName=batch Nodes=g-0 Default=YES ").is_some());
}

#[test]
fn a_size_that_only_batch_knows_is_set_apart_too() {
    let text = "cluster = 'c'\nbatch.m.endpoint = 'x.example'\nslurm.controllers = ['h']\n\
        pools.g.max_nodes = 1\npools.c.max_nodes = 1";
    let config = Config::parse(text, Path::new("azbatch.toml")).unwrap();
    let hardware = ["Standard_NC6s_v3", "Standard_F8s_v2"].map(|size| Hardware::of_size(size, &[]));
    let body = generate(&config, &hardware, &case("").target).unwrap().files.pop().unwrap().body;
    assert!(body.contains("=batch Nodes=c-0 Default=YES") && body.contains("=gpu Nodes=g-0 "), "{body}");
}

#[test]
fn limits_and_reboots_are_set_in_a_whole_file_only() {
    case(MIXED).assert_has(&["EnforcePartLimits=ANY", "RebootProgram=/bin/true"]);
    case(MIXED).slurm("lines = ['NodeName=old1']").assert_has(&["RebootProgram=/sbin/reboot"]);
    let fragment = case(MIXED).with(|target| target.fragment = true);
    assert_eq!(["EnforcePartLimits", "RebootProgram"].map(|key| fragment.line(key)), [None, None]);
}

#[test]
fn a_setting_under_which_no_vm_could_join_is_refused_by_name() {
    for setting in [
        "settings.AuthType = 'auth/slurm'",
        "settings.authtype = 'auth/none'",
        "settings.CredType = 'cred/slurm'",
        "settings.AuthInfo = 'cred_expire=60,socket=/run/other'",
        "settings.TLSType = 'tls/s2n'",
        "settings.SlurmdUser = 'slurm'",
        "settings.CommunicationParameters = ['EnableIPv6', 'DisableIPv4']",
    ] {
        let (key, error) = (setting.split(' ').next().unwrap(), case(MIXED).slurm(setting).error());
        assert!(
            error.contains(&format!(":5: slurm.{key}: ")) && error.contains("none could join"),
            "{error}"
        );
    }
    let usual = "settings = { AuthType = 'auth/munge', AuthInfo = '/var/run/munge/munge.socket.2', SlurmdUser = 'root' }";
    assert_eq!(case(MIXED).slurm(usual).warnings(), "");
}

#[test]
fn a_path_cannot_add_a_key() {
    let at = |folder: &str| case(MIXED).with(|target| target.hooks = folder.into());
    at("/a X=1").assert_has(&["ResumeProgram=\"/a X=1/resume\""]);
    assert!(at("/a\" X=\"1").error().contains("cannot hold the path"));
}

#[test]
fn only_a_whole_file_frees_locked_memory_and_measures_jobs() {
    let keys = |case: Case| {
        let (generated, _) = case.run().unwrap();
        let file = generated.main();
        ["PropagateResourceLimitsExcept", "JobAcctGatherType"]
            .map(|key| file.setting(key).unwrap_or("-").to_owned())
    };
    assert_eq!(keys(case(MIXED)), ["MEMLOCK", "jobacct_gather/cgroup"]);
    assert_eq!(keys(case(MIXED).with(|target| target.fragment = true)), ["-", "-"]);
    let own = "settings = { PropagateResourceLimits = 'NONE', ProctrackType = 'proctrack/linuxproc' }";
    assert_eq!(keys(case(MIXED).slurm(own)), ["-", "jobacct_gather/linux"]);
}

#[test]
fn nodes_with_several_sources_have_only_what_all_of_them_give() {
    let with = |source| {
        pool("Standard_D16s_v5", &format!("max_nodes = 1\nsources = [{{}}, {{ pool_id = 'b', {source} }}]"))
    };
    let node = |source| with(source).line("NodeName").unwrap();
    assert!(node("price = 1").ends_with("Features=dedicated,Standard_D16s_v5,standard_d16s_v5"));
    assert!(node("priority = 'spot'").ends_with("Features=azbatch-mixed,Standard_D16s_v5,standard_d16s_v5"));
    let smaller =
        "CPUs=8 Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=15360 Weight=1 Features=dedicated";
    assert!(node("vm_size = 'Standard_F8s_v2'").ends_with(smaller));
    assert!(
        with("vm_size = 'Standard_D16ps_v5'")
            .error()
            .contains("sources.1.vm_size: its processors are of another kind")
    );
    assert!(
        with("vm_size = 'Standard_D17s_v5'")
            .error()
            .contains("sources.1.vm_size: Standard_D17s_v5 is not a known size")
    );
}

#[test]
fn without_any_weight_the_cheaper_pool_comes_first() {
    let weights = |[a, b, c]: [&str; 3]| {
        let table = |name, size, keys| {
            format!("[pools.{name}]\nmax_nodes = 1\nvm_size = 'Standard_{size}'\n{keys}\n")
        };
        let case =
            case(&[table("a", "NC4as_T4_v3", a), table("b", "F16s_v2", b), table("c", "F8s_v2", c)].concat());
        let weight = |name| {
            case.line(&format!("NodeName={name}")).unwrap().split_once("Weight=").unwrap().1[..1].to_owned()
        };
        ["a", "b", "c"].map(weight).concat()
    };
    assert_eq!(weights(["", "", ""]), "321");
    assert_eq!(weights(["", "priority = 'spot'", "price = 0.01"]), "312");
    assert_eq!(weights(["price = 1", "price = 2", "price = 2"]), "122");
    assert_eq!(weights(["", "weight = 5", ""]), "151");
}

#[test]
fn our_prolog_is_written_wherever_slurm_can_run_it_safely() {
    const OURS: &str = "PrologSlurmctld=/usr/libexec/slurm-azbatch/prolog";
    const THEIRS: &str = "settings.PrologSlurmctld = '/etc/theirs'";
    let table = [
        (Release(22, 5), "", true),
        (Release(23, 2), THEIRS, false),
        (Release(23, 2), "lines = ['PrologSlurmctld=/etc/theirs']", false),
        (Release(23, 11), "", false),
        (Release(24, 5), THEIRS, true),
        (Release(24, 11), "settings.PrologSlurmctld = ''", false),
    ];
    for (release, slurm, expected) in table {
        let case = case(MIXED).slurm(slurm).with(|target| target.release = release);
        assert_eq!(case.line(OURS).is_some(), expected, "{release} {slurm}");
        assert_eq!(case.line("PrologSlurmctld=/etc/theirs").is_some(), slurm.contains("theirs"));
    }
}

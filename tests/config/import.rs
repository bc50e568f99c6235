//! `import shipyard`, on a folder written for these tests.

use std::fs;

use crate::support::{Folder, Ran, assert_holds};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/shipyard");

/// Imports the sample with each of its files passed through `edit`.
fn import(arguments: &[&str], edit: impl Fn(String) -> String) -> (Folder, Ran) {
    let folder = Folder::new();
    for file in fs::read_dir(SAMPLE).unwrap().map(Result::unwrap) {
        folder.write(file.file_name().to_str().unwrap(), edit(fs::read_to_string(file.path()).unwrap()));
    }
    let ran = folder.admin(&[&["import", "shipyard", "."], arguments].concat());
    folder.write("azbatch.toml", &ran.stdout);
    (folder, ran)
}

#[test]
fn node_names_features_limits_and_sizes_survive_so_that_job_scripts_go_on_working() {
    let (folder, ran) = import(&[], |text| text);
    ran.ok();
    let lines = [
        "NodeName=cpus-[0-11] State=CLOUD CPUs=8 ",
        " Weight=0 Features=avx512,low_priority,spot,Standard_F8s_v2,standard_f8s_v2\n",
        " Gres=gpu:v100:4 Weight=5 Features=gpu,tesla_v100,rdma,fdr_ib,dedicated,",
        "PartitionName=short Nodes=cpus-[0-11],gpus-[0-2] Default=YES ",
        " MaxTime=1-12:00:00 PreemptMode=OFF OverSubscribe=NO State=UP AllowGroups=lab MaxNodes=4\n",
        " PreemptMode=REQUEUE State=UP GraceTime=30\n",
        "SuspendTime=1200\nSuspendExcNodes=cpus-[0-11]:2,old[1-2]\n",
        "NodeName=old[1-2] CPUs=4 RealMemory=8000\nPartitionName=cellar Nodes=old[1-2]\n",
    ];
    assert_holds(&folder.gen_conf(&["--offline"]).ok(), &lines);
}

#[test]
fn deploy_is_filled_with_a_current_image_and_a_narrowed_export() {
    let config: toml::Table = import(&[], |text| text).1.ok().parse().unwrap();
    let deploy = &config["deploy"];
    let shown = |path: &str| path.split('.').fold(deploy, |value, key| &value[key]).to_string();
    let expected = [
        ("subscription", r#""11111111-2222-3333-4444-555555555555""#),
        ("controllers.count", "2"),
        ("controllers.ssh_from", r#"["192.0.2.0/24"]"#),
        ("controllers.public_ip", "true"),
        ("logins.public_ip", "false"),
        ("file_server.export_options", r#"["rw"]"#),
        ("network.logins.range", r#""10.8.1.0/24""#),
        ("network.file_server.range", r#""10.8.2.0/24""#),
        ("file_server.mount_point", r#""/data""#),
        ("file_server.disk_names", r#"["one", "two"]"#),
        ("file_server.clients", r#"["192.0.2.7"]"#),
        ("pools.cpus.image", r#""Canonical:0001-com-ubuntu-server-jammy:22_04-lts""#),
        ("pools.gpus.image", r#""microsoft-dsvm:ubuntu-hpc:2404""#),
    ];
    for (path, value) in expected {
        assert_eq!(shown(path), value, "{path}");
    }
}

#[test]
fn an_image_that_does_not_suit_its_size_is_replaced_and_old_sizes_are_noted() {
    let (_folder, ran) = import(&[], |text| text);
    let notes = ["Azure has retired Standard_NC24rs_v3", "Standard_F8s_v2 is closed", "controllers.vm_size"];
    assert_holds(&ran.stderr, &notes);
    assert!(!ran.stderr.contains("has no driver"), "{}", ran.stderr);
    for (size, image) in [
        ("NC8as_T4_v3", "microsoft-dsvm:ubuntu-hpc:2404"),
        ("ND96isr_MI300X_v5", "microsoft-dsvm:ubuntu-hpc:2404-rocm"),
        ("D8s_v6", "canonical:ubuntu-24_04-lts:server"),
    ] {
        let (_folder, ran) = import(&[], |text| text.replace("STANDARD_F8S_V2", &format!("Standard_{size}")));
        assert_holds(&ran.stderr, &["22_04-lts does not suit the size"]);
        let config: toml::Table = ran.ok().parse().unwrap();
        assert_eq!(config["deploy"]["pools"]["cpus"]["image"].as_str(), Some(image));
    }
}

#[test]
fn a_quoted_option_stays_one_key_and_one_that_slurm_could_not_read_is_left_behind() {
    let weights = r#"TRESBillingWeights="CPU=1.0, Mem=0.25G""#;
    let (folder, ran) = import(&[], |text| {
        text.replace("MaxNodes=4", &format!("MaxNodes=4 {weights}")).replace("GraceTime=30", "GraceTime=30 s")
    });
    assert_holds(&ran.stderr, &["elastic_partitions.long.other_options"]);
    assert_holds(
        &folder.gen_conf(&["--offline"]).ok(),
        &[&format!(" AllowGroups=lab MaxNodes=4 {weights}\n")],
    );
}

#[test]
fn the_result_plans_without_no_root_squash_and_opens_no_port_that_shipyard_left_closed() {
    let (folder, ran) =
        import(&[], |text| text.replace("enabled: no", "enabled: yes").replace("nc24rs_v3", "nd96asr_v4"));
    assert_holds(&ran.stderr, &["fs.yaml:12: ", "no_root_squash is dropped"]);
    let plan = folder.admin(&["cluster", "plan"]).ok();
    assert_eq!(plan.matches("ssh from").count(), 1, "{plan}");
    assert_holds(&plan, &["ssh from 192.0.2.0/24"]);
}

#[test]
fn placeholders_and_keys_left_behind_are_listed_and_no_secret_is_printed() {
    let (_folder, Ran { stdout, stderr, .. }) = import(&[], |text| text);
    let (placeholders, left_behind) = stderr.split_once("not carried over").unwrap();
    assert_holds(placeholders, &["slurm.yaml:22: slurm.login.vm_size", "credentials.slurm.db_password"]);
    assert_holds(left_behind, &["slurm.login.public_ip.static", "max_tasks_per_node", "file_server.samba"]);
    assert!(!left_behind.contains("slurm_options.elastic_partitions.long"), "{left_behind}");
    assert!(!(stdout + &stderr).contains("not-a-real-secret"));
}

#[test]
fn with_a_controller_named_there_is_no_deploy_table() {
    let (folder, ran) = import(&["--controller", "head(10.0.0.4)"], |text| text);
    assert!(!ran.ok().contains("[deploy"));
    assert_holds(&folder.gen_conf(&["--offline"]).ok(), &["SlurmctldHost=head(10.0.0.4)\n"]);
}

#[test]
fn files_saved_on_windows_give_the_same_config() {
    let windows = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(import(&[], windows).1.ok(), import(&[], |text| text).1.ok());
}

#[test]
fn a_mistake_names_its_file_and_line_and_never_quotes_a_secret() {
    let cases = [
        ("max_compute_nodes: 3", "max_compute_nodes: many", "slurm.yaml:41: "),
        ("compute_node_type: dedicated", "compute_node_type: dedicted", "did you mean `dedicated`?"),
        ("  cluster_id: lab\n", "", "slurm.cluster_id: it is missing"),
        ("[avx512]", "['a Weight=1']", "slurm.yaml:37: "),
        ("default: false", "default: true", "short is the default partition already"),
        ("account_key: not", "account_key: \"not", "credentials.yaml:"),
    ];
    for (right, wrong, wanted) in cases {
        let message = import(&[], |text| text.replace(right, wrong)).1.failed(2);
        assert!(message.contains(wanted) && !message.contains("not-a-real-secret"), "{message}");
    }
    assert_holds(&Folder::new().admin(&["import", "shipyard", "."]).failed(2), &["has no slurm.yaml"]);
}

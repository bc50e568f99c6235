//! gen-conf's command line, with no Azure and no Slurm daemon.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Folder, Ran, assert_holds};

/// Nothing listens at the endpoint, and the key file does not exist.
const CONFIG: &str = r#"cluster = "demo"
state_dir = "."
[slurm]
controllers = ["head(10.0.0.4)"]
[batch.main]
endpoint = "http://127.0.0.1:1"
auth = "shared-key"
key_file = "absent.key"
[pools.g]
vm_size = "Standard_NC24rs_v3"
max_nodes = 2
[partitions.p]
pools = ["g"]
"#;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("azbatch.toml", CONFIG);
    folder
}

#[test]
fn it_needs_no_network_no_credentials_and_no_slurm_conf_to_tell_the_release() {
    let folder = folder();
    folder.write("slurm.conf", "");
    let ran = folder.gen_conf(&[]);
    assert!(!ran.stderr.contains("release"), "{}", ran.stderr);
    assert_holds(&ran.stderr, &["gres.conf must change too", "topology.conf must change too"]);
    assert_holds(&ran.ok(), &["ClusterName=demo\n", "NodeName=g-[0-1] State=CLOUD CPUs=24 "]);
}

#[test]
fn a_config_saved_in_another_way_gives_the_same_bytes() {
    let folder = folder();
    let clean = folder.gen_conf(&[]).ok();
    let windows = format!("\u{feff}{}", CONFIG.replace('\n', "\r\n\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let shouted =
        CONFIG.replace("Standard_NC24rs_v3", "STANDARD_NC24RS_V3").replace("shared-key", "Shared-Key");
    for variant in [windows.into_bytes(), utf16, shouted.into_bytes()] {
        folder.write("azbatch.toml", variant);
        assert_eq!(folder.gen_conf(&[]).ok(), clean);
    }
}

#[test]
fn each_other_file_can_be_printed() {
    let folder = folder();
    let printed = |flag| folder.gen_conf(&[flag]).ok();
    assert_holds(&printed("--gres"), &["NodeName=g-[0-1] Name=gpu Type=v100 File=/dev/nvidia[0-3]\n"]);
    assert_holds(&printed("--topology"), &["SwitchName=azbatch-g-0 Nodes=g-[0-1]\n"]);
    assert_holds(&printed("--cgroup"), &["ConstrainDevices=yes\n"]);
    assert!(!printed("--include").contains("ClusterName"));
}

#[test]
fn a_mistake_exits_2_with_its_line_and_changes_nothing() {
    let folder = folder();
    folder.write("slurm.conf", "old");
    for (right, wrong, line) in [("max_nodes", "max_node", ":11: "), ("NC24rs_v3", "NC24rs_v33", ":10: ")] {
        folder.write("azbatch.toml", CONFIG.replace(right, wrong));
        assert_holds(&folder.gen_conf(&[]).failed(2), &[line, right]);
        folder.gen_conf(&["--write", "."]).failed(2);
    }
    assert_eq!(folder.read("slurm.conf"), "old");
    assert!(!folder.path("gres.conf").exists());
}

#[test]
fn a_missing_or_huge_config_is_refused() {
    let folder = Folder::new();
    assert_holds(
        &folder.gen_conf(&["--config", "absent.toml"]).failed(2),
        &["absent.toml", "slurm-azbatch init"],
    );
    folder.write("huge.toml", vec![b'#'; 5 << 20]);
    assert_holds(&folder.gen_conf(&["--config", "huge.toml"]).failed(2), &["4 MiB"]);
}

#[test]
fn the_flag_beats_the_variable_which_beats_the_file_beside_slurm_conf() {
    let folder = folder();
    for name in ["flag", "variable"] {
        folder.write(name, CONFIG.replace("demo", name));
    }
    let with_variable = |arguments: &[&str]| {
        let mut gen_conf = folder.command(env!("CARGO_BIN_EXE_gen-conf"));
        Ran::of(gen_conf.env("SLURM_AZBATCH_CONFIG", "variable").args(arguments))
    };
    assert_holds(&with_variable(&["--config", "flag"]).ok(), &["ClusterName=flag"]);
    let ran = with_variable(&[]);
    assert_holds(&ran.stderr, &["the hooks will read"]);
    assert_holds(&ran.ok(), &["ClusterName=variable"]);
    assert!(!folder.gen_conf(&[]).stderr.contains("the hooks will read"));
}

#[test]
fn write_installs_every_file_with_a_backup_and_diff_then_finds_nothing() {
    let folder = folder();
    folder.write("slurm.conf", "ClusterName=old\n");
    let before = folder.gen_conf(&["--diff"]);
    assert_eq!(before.status, 3);
    assert_holds(&before.stdout, &["-ClusterName=old\n", "+ClusterName=demo\n", "gres.conf"]);

    assert_holds(&folder.gen_conf(&["--write", "."]).failed(2), &["did not write", "--include", "--replace"]);
    assert_eq!(folder.read("slurm.conf"), "ClusterName=old\n");
    assert_eq!(folder.gen_conf(&["--write", ".", "--replace"]).ok(), "");
    assert_eq!(folder.read("slurm.conf"), folder.gen_conf(&[]).ok());
    assert_eq!(folder.gen_conf(&["--diff", "."]).ok(), "");

    let first = folder.read("slurm.conf");
    folder.write("azbatch.toml", CONFIG.replace("max_nodes = 2", "max_nodes = 3"));
    folder.gen_conf(&["--write", "."]).ok();
    assert_eq!(folder.read("slurm.conf.bak"), first);
    assert_eq!(folder.read("slurm.conf.orig"), "ClusterName=old\n");
    assert_holds(&folder.read("topology.conf"), &["g-[0-2]"]);
}

#[test]
fn regenerating_leaves_the_sites_own_files_and_lines_untouched() {
    let folder = folder();
    let site = [
        ("slurm.conf", "Include azbatch.conf\n"),
        ("cgroup.conf", "ConstrainCores=no\n"),
        ("topology.conf", "SwitchName=rack Nodes=old[1-4]\n"),
        ("gres.conf", "NodeName=old1 Name=gpu File=/dev/nvidia0\n"),
    ];
    site.iter().for_each(|(name, text)| folder.write(name, text));
    folder.gen_conf(&["--include", "--write", "."]).ok();
    // From then on the flag may be left out.
    folder.write("azbatch.toml", CONFIG.replace("NC24rs_v3", "ND40rs_v2"));
    folder.gen_conf(&["--write", "."]).ok();
    assert_eq!(folder.gen_conf(&["--diff", "."]).ok(), "");
    for (name, text) in site {
        assert!(folder.read(name).starts_with(text), "{name}");
    }
    assert_eq!(folder.read("gres.conf").matches("NodeName=g-").count(), 1);
    assert_holds(&folder.read("azbatch.conf"), &["Gres=gpu:v100:8"]);
}

#[test]
fn it_writes_the_paths_of_a_staged_tree_and_warns_of_one_that_slurm_would_refuse() {
    let folder = folder();
    let libexec = folder.path("usr/libexec/slurm-azbatch");
    fs::create_dir_all(&libexec).unwrap();
    // A copy made by this process could still be open for writing in a child that another test has forked.
    Ran::of(folder.command("/bin/cp").arg(env!("CARGO_BIN_EXE_gen-conf")).arg(&libexec)).ok();
    for (hook, mode) in [("resume", 0o755), ("suspend", 0o775), ("resume-fail", 0o755), ("prolog", 0o755)] {
        fs::write(libexec.join(hook), "").unwrap();
        fs::set_permissions(libexec.join(hook), fs::Permissions::from_mode(mode)).unwrap();
    }
    let ran = Ran::of(&mut folder.command(libexec.join("gen-conf")));
    assert_eq!(ran.stderr.matches("Slurm refuses").count(), 1, "{}", ran.stderr);
    assert_holds(&ran.ok(), &["/usr/libexec/slurm-azbatch/resume\n"]);
}

#[test]
fn moving_slurms_state_is_warned_of() {
    let folder = folder();
    folder.write("slurm.conf", "statesavelocation=/var/spool/slurmctld\r\n");
    assert_holds(
        &folder.gen_conf(&["--replace", "--write", "."]).stderr,
        &["moves from /var/spool/slurmctld to /"],
    );
    assert!(!folder.gen_conf(&["--write", "."]).stderr.contains("moves from"));
}

#[test]
fn a_latin_1_comment_in_the_sites_files_is_read_past_and_kept() {
    let folder = folder();
    let gres = b"# M\xfcller's GPUs\r\nNodeName=old1 Name=gpu File=/dev/nvidia0";
    folder.write("gres.conf", gres);
    folder.write("slurm.conf", b"# M\xfcller\nGresTypes=mps\n");
    folder.gen_conf(&["--include", "--write", "."]).ok();
    let written = fs::read(folder.path("gres.conf")).unwrap();
    assert!(written.starts_with(gres) && written[gres.len()..].starts_with(b"\n# BEGIN"));
    assert_holds(&folder.read("azbatch.conf"), &["\nGresTypes=mps,gpu\n"]);
}

#[test]
fn the_sites_includes_are_followed_and_a_missing_or_circular_one_is_named() {
    let folder = folder();
    folder.write("slurm.conf", "ClusterName=Demo\nSlurmUser=slurm\ninclude %c.conf\n");
    let refusal = || folder.gen_conf(&["--include", "--write", "."]).failed(2);
    assert_holds(&refusal(), &["slurm.conf:3: cannot read", "demo.conf"]);
    folder.write("demo.conf", "Include demo.conf");
    assert_holds(&refusal(), &["demo.conf:1: these files include each other"]);
    folder.write("demo.conf", "NodeName=n[1-3]\nPartitionName=debug Nodes=ALL Default=YES");
    assert_holds(&refusal(), &["demo.conf:2: Nodes=ALL", "Nodes=n[1-3]"]);
    assert!(!folder.path("azbatch.conf").exists());
}

//! The command with `--current`, which needs neither Slurm nor a config.

use std::process::Command;

use serde_json::{Value, json};

use crate::{Ran, pairs, read, run_with_input};

fn sync(current: &str, desired: impl AsRef<[u8]>, options: &[&str]) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, current).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_slurm-azbatch"));
    command.env_clear().args(["accounts", "sync", "-", "--current"]).arg(file.path()).args(options);
    run_with_input(&mut command, desired)
}

#[test]
fn each_pair_is_drift_before_and_none_after_on_every_release() {
    for pair in pairs() {
        let desired = read(&pair, "desired.cfg");
        let check = |name| sync(&read(&pair, name), &desired, &["--check"]);
        let (old, new) = (check("current-22.05.8.dump"), check("current-26.05.5.dump"));
        let is_drift = !read(&pair, "plan.txt").is_empty();
        assert_eq!((old.status, old.stdout.is_empty()), (if is_drift { 3 } else { 0 }, !is_drift), "{old:?}");
        assert_eq!(old.stdout, new.stdout);
        for after in ["after-22.05.8.dump", "after-26.05.5.dump"].map(check) {
            assert_eq!((after.status, &*after.stdout, &*after.stderr), (0, "", ""), "{pair:?}");
        }
    }
}

#[test]
fn a_file_saved_on_windows_gives_the_same_plan() {
    for pair in pairs() {
        let (current, desired) = (read(&pair, "current-22.05.8.dump"), read(&pair, "desired.cfg"));
        let saved = format!("\u{feff}\r\n{}", desired.replace('\n', " \r\n").trim_end());
        let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [saved.into_bytes(), utf16] {
            let ran = sync(&current, bytes, &[]);
            assert_eq!((ran.status, ran.stdout), (0, sync(&current, &desired, &[]).stdout));
        }
    }
}

#[test]
fn changes_are_shown_as_a_diff_and_as_json() {
    let current = "Cluster - c\nAccount - a:GrpTRES=mem=1G:QOS=x";
    let desired = "Cluster - c\nAccount - a:GrpTRES=mem=2G\nParent - a\nUser - u:Partition=p:MaxJobs=1";
    assert_eq!(
        sync(current, desired, &["--diff"]).stdout,
        "~ account a on c\n    GrpTRES.mem: 1024 -> 2048\n    QOS: x -> (unset)\n\
         + user u in a (partition p) on c\n    MaxJobs: 1\n"
    );
    let report: Value = serde_json::from_str(&sync(current, desired, &["--json"]).stdout).unwrap();
    let expected = json!({
        "changes": [
            {"action": "modify", "cluster": "c", "account": "a", "user": null, "partition": null, "fields": [
                {"field": "GrpTRES", "tres": "mem", "before": 1024, "after": 2048},
                {"field": "QOS", "tres": null, "before": ["x"], "after": null},
            ]},
            {"action": "add", "cluster": "c", "account": "a", "user": "u", "partition": "p", "fields": [
                {"field": "MaxJobs", "tres": null, "before": null, "after": 1},
            ]},
        ],
        "commands": [
            "sacctmgr -i modify account where name=a cluster=c set GrpTRES=mem=2048 QOS=",
            "sacctmgr -i add user name=u cluster=c account=a partition=p MaxJobs=1",
        ],
        "notes": [],
    });
    assert_eq!(report, expected);
}

#[test]
fn an_empty_or_cut_off_file_gives_no_command() {
    let users =
        |count| (0..count).fold("Cluster - c\n".to_owned(), |text, index| format!("{text}User - u{index}\n"));
    let current = users(99);
    for (desired, message) in
        [(String::new(), "names no cluster"), (users(73), "26 of the 100 associations of c")]
    {
        let ran = sync(&current, desired, &["--force-delete-cluster"]);
        assert_eq!((ran.status, &*ran.stdout), (2, ""));
        assert!(ran.stderr.contains(message), "{ran:?}");
    }
    assert_eq!(sync(&current, users(73), &["--check"]).status, 3);
    assert_eq!(sync(&current, users(73), &["--diff"]).stdout.lines().count(), 26);
    assert_eq!(sync(&current, users(73), &["--max-delete=26"]).stdout.lines().count(), 26);
    assert_eq!(sync(&current, users(74), &[]).stdout.lines().count(), 25);
    assert_eq!(sync(&current, users(98), &["--max-delete=0"]).status, 2);
}

#[test]
fn a_preview_of_a_file_without_its_last_newline_is_the_same_and_says_that_it_may_be_cut() {
    let [clean, bare] = ["\n", ""].map(|end| sync("Cluster - c", format!("Cluster - c:MaxJobs=1{end}"), &[]));
    assert_eq!((bare.status, &bare.stdout, &*clean.stderr), (0, &clean.stdout, ""));
    assert!(bare.stderr.contains("has no newline after its last line"), "{bare:?}");
}

#[test]
fn ignored_associations_do_not_hide_that_all_the_others_go() {
    let account = |name: &str, users: usize| {
        let users: String = (0..users).map(|index| format!("User - {name}{index}\n")).collect();
        format!("Parent - root\nAccount - {name}\nParent - {name}\n{users}")
    };
    let current = format!("Cluster - c\n{}{}", account("legacy", 90), account("ours", 8));
    let ran = sync(&current, "Cluster - c", &["--ignore-account=legacy"]);
    assert_eq!((ran.status, &*ran.stdout), (2, ""));
    assert!(ran.stderr.contains("9 of the 10 associations"), "{ran:?}");
}

#[test]
fn an_ignored_name_that_matches_nothing_is_pointed_out() {
    let state = "Cluster - c\nAccount - a\nUser - u";
    for (kind, name) in [("cluster", "c"), ("account", "a"), ("user", "u")] {
        let stderr = sync(state, state, &[&format!("--ignore-{kind}={name},typo")]).stderr;
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
        assert!(stderr.contains(&format!("no {kind} \"typo\" to ignore")), "{stderr}");
    }
}

#[test]
fn standard_input_cannot_be_both_files() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slurm-azbatch"));
    let ran = run_with_input(command.args(["accounts", "sync", "-", "--current", "-"]), "Cluster - c");
    assert_eq!((ran.status, &*ran.stdout), (2, ""));
}

#[test]
fn each_option_reaches_the_plan() {
    let (current, desired) = (
        "Cluster - c\nAccount - a\nParent - a\nUser - u:MaxJobs=1",
        "Cluster - c\nAccount - a\nParent - a\nUser - u",
    );
    assert_eq!(sync(current, desired, &["--check"]).status, 3);
    for option in [
        "--skip=create-user,user-specs",
        "--ignore-field=maxjobs",
        "--ignore-user=U",
        "--ignore-account=a",
        "--ignore-cluster=c",
        "-fignore_maxjobs",
    ] {
        assert_eq!(sync(current, desired, &["--check", option]).status, 0, "{option}");
    }
}

#[test]
fn an_unknown_flag_or_field_is_wrong_usage() {
    for option in [
        "--skip=everything",
        "--ignore-field=MaxJbos",
        "--ignore-field=MaxJobs.cpu",
        "--flags=skip_delete_users",
        "--flags=ignore_grptres_cpus",
        "--flags=force",
        "--max-delete=101",
        "--apply",
    ] {
        assert_eq!(sync("Cluster - c", "Cluster - c", &[option]).status, 2, "{option}");
    }
}

#[test]
fn the_help_admits_that_a_move_passes_through_an_ignored_account() {
    let current = "Cluster - c\nAccount - a\nAccount - b\nParent - a\nAccount - legacy";
    let moved =
        sync(current, "Cluster - c\nAccount - b\nParent - b\nAccount - a", &["--ignore-account=legacy"]);
    assert!(moved.stdout.contains("name=legacy"), "{moved:?}");
    assert!(sync("", "", &["--help"]).stdout.contains("may alter them briefly"));
}

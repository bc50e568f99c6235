//! Against real slurmdbd. Results are judged by sacctmgr's own output.

use serde_json::Value;
use testbed::{Slurm, wait_for};

use crate::site::{Site, records_of};
use crate::{pairs, read, run_with_input};

/// Runs a test on the oldest and the newest Slurm at hand.
macro_rules! on_both_releases {
    ($(fn $name:ident($site:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn test($site: &Site) $body

            #[test]
            fn installed() {
                test(&Site::start(Slurm::Installed));
            }

            #[test]
            fn main_release() {
                test(&Site::start(Slurm::main()));
            }
        }
    )*};
}

on_both_releases! {
    fn every_pair_converges_in_one_apply(site) {
        for pair in pairs() {
            let setup = read(&pair, "setup.txt");
            setup.lines().for_each(|line| drop(site.sacctmgr(line)));
            let cluster = setup.split_whitespace().nth(2).unwrap();
            assert_eq!(site.records(cluster), records_of(&read(&pair, "current-22.05.8.dump")));

            let applied = site.converge(&read(&pair, "desired.cfg"), &[]);
            assert!(!applied.stderr.contains("warning") && !applied.stderr.contains("more to do"), "{applied:?}");
            assert_eq!(site.records(cluster), records_of(&read(&pair, "after-22.05.8.dump")), "{pair:?}");
        }
        for format in ["flat", "toml"] {
            let dump = site.0.run(&["slurm-azbatch", "accounts", "dump", "--format", format]);
            assert!(dump.contains("heron") && dump.contains("marisol"), "{dump}");
            site.assert_matches(&dump, &["--force-delete-cluster"]);
        }
    }

    fn an_association_with_jobs_is_skipped_and_the_rest_goes_on(site) {
        site.converge(
            "Cluster - demo\nAccount - busy\nAccount - home\nAccount - idle\n\
             Parent - home\nUser - alice\nParent - busy\nUser - alice\nUser - bob\nParent - idle\nUser - carol",
            &[],
        );
        let submit = || site.0.head().command_as("alice", "sbatch").args(["-A", "busy", "--wrap=true"]).output();
        wait_for("slurmctld knows the association", || submit().unwrap().status.success().then_some(()));
        wait_for("slurmdbd knows the job", || site.0.run(&["sacct", "-anP", "-o", "account"]).find("busy"));

        let desired = "Cluster - demo\nAccount - new";
        let applied = site.sync(desired, &["--apply", "--json", "--max-delete=100"]);
        assert_eq!(applied.status, 1, "{applied:?}");
        assert!(applied.stderr.contains("skipped user alice in busy on demo: it has jobs"), "{applied:?}");
        let report: Value = serde_json::from_str(&applied.stdout).unwrap();
        assert_eq!(report["remaining"].as_array().unwrap().len(), 4);
        let left = site.sacctmgr("-nP list assoc format=account,user");
        let mut left: Vec<_> = left.lines().collect();
        left.sort_unstable();
        assert_eq!(left, ["busy|", "busy|alice", "home|", "home|alice", "new|", "root|", "root|root"]);

        // Once the default has moved, the old one is not held up by the job.
        let moved = "Cluster - demo\nAccount - new\nParent - new\nUser - alice";
        assert_eq!(site.sync(moved, &["--apply", "--max-delete=100"]).status, 1);
        assert_eq!(site.sacctmgr("-nP list assoc user=alice format=account | sort"), "busy\nnew");

        site.0.run(&["scancel", "--user=alice"]);
        wait_for("the job is over", || site.0.run(&["sacct", "-anP", "-o", "state"]).find("CANCELLED"));
        site.converge(desired, &["--max-delete=100"]);
    }

    fn defaults_and_lists_of_qos_that_block_each_other_are_untangled(site) {
        let state = |qos: &str| {
            format!(
                "Cluster - knot:QOS={qos}:DefaultQOS={qos}\nAccount - a:QOS={qos}\n\
                 Parent - a\nUser - u:QOS={qos}\nUser - v:DefaultQOS={qos}"
            )
        };
        for qos in ["burst", "spot"] {
            let applied = site.converge(&state(qos), &[]);
            assert!(!applied.stderr.contains("warning") && !applied.stderr.contains("more to do"), "{applied:?}");
        }
        assert_eq!(site.sacctmgr("-nP list assoc cluster=knot user=u format=qos,defaultqos"), "spot|spot");
    }

    fn partitions_of_the_default_account_can_go(site) {
        let with = |users: &str| format!("Cluster - demo\nAccount - a\nParent - a\n{users}");
        site.converge(&with("User - u\nUser - u:Partition=x\nUser - v:Partition=x\nUser - v:Partition=y"), &[]);
        site.converge(&with("User - u:Partition=x"), &[]);
        assert_eq!(site.sacctmgr("-nP list assoc user=u,v format=user,account,partition"), "u|a|x");
        assert_eq!(site.sacctmgr("-nP list user u format=defaultaccount"), "a");
    }

    fn a_deep_branch_moves_whole(site) {
        let under = |parent: &str| {
            format!("Cluster - demo\nAccount - {parent}\nParent - {parent}\nAccount - x\nParent - x\nAccount - y\nParent - y\nUser - u")
        };
        site.converge(&under("old"), &[]);
        site.converge(&under("new"), &[]);
        assert_eq!(site.sacctmgr("-nP list assoc tree format=account,user"), "root|\n root|root\n new|\n  x|\n   y|\n    y|u");
        // Only newer releases have this column.
        assert!(!site.sacctmgr("-nP list assoc format=lineage || true").contains("old"));
    }

    fn a_failed_move_does_not_lead_to_a_cycle(site) {
        site.converge("Cluster - demo\nAccount - a\nParent - a\nAccount - b\nParent - b\nUser - u", &[]);
        site.0.head().write_with_mode("/opt/deaf/sacctmgr", DEAF_SACCTMGR, 0o755);
        site.0.head().write("/tmp/ignored", "set Parent=root");
        let swapped = "Cluster - demo\nAccount - b\nParent - b\nAccount - a\nUser - u";
        let applied = site.sync(swapped, &["--apply", "--bin-dir=/opt/deaf"]);
        assert_eq!(applied.status, 1, "{applied:?}");
        assert!(applied.stderr.contains("skipped account a on demo: its new parent b is still below it"), "{applied:?}");
        assert_eq!(site.sacctmgr("-nP list assoc tree format=account,user"), "root|\n root|root\n a|\n  b|\n   b|u");
    }

    fn awkward_text_wckeys_and_clusters_come_and_go(site) {
        let desired = |description: &str, keys: &str| {
            format!(
                "Cluster - demo\nCluster - odd\nAccount - 'a b':Description=\"{description}\"\nAccount - 'c:d#e'\n\
                 Parent - 'a b'\nUser - Odd.One@site$:{keys}\nParent - 'c:d#e'\nUser - set"
            )
        };
        site.converge(&desired("No. #1: O'Neil, $(reboot) Ü", "WCKeys=j,k:DefaultWCKey=k"), &[]);
        let description = || site.sacctmgr("-nP list account 'name=a b' format=description");
        assert_eq!(description(), "no. #1: o`neil, $(reboot) Ü");

        let second = desired("`id`; MaxJobs=1", "WCKeys=j,m:DefaultWCKey=m");
        site.0.sh(&site.sync(&second, &[]).stdout);
        site.assert_matches(&second, &[]);
        assert_eq!(description(), "`id`; maxjobs=1");

        let refused = site.sync("Cluster - demo\nAccount - x\nAccount - y:QOS=gold", &["--apply"]);
        assert_eq!(refused.status, 2);
        assert!(refused.stderr.contains("account y on demo: Slurm has no QOS gold"), "{refused:?}");
        assert_eq!(site.sacctmgr("-nP list account name=x"), "");

        site.converge("Cluster - demo", &[]);
        assert_eq!(site.sacctmgr("-nP list cluster format=cluster"), "demo\nodd");
        site.converge("Cluster - demo", &["--force-delete-cluster"]);
        assert_eq!(site.sacctmgr("-nP list cluster format=cluster"), "demo");

        // Slurm remembers the description of an account that no cluster has.
        site.converge("Cluster - demo\nAccount - 'a b':Description=new", &[]);
        assert_eq!(description(), "new");
    }

    fn odd_records_in_slurm_are_left_alone(site) {
        for line in [
            "add account old,kept",
            "add user 'name=alice, bob' account=kept",
            r"add user 'name=lab\\carol' account=old",
            "add user k account=kept 'partition=p, q'",
            "add account name=x=y parent=kept",
            "add account name=below parent=x=y",
            "add account name=lines 'description=one\n# two\\\\\nthree'",
            r"add account name=slash 'description=c:\\data'",
        ] {
            site.sacctmgr(line);
        }
        for format in ["flat", "toml"] {
            let dump = site.0.run(&["slurm-azbatch", "accounts", "dump", "--format", format]);
            assert!(dump.contains("three") && dump.contains("data") && !dump.contains("bob"), "{dump}");
            site.assert_matches(&dump, &[]);
        }

        let applied = site.converge("Cluster - demo\nAccount - kept\nParent - kept\nUser - bob", &["--max-delete=100"]);
        assert!(applied.stderr.contains("user \" bob\" on demo is ignored"), "{applied:?}");
        let left = site.sacctmgr("-nP list assoc format=account,user");
        let mut left: Vec<_> = left.lines().filter(|row| !row.starts_with("root")).collect();
        left.sort_unstable();
        assert_eq!(
            left,
            ["below|", "kept|", "kept| bob", "kept|bob", "kept|k", "kept|k", "old|", r"old|lab\\carol", "x=y|"]
        );

        // A move takes sub-accounts out and back by name.
        let refused = site.sync("Cluster - demo\nAccount - old\nParent - old\nAccount - kept", &["--apply"]);
        assert!(refused.status == 2 && refused.stderr.contains("a command for \"x=y\""), "{refused:?}");
    }

    fn a_clusters_default_qos_outside_its_list_is_applied_whole(site) {
        let desired = |cluster: &str| {
            format!(
                "Cluster - {cluster}:DefaultQOS='burst':Fairshare=1:MaxJobs=7:QOS='normal'\nParent - root\n\
                 User - root:DefaultAccount=root:AdminLevel=Administrator\nAccount - tides:QOS='burst,long'\n\
                 Parent - tides\nUser - u:Fairshare=parent\nUser - v\n"
            )
        };
        for cluster in ["new", "demo"] {
            let applied = site.converge(&desired(cluster), &[]);
            assert!(applied.stderr.contains("counts as part") && !applied.stderr.contains("warning"), "{applied:?}");
            let listed = site.sacctmgr(&format!("-nP list assoc cluster={cluster} user=root,u format=user,qos,defaultqos,maxjobs | sort"));
            assert_eq!(listed, "root|burst,normal|burst|7\nu|burst,long|burst|7");
        }
        // Each release stores the line in its own way, and neither is drift.
        site.0.head().write("/tmp/load", desired("loaded"));
        site.sacctmgr("load file=/tmp/load");
        site.assert_matches(&desired("loaded"), &[]);
        site.converge(&desired("loaded").replace("QOS='normal'", "QOS='normal,spot'"), &[]);
    }

    fn any_other_default_qos_outside_its_list_is_applied_whole_or_not_at_all(site) {
        let with = |rest: &str| format!("Cluster - demo:DefaultQOS=normal\nAccount - a:QOS=spot\nParent - a\n{rest}");
        site.converge(&with("User - u"), &[]);
        site.converge(&with("User - u\nUser - v:DefaultQOS=long"), &[]);
        let before = site.records("demo");
        for desired in [
            with("User - u\nUser - v:DefaultQOS=burst\nUser - w"),
            with("User - u\nUser - v:DefaultQOS=long\nUser - w").replace("QOS=spot", "QOS=spot,normal"),
            "Cluster - new:DefaultQOS=normal:QOS=+long,-normal".into(),
            "Cluster - new\nUser - root:DefaultQOS=long".into(),
        ] {
            let refused = site.sync(&desired, &["--apply"]);
            assert!(refused.status == 2 && refused.stderr.contains("no access to its default"), "{refused:?}");
        }
        assert_eq!((site.records("demo"), &*site.sacctmgr("-nP list cluster format=cluster")), (before, "demo"));
    }

    fn a_text_with_odd_ends_converges_or_is_refused(site) {
        let texts = [
            r"\u0001a", r"b\u007f", r"\u001b \u009fc\u0002\u00a0", r"\u0003", r"d\t\u0001e", "+=f", "-1", ":g:", "#h", "i=", "(null)", ",j,", "'k'",
        ];
        let desired = |shift: usize| {
            let text = |index: usize| texts[(index + shift) % texts.len()];
            let account = |it| format!("[clusters.demo.accounts.a{it}]\nDescription = \"{0}\"\nOrganization = \"{0}\"\n", text(it));
            String::from_iter((0..texts.len()).map(account))
        };
        // New accounts are loaded, and later changes are commands.
        site.converge(&desired(0), &[]);
        assert_eq!(site.sacctmgr("-nP list account a0 format=description,organization"), "a|a");
        site.converge(&desired(1), &[]);
        let refused = site.sync(&desired(1).replace("i=", r"\u0001=i"), &["--apply"]);
        assert!(refused.status == 2 && refused.stderr.contains("does not keep the ="), "{refused:?}");
    }

    fn gpu_memory_is_counted_in_mebibytes(site) {
        site.converge("Cluster - demo\nAccount - a:GrpTRES=gres/gpumem=40960:MaxTRES=gres/gpumem=1500", &[]);
        site.assert_matches("Cluster - demo\nAccount - a:GrpTRES=gres/gpumem=40G:MaxTRES=gres/gpumem=1500M", &[]);
    }
}

/// Stands in for sacctmgr, and does nothing when a command holds the text of /tmp/ignored.
const DEAF_SACCTMGR: &str =
    "#!/bin/sh\ncase \"$*\" in *\"$(cat /tmp/ignored)\"*) exit 0;; esac\nexec /usr/bin/sacctmgr \"$@\"\n";

#[test]
fn a_command_that_silently_does_nothing_destroys_nothing() {
    let site = Site::start(Slurm::main());
    site.0.head().write_with_mode("/opt/deaf/sacctmgr", DEAF_SACCTMGR, 0o755);
    let options = ["--bin-dir=/opt/deaf", "--max-delete=100"];

    site.0.head().write("/tmp/ignored", " load ");
    site.converge(
        "Cluster - demo\nAccount - old\nParent - old\nAccount - kept\nParent - kept\nUser - u\nUser - v",
        &options,
    );

    site.0.head().write("/tmp/ignored", "set Parent=");
    let desired = "Cluster - demo\nAccount - kept\nParent - kept\nUser - u\nUser - v";
    let applied = site.sync(desired, &[&["--apply"], &options[..]].concat());
    assert_eq!(applied.status, 1);
    assert!(
        applied.stderr.contains("~ account kept on demo\n    Parent: old -> root\n- account old"),
        "{applied:?}"
    );
    assert_eq!(site.sacctmgr("-nP list assoc account=kept format=user").split_whitespace().count(), 2);
}

#[test]
fn the_first_account_is_the_default_even_when_a_bulk_load_fails() {
    let site = Site::start(Slurm::main());
    let desired = "Cluster - demo\nAccount - a\nAccount - b\nParent - b\nUser - u\nUser - v\nParent - a\nUser - u\nUser - v";
    let refusing = "#!/bin/sh\ngrep -qs \"Parent - 'b'\" load && exit 1\nexec /usr/bin/sacctmgr \"$@\"\n";
    site.0.head().write_with_mode("/opt/refusing/sacctmgr", refusing, 0o755);
    let applied = site.converge(desired, &["--bin-dir=/opt/refusing"]);
    assert!(applied.stderr.contains("sacctmgr load failed"), "{applied:?}");
    assert_eq!(site.sacctmgr("-nP list user u,v format=defaultaccount"), "b\nb");
}

#[test]
fn an_ordinary_user_gets_no_dump() {
    let site = Site::start(Slurm::main());
    site.converge("Cluster - demo\nUser - alice", &[]);
    let ran =
        run_with_input(site.0.head().command_as("alice", "slurm-azbatch").args(["accounts", "dump"]), "");
    assert_eq!((ran.status, &*ran.stdout), (1, ""));
    assert!(ran.stderr.contains("privileges"), "{ran:?}");
}

#[test]
fn without_slurmdbd_nothing_is_planned() {
    let site = Site::start(Slurm::main());
    site.0.run(&["systemctl", "stop", "slurmdbd"]);
    let ran = site.sync("Cluster - demo\nAccount - a", &[]);
    assert_eq!((ran.status, &*ran.stdout), (1, ""));
    assert!(ran.stderr.contains("cannot read Slurm's accounting database"), "{ran:?}");
}

#[test]
fn a_qos_list_is_not_left_half_changed() {
    let site = Site::start(Slurm::main());
    let with = |keys: &str| format!("Cluster - demo\nUser - u:{keys}\nUser - v:{keys}");
    let lists = || site.sacctmgr("-nP list assoc user=u,v format=qos");
    site.converge(&with("QOS=burst:DefaultQOS=burst"), &[]);

    let refused = site.sync(&with("QOS=+long:DefaultQOS=burst"), &["--apply"]);
    assert_eq!((refused.status, &*lists()), (2, "burst\nburst"), "{refused:?}");
    assert!(refused.stderr.contains("u in root on demo would have no access to its default QOS burst"));

    // How Slurm 22.05 rolls a reset back.
    site.converge(&with("QOS=burst"), &[]);
    let rolling_back = "#!/bin/sh\ncase \"$*\" in *QOS=)\n\
        echo \" These associations don't have access to their default qos.\" >&2; exit 0;; esac\n\
        exec /usr/bin/sacctmgr \"$@\"\n";
    site.0.head().write_with_mode("/opt/back/sacctmgr", rolling_back, 0o755);
    let applied = site.sync(&with("QOS=+long"), &["--apply", "--json", "--bin-dir=/opt/back"]);
    assert_eq!((applied.status, &*lists()), (1, "burst\nburst"), "{applied:?}");
    let report: Value = serde_json::from_str(&applied.stdout).unwrap();
    assert_eq!(report["failures"].as_array().unwrap().len(), 4, "{report}");
}

#[test]
fn an_administrator_cannot_lock_themselves_out() {
    let site = Site::start(Slurm::main());
    let apply_as = |user, desired: &str, options: &[&str]| {
        let mut command = site.0.head().command_as(user, "slurm-azbatch");
        run_with_input(
            command.args(["accounts", "sync", "-", "--apply", "--yes", "--max-delete=100"]).args(options),
            format!("{desired}\n"),
        )
    };
    site.converge(
        "Cluster - demo\nUser - alice:AdminLevel=Admin\nUser - slurm:AdminLevel=Admin\nUser - u",
        &[],
    );
    let before = site.records("demo");
    for (user, desired) in [
        ("alice", "Cluster - demo"),
        ("alice", "Cluster - demo\nUser - alice:AdminLevel=Operator"),
        ("slurm", "Cluster - demo"),
    ] {
        let refused = apply_as(user, desired, &[]);
        assert!(
            refused.status == 2 && refused.stderr.contains(&format!("--ignore-user {user}")),
            "{refused:?}"
        );
        assert_eq!(site.records("demo"), before);
    }
    for (user, desired, options) in [
        ("alice", "Cluster - demo\nUser - slurm", &["--ignore-user=alice"][..]),
        ("alice", "Cluster - demo\nUser - slurm\nAccount - a\nParent - a\nUser - alice", &[]),
        ("slurm", "Cluster - demo\nUser - slurm", &[]),
    ] {
        let applied = apply_as(user, desired, options);
        assert_eq!(applied.status, 0, "{applied:?}");
    }
}

#[test]
fn a_terminal_is_asked_even_when_the_file_is_piped_in() {
    let site = Site::start(Slurm::main());
    site.converge("Cluster - demo\nUser - u", &[]);
    let answer = |answer: &str| {
        let line = "echo 'Cluster - demo' | slurm-azbatch accounts sync - --apply --json >/dev/null";
        run_with_input(site.0.command("script").args(["-qec", line, "/dev/null"]), answer)
    };
    let users = || site.sacctmgr("-nP list assoc user=u format=user");
    let declined = answer("n\n");
    assert_eq!((declined.status, &*users()), (1, "u"), "{declined:?}");
    let (shown, _) = declined.stdout.split_once("Go ahead?").unwrap();
    assert!(shown.contains("- user u in root on demo"), "{declined:?}");
    assert_eq!((answer("y\n").status, &*users()), (0, ""));
}

#[test]
fn without_a_terminal_only_a_plan_that_deletes_needs_yes() {
    let site = Site::start(Slurm::main());
    assert_eq!(site.sync_as_is("Cluster - demo\nUser - u\nUser - v:MaxJobs=1\n", &["--apply"]).status, 0);
    let (before, desired) = (site.records("demo"), "Cluster - demo\nUser - v:MaxJobs=2\nUser - w\n");
    site.0.head().write("/tmp/desired", desired);
    for file in ["-", "/tmp/desired"] {
        let refused = run_with_input(
            site.0.command("slurm-azbatch").args(["accounts", "sync", file, "--apply"]),
            desired,
        );
        assert!(refused.status == 2 && refused.stderr.contains("pass --yes"), "{refused:?}");
        assert_eq!(site.records("demo"), before);
    }
    assert_eq!(site.sync_as_is(desired, &["--apply", "--yes"]).status, 0);
    site.assert_matches(desired, &[]);
}

#[test]
fn a_file_that_is_cut_short_changes_nothing_even_with_yes() {
    let site = Site::start(Slurm::main());
    let flat = "Cluster - demo\nUser - 'u'\nUser - 'v':MaxJobs=100\n";
    let toml = "[clusters.demo]\nusers = ['u', { name = 'v', MaxJobs = 100 }]\n[clusters.demo.accounts.a]\nMaxJobs = 100\n";
    let options = ["--apply", "--yes", "--max-delete=100"];
    let assert_refused = |texts: &[&str], cause: &str| {
        let before = site.records("demo");
        for text in texts {
            site.0.head().write("/tmp/cut", text);
            for file in ["-", "/tmp/cut"] {
                let mut command = site.0.command("slurm-azbatch");
                let ran = run_with_input(command.args(["accounts", "sync", file]).args(options), text);
                assert!(ran.status == 2 && ran.stderr.contains(cause), "{text:?}: {ran:?}");
            }
        }
        assert_eq!(site.records("demo"), before);
    };
    let before = |text: &'static str, part: &str| &text[..text.rfind(part).unwrap()];
    site.converge(flat, &[]);
    assert_refused(&["00", ":Max", "Jobs", "\nUser - 'v"].map(|part| before(flat, part)), "no newline");
    site.converge(toml, &[]);
    assert_refused(&["00", "\nMaxJobs", "\n[", " }]"].map(|part| before(toml, part)), "no newline");

    // What we print ourselves shows even a cut between two lines.
    for format in ["flat", "toml"] {
        let dump = site.0.run(&["slurm-azbatch", "accounts", "dump", "--format", format]);
        let cuts = dump.match_indices('\n').map(|(end, _)| &dump[..=end]);
        assert_refused(&Vec::from_iter(cuts), "is cut short");
    }
}

#[test]
fn a_file_without_its_last_newline_is_applied_where_that_is_not_ambiguous() {
    let site = Site::start(Slurm::main());
    let marked = site.0.run(&["slurm-azbatch", "accounts", "dump"]);
    for desired in [
        "[clusters.demo]\nusers = ['u']",
        "Cluster - demo\nUser - u:MaxJobs=10 # for now",
        // It changes nothing.
        "Cluster - demo\nUser - u:MaxJobs=10",
        // It deletes u.
        marked.trim_end(),
    ] {
        let applied = site.sync_as_is(desired, &["--apply", "--yes"]);
        assert!(applied.status == 0 && !applied.stderr.contains("newline"), "{desired}: {applied:?}");
        site.assert_matches(desired, &[]);
    }
}

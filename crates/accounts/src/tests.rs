//! Reading and planning. What sacctmgr makes of the commands is tested in tests/accounts.

use super::*;

fn commands(current: &str, desired: &str, rules: &Rules) -> Vec<String> {
    let [current, desired] = [current, desired].map(|text| State::parse(text).unwrap());
    let plan = Plan::new(&current, &desired, rules).unwrap();
    plan.steps().iter().map(|step| step.arguments().join(" ")).collect()
}

fn changed(current: &str, desired: &str, rules: &Rules) -> Vec<String> {
    let [current, desired] = [current, desired].map(|text| State::parse(text).unwrap());
    let plan = Plan::new(&current, &desired, rules).unwrap();
    plan.changes().iter().map(|change| change.to_string().lines().next().unwrap().to_owned()).collect()
}

fn flags(flags: &str) -> Rules {
    let mut rules = Rules::default();
    flags.split_whitespace().try_fold(&mut rules, |rules, flag| rules.flag(flag)).unwrap();
    rules
}

#[test]
fn spellings_that_mean_the_same_are_read_the_same() {
    let read = |keys| State::parse(&format!("Cluster - c\nAccount - a:{keys}")).unwrap().to_flat();
    for (one, other) in [
        ("MaxWall='1-02:03:04'", "MaxWallDurationPerJob=1564"),
        ("MaxWall=12:30:00:GrpWall=2-12", "GrpWall=3600:MaxWall=750"),
        ("GrpTRES=gres/gpu:a100=2:MaxJobs=3", "max_jobs=3:GrpTRES='GRES/gpu:A100=2'"),
        ("GrpCPUs=8:GrpMem=1.5G", "GrpTRES=mem=1536,1=8,node=-1"),
        ("GrpTRES=bb/lua=2G", "GrpTRES=bb/lua=2048"),
        ("QOS+=a,b:QOS-=c", "QosLevel=-c,+b,+a"),
        ("QOS=a,c:QOS+=b:QOS-=c", "QOS=b,a"),
        ("Share=1:MaxJobs=UNLIMITED:Priority=::", "# nothing"),
        ("Desc=O'Neil \\#1 # remark", "Description='o`neil #1'"),
        ("Desc=in/out:MaxJobs=1", "MaxJobs=1:Desc='in/out'"),
    ] {
        assert_eq!(read(one), read(other));
    }
    assert_ne!(read("MaxJobs=0"), read("MaxJobs=-1"));
}

#[test]
fn a_backslash_that_ends_a_comment_does_not_swallow_the_next_record() {
    let state = State::parse("Cluster - c\nUser - u # in LAB\\\nUser - v").unwrap();
    assert_eq!(state.cluster("c").unwrap().users().map(User::name).collect::<Vec<_>>(), ["u", "v"]);
}

#[test]
fn the_classification_that_a_dump_shows_is_passed_over() {
    assert!(
        changed("Cluster - 'c':Classification='Capability':Fairshare=1", "Cluster - c", &flags(""))
            .is_empty()
    );
}

#[test]
fn toml_and_the_flat_format_say_the_same_and_survive_being_written() {
    let flat = State::parse(include_str!("../../../tests/data/accounts/site.cfg")).unwrap();
    let toml = include_str!("../../../tests/data/accounts/site.toml");
    let odalys = flat.cluster("Heron").unwrap().user("Odalys").unwrap();
    let limits = odalys.association("Reefs", Some("GPU")).unwrap().settings();
    assert_eq!(limits.get(Field::MaxJobs).unwrap().number(), Some(2));
    for text in [toml, &flat.to_toml(), &flat.to_flat()] {
        assert_eq!(State::parse(text).unwrap().to_flat(), flat.to_flat());
    }
}

#[test]
fn a_mistake_is_refused_with_its_line_and_cause() {
    for (text, line, cause) in [
        ("Account - a", 1, "no cluster has been named"),
        ("Cluster - c\n\nAccount a9", 3, "a line starts with"),
        ("Cluster - c\nAccount - a:MaxJbos=1", 2, "the nearest is MaxJobs"),
        ("Cluster - c\nAccount - a:Max=1", 2, "could mean"),
        ("Cluster - c\nAccount - a:MaxJobs=2K", 2, "not a whole number"),
        ("Cluster - c\nAccount - a:MaxWall=12:00", 2, "in quotes"),
        ("Cluster - c\nAccount - a:GrpTRES=cpus=1", 2, "bad TRES entry"),
        ("Cluster - c\nAccount - a:AdminLevel=Admin", 2, "an account has no AdminLevel"),
        ("Cluster - c\nAccount - a:QOS+=-x", 2, "one + or -"),
        ("Cluster - c\nUser - 'od", 2, "is not closed"),
        ("Cluster - c\nUser - u,v", 2, "may not hold ','"),
        ("Cluster - c\nAccount - a[1-9]", 2, "may not hold '['"),
        ("Cluster - c\nParent - lost\nUser - u", 2, "the parent lost is not an account"),
        ("Cluster - c\nParent - a\nAccount - b\nParent - b\nAccount - a", 2, "a is under b is under a"),
        ("Cluster - c\nAccount - a\nAccount - b\nParent - a\nAccount - b", 5, "under both root and a"),
        ("[clusters.c]\n[clusters.c.accounts.a]\nParent = 'a'", 2, "a is under a"),
        ("[clusters.c]\nusers = [\n{ MaxJobs = 1 }]", 3, "write users ="),
        ("[clusters.c]\nMaxJobs = true", 2, "whole number"),
        ("[cluster.c]", 1, "unknown table"),
    ] {
        let error = State::parse(text).unwrap_err();
        assert!(error.line() == Some(line) && error.to_string().contains(cause), "{text:?}: {error}");
    }
}

#[test]
fn a_state_that_cannot_be_reached_is_refused() {
    let current = State::parse("Cluster - c").unwrap();
    for (text, cause) in [
        ("Cluster - c\nUser - u:DefaultAccount=x", "is not in that account"),
        ("Cluster - c\nUser - u:Coordinator=x", "Coordinator of x"),
        ("Cluster - c\nAccount - a:Desc=x\nCluster - d\nAccount - a:Desc=y", "make them agree"),
        ("Cluster - c\nAccount - a:Desc='x\\y'", "does not keep the backslash"),
    ] {
        let error = Plan::new(&current, &State::parse(text).unwrap(), &Rules::default()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn damaged_files_never_cause_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for sample in [
        include_str!("../../../tests/data/accounts/site.cfg"),
        include_str!("../../../tests/data/accounts/site.toml"),
    ] {
        let whole = State::parse(sample).unwrap();
        for _ in 0..1500 {
            let mut text: Vec<char> = sample.chars().collect();
            for _ in 0..random.usize(1..3) {
                let place = random.usize(..text.len());
                text[place] = random.choice(":='\"#\\\n-+,/ü 9".chars().collect::<Vec<_>>()).unwrap();
            }
            let Ok(damaged) = State::parse(&String::from_iter(text)) else { continue };
            assert_eq!(State::parse(&damaged.to_flat()).unwrap().to_flat(), damaged.to_flat());
            if let Ok(plan) = Plan::new(&whole, &damaged, &Rules::default()) {
                assert!(plan.steps().iter().all(|step| step.to_string().lines().count() == 1));
            }
        }
    }
}

#[test]
fn accounts_nest_to_any_depth_in_any_order() {
    let chain: String = (0..20_000).rev().map(|n| format!("Parent - a{n}\nAccount - a{}\n", n + 1)).collect();
    let added =
        commands("Cluster - c", &format!("Cluster - c\n{chain}Parent - root\nAccount - a0"), &flags(""));
    assert_eq!(added[20_000], "add account name=a20000 cluster=c Parent=a19999");
}

const BEFORE: &str = "Cluster - c:MaxJobs=1\nAccount - a:MaxJobs=1\nAccount - old\n\
    Parent - a\nUser - u:MaxJobs=1\nUser - left\nParent - old\nUser - o\nCluster - gone";
const AFTER: &str = "Cluster - c\nAccount - a\nAccount - new\n\
    Parent - a\nUser - u\nUser - came\nParent - new\nUser - n\nCluster - fresh";

#[test]
fn each_flag_of_slurm_sync_leaves_out_just_its_changes() {
    let all = changed(BEFORE, AFTER, &flags("force_delete_cluster"));
    for (flag, expected) in [
        ("skip_create_cluster", &["+ cluster fresh"][..]),
        ("skip_delete_cluster", &["- cluster gone"]),
        ("skip_create_account", &["+ account new on c", "+ user n in new on c"]),
        ("skip_delete_account", &["- user o in old on c", "- account old on c"]),
        ("skip_create_user", &["+ user came in a on c", "+ user n in new on c"]),
        ("Skip-Delete-User", &["- user left in a on c"]),
        ("skip_cluster_specs", &["~ cluster c"]),
        ("skip_account_specs", &["~ account a on c"]),
        ("skip_user_specs", &["~ user u in a on c"]),
        ("ignore_maxjobs", &["~ cluster c", "~ account a on c", "~ user u in a on c"]),
    ] {
        let made = changed(BEFORE, AFTER, &flags(&format!("force_delete_cluster {flag}")));
        assert_eq!(
            all.iter().filter(|change| !made.contains(change)).collect::<Vec<_>>(),
            expected,
            "{flag}"
        );
        assert_eq!(made.len() + expected.len(), all.len());
    }
    assert!(!changed(BEFORE, AFTER, &flags("")).contains(&"- cluster gone".to_owned()));
}

#[test]
fn an_ignored_tres_is_not_compared_but_is_set_on_creation() {
    let current = "Cluster - c\nAccount - a:GrpTRESMins=billing=5,cpu=5";
    let desired = "Cluster - c\nAccount - a\nAccount - b:GrpTRESMins=billing=9";
    assert_eq!(
        commands(current, desired, &flags("ignore_grptresmins_billing")),
        [
            "add account name=b cluster=c Parent=root GrpTRESMins=billing=9",
            "modify account where name=a cluster=c set GrpTRESMins=cpu=-1"
        ]
    );
}

#[test]
fn no_account_is_deleted_above_something_that_stays() {
    let current = "Cluster - c\nAccount - top\nParent - top\nAccount - mid\nParent - mid\nAccount - low\nUser - m\nParent - low\nUser - u";
    assert_eq!(changed(current, "Cluster - c", Rules::default().ignore_user("u")), ["- user m in mid on c"]);
    assert!(changed(current, "Cluster - c", Rules::default().ignore_account("mid")).is_empty());
    let moved = "Cluster - c\nAccount - new\nParent - new\nAccount - low\nParent - low\nUser - u";
    assert_eq!(changed(current, moved, &flags("skip_create_account")), ["- user m in mid on c"]);
}

#[test]
fn no_cluster_is_deleted_with_something_ignored_in_it() {
    let current = "Cluster - c\nCluster - d\nUser - root\nAccount - a\nParent - a\nUser - u";
    let forced = || flags("force_delete_cluster");
    assert!(changed(current, "Cluster - c", forced().ignore_user("u")).is_empty());
    assert!(changed(current, "Cluster - c", forced().ignore_account("a")).is_empty());
    assert_eq!(changed(current, "Cluster - c", forced().ignore_user("root")), ["- cluster d"]);
}

#[test]
fn ignoring_the_root_account_keeps_its_limits() {
    assert!(
        changed("Cluster - c:MaxJobs=1", "Cluster - c", Rules::default().ignore_account("root")).is_empty()
    );
}

#[test]
fn root_stays_and_a_default_account_moves_before_it_goes() {
    let current = "Cluster - c\nUser - root:DefaultAccount=root\nAccount - a\nAccount - b\n\
        Parent - a\nUser - u:DefaultAccount=a\nParent - b\nUser - u";
    assert_eq!(
        commands(
            current,
            "Cluster - c\nAccount - a\nAccount - b\nParent - b\nUser - u",
            &flags("skip_user_specs")
        ),
        [
            "modify user where name=u cluster=c set DefaultAccount=b",
            "delete user where name=u cluster=c account=a partition="
        ]
    );
}

#[test]
fn a_coordinator_keeps_the_roles_that_another_cluster_needs() {
    let user = "User - u:Coordinator=mine,root,theirs";
    let current = format!("Cluster - c\nAccount - mine\n{user}\nCluster - d\nAccount - theirs\n{user}");
    assert_eq!(
        commands(&current, "Cluster - c\nAccount - mine\nUser - u", &flags("")),
        ["delete coordinator account=mine names=u"]
    );
    assert_eq!(
        commands(&current, "Cluster - c\nAccount - mine", &flags("")),
        [
            "delete coordinator account=mine names=u",
            "delete user where name=u cluster=c account=root partition="
        ]
    );
    assert!(commands(&current, "Cluster - c\nAccount - mine", &flags("skip_delete_user")).is_empty());
}

#[test]
fn a_new_name_that_differs_only_by_an_accent_is_refused() {
    for (held, added, is_refused) in [
        ("User - jose", "User - José:AdminLevel=Admin", true),
        ("User - josé", "User - jose", true),
        ("User - jose", "User - jose\u{301}", true),
        ("User - jose", "Cluster - d\nUser - josé", true),
        ("", "Account - cafe\nAccount - café", true),
        ("", "User - röot", true),
        ("User - олег", "User - иван", true),
        ("User - jose", "User - иван", false),
        ("User - jose", "Account - josé\nUser - rené\nUser - josée", false),
        ("User - jose\nUser - josé", "User - José:Partition=p", false),
    ] {
        let current = State::parse(&format!("Cluster - c\n{held}")).unwrap();
        let desired = State::parse(&format!("Cluster - c\n{held}\n{added}")).unwrap();
        let error = Plan::new(&current, &desired, &Rules::default()).err();
        assert_eq!(error.is_some_and(|it| it.to_string().contains("may take")), is_refused, "{added}");
    }
}

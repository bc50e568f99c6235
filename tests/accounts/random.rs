//! Seeded random trees, each synced over the one before. `SEEDS=1..100` chooses a longer run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use fastrand::Rng;
use testbed::Slurm;

use crate::site::Site;

const ACCOUNTS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const USERS: [&str; 4] = ["t", "u", "v", "w"];
const QOS: [&str; 4] = ["burst", "long", "normal", "spot"];
const NUMBERS: [&str; 10] = [
    "Fairshare",
    "GrpJobs",
    "GrpJobsAccrue",
    "GrpSubmitJobs",
    "GrpWall",
    "MaxJobs",
    "MaxJobsAccrue",
    "MaxSubmitJobs",
    "MaxWall",
    "Priority",
];
const TRES_LISTS: [&str; 7] = [
    "GrpTRES",
    "GrpTRESMins",
    "GrpTRESRunMins",
    "MaxTRES",
    "MaxTRESMins",
    "MaxTRESRunMins",
    "MaxTRESPerNode",
];

/// The QOS that an association may use, and its default, both as inherited.
#[derive(Clone)]
struct Access {
    allowed: BTreeSet<&'static str>,
    default: Option<&'static str>,
}

struct Tree {
    text: String,
    /// What `sacctmgr list assoc format=account,user,partition,parentname,qos` should show.
    rows: BTreeSet<String>,
    random: Rng,
}

impl Tree {
    fn new(seed: u64) -> Self {
        let mut tree = Self {
            text: "Cluster - wild:QOS=normal".into(),
            rows: BTreeSet::new(),
            random: Rng::with_seed(seed),
        };
        let mut top = Access { allowed: ["normal"].into(), default: None };
        if tree.random.bool() {
            top.default = Some("normal");
            tree.text += ":DefaultQOS=normal";
        }
        tree.limits();
        tree.row(["root", "", "", ""], &top);
        tree.row(["root", "root", "", ""], &top);

        let mut accounts = vec![("root", top)];
        let mut names = ACCOUNTS;
        tree.random.shuffle(&mut names);
        for name in &names[..tree.random.usize(3..=6)] {
            let (parent, above) = tree.random.choice(&accounts).unwrap().clone();
            let access = tree.record(&format!("Parent - {parent}\nAccount - {name}"), &above);
            tree.row([name, "", "", parent], &access);
            accounts.push((name, access));
        }
        for user in USERS {
            tree.user(user, &accounts[1..]);
        }
        tree
    }

    fn user(&mut self, user: &str, accounts: &[(&'static str, Access)]) {
        let places: BTreeSet<_> = (0..self.random.usize(..4))
            .map(|_| {
                (self.random.usize(..accounts.len()), self.random.choice(["", "", "gpu", "debug"]).unwrap())
            })
            .collect();
        for &(index, partition) in &places {
            let (account, above) = &accounts[index];
            let access =
                self.record(&format!("Parent - {account}\nUser - {user}:Partition={partition}"), above);
            self.row([account, user, partition, ""], &access);
        }
        let Some(&(index, _)) = self.random.choice(&places) else { return };
        let level = self.random.choice(["None", "Operator", "Admin"]).unwrap();
        let coordinated = self.random.choice(accounts).unwrap().0;
        for pair in
            [("DefaultAccount", accounts[index].0), ("AdminLevel", level), ("Coordinator", coordinated)]
        {
            if self.random.bool() {
                write!(self.text, ":{}={}", pair.0, pair.1).unwrap();
            }
        }
    }

    fn record(&mut self, start: &str, above: &Access) -> Access {
        write!(self.text, "\n{start}").unwrap();
        self.limits();
        let mut access = above.clone();
        let [one, other] = self.random.choose_multiple(QOS, 2).try_into().unwrap();
        match self.random.u8(..6) {
            0 => {
                write!(self.text, ":QOS={one},{other}").unwrap();
                access.allowed = [one, other].into();
            }
            1 => {
                write!(self.text, ":QOS+={one}:QOS-={other}").unwrap();
                access.allowed.insert(one);
                access.allowed.remove(other);
            }
            2 => {
                write!(self.text, ":QOS=+{one}").unwrap();
                access.allowed.insert(one);
            }
            _ => {}
        }
        if access.default.is_some_and(|qos| !access.allowed.contains(qos)) || self.random.u8(..5) == 0 {
            access.default = self.random.choice(&access.allowed).copied();
            write!(self.text, ":DefaultQOS={}", access.default.unwrap()).unwrap();
        }
        access
    }

    fn limits(&mut self) {
        for _ in 0..self.random.usize(..3) {
            let amount = self.random.choice([0, 1, 7, 1536]).unwrap();
            let pair = if self.random.bool() {
                format!(":{}={amount}", self.random.choice(NUMBERS).unwrap())
            } else {
                let resource = self.random.choice(["cpu", "mem", "gres/gpu:a100", "bb/lua"]).unwrap();
                format!(":{}={resource}={amount}", self.random.choice(TRES_LISTS).unwrap())
            };
            self.text += &pair;
        }
    }

    fn row(&mut self, names: [&str; 4], access: &Access) {
        self.rows.insert(format!("{}|{}", names.join("|"), Vec::from_iter(access.allowed.clone()).join(",")));
    }
}

/// Each user's default account, from the lines that give one.
fn defaults_in(text: &str) -> BTreeMap<String, String> {
    let default = |line: &str| {
        let word = |start| Some(line.split_once(start)?.1.split(':').next()?.trim_matches('\'').to_owned());
        word("User - ").zip(word("DefaultAccount="))
    };
    text.lines().filter_map(default).collect()
}

fn default_accounts(site: &Site, cluster: &str) -> BTreeMap<String, String> {
    if site.sacctmgr(&format!("-nP list cluster {cluster}")).is_empty() {
        return BTreeMap::new();
    }
    defaults_in(&site.records(cluster).join("\n"))
}

/// Odd seeds go through `--apply`. Even ones run the printed commands in a shell, where none may fail.
fn random_trees_converge(slurm: Slurm, seeds: std::ops::Range<u64>) {
    let site = Site::start(slurm);
    // Another cluster with some of the same accounts and users, which must not notice.
    site.converge(
        "Cluster - demo\nAccount - a:MaxJobs=3\nParent - a\nAccount - b\nUser - u:MaxJobs=2:QOS=long",
        &[],
    );
    let bystander = || (site.sacctmgr("-nP list assoc cluster=demo"), default_accounts(&site, "demo"));
    let before = bystander();

    let chosen = std::env::var("SEEDS").ok().map(|range| {
        let (first, end) = range.split_once("..").expect("SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    for seed in chosen.unwrap_or(seeds) {
        let Tree { text, rows, .. } = Tree::new(seed);
        eprintln!(
            "seed {seed}, over {:#?}",
            site.0.run(&["slurm-azbatch", "accounts", "dump"]).lines().collect::<Vec<_>>()
        );
        let options = ["--max-delete=100"];
        let mut defaults = default_accounts(&site, "wild");
        defaults
            .retain(|user, account| rows.iter().any(|row| row.starts_with(&format!("{account}|{user}|"))));
        defaults.extend(defaults_in(&text));
        if seed % 2 == 1 {
            let applied = site.converge(&text, &options);
            assert!(!applied.stderr.contains("skipped"), "{text}\n{}", applied.stderr);
        } else {
            eprintln!("{}", site.0.sh(&format!("exec 2>&1; set -ex\n{}", site.sync(&text, &options).stdout)));
            site.assert_matches(&text, &options);
        }
        let listed =
            site.sacctmgr("-nP list assoc cluster=wild format=account,user,partition,parentname,qos");
        assert_eq!(listed.lines().map(str::to_owned).collect::<BTreeSet<_>>(), rows, "{text}");
        assert!(site.records("wild").iter().all(|record| !record.contains("(null)")), "{text}");
        let found = default_accounts(&site, "wild");
        assert!(
            defaults.iter().all(|(user, account)| found[user] == *account),
            "{text}\n{defaults:?}\n{found:?}"
        );
        assert_eq!(bystander(), before);
    }
}

#[test]
fn random_trees_converge_on_the_installed_slurm() {
    random_trees_converge(Slurm::Installed, 1..6);
}

#[test]
fn random_trees_converge_on_the_main_slurm() {
    random_trees_converge(Slurm::main(), 11..19);
}

//! Slurm's side of `deploy.users`: with limits enforced, only a user with an association can run jobs.
//!
//! Each user is given one just once. After that the accounts are the site's, and `accounts sync` may move them.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure as require};

use super::mariadb::{ROSTER_TABLE, sql};
use super::roster::{self, Roster};
use super::service;
use super::steps::Step;
use crate::servers::layout::DATABASE;
use crate::servers::order::Order;
use azbatch_node::host::systemd;
use azbatch_node::host::tool::Tool;

const ACCOUNT: &str = "users";

/// This comes before slurmctld starts to enforce, which would hold the jobs of a user without an association.
pub fn ensure(order: &Order, step: Step) -> Result<()> {
    let before = read_roster()?;
    let mut now = before.clone();
    let listed = order.members.iter().map(|member| &*member.user.name).chain([&*order.administrator]);
    let turnover = roster::update(&mut now, listed);

    let name = order.cluster.to_ascii_lowercase();
    if !list(&["cluster"], "cluster")?.contains(&name) {
        sacctmgr(&["add", "cluster", &name])?;
    }
    let cluster = format!("cluster={name}");
    let known = list(&["assoc", &cluster], "user")?;
    let is_known = |name: &&String| known.iter().any(|known| known.eq_ignore_ascii_case(name));

    let missing: Vec<_> = turnover.new.iter().chain(&turnover.back).filter(|name| !is_known(name)).collect();
    if !missing.is_empty() {
        step(&format!("adding {} user(s) to Slurm's account {ACCOUNT}", missing.len()));
        let account = format!("account={ACCOUNT}");
        if list(&["assoc", &cluster, &account], "account")?.is_empty() {
            sacctmgr(&["add", "account", &format!("name={ACCOUNT}"), &cluster])?;
        }
        sacctmgr(&["add", "user", &names(&missing), &cluster, &account])?;
    }

    let limit = |users: &[String], jobs: &str| {
        let (users, limits) = (Vec::from_iter(users.iter().filter(is_known)), ["GrpJobs", "GrpSubmitJobs"]);
        if users.is_empty() {
            return Ok(());
        }
        let [running, submitted] = limits.map(|key| format!("{key}={jobs}"));
        sacctmgr(&["modify", "user", "where", &names(&users), &cluster, "set", &running, &submitted])
            .map(drop)
    };
    limit(&turnover.back, "-1")?;
    // The record comes first, so that whoever is barred by a run that is cut short can be let in again.
    write_roster(&now)?;
    // Slurm deletes no association that has jobs, and a job that is running could submit the next.
    limit(&turnover.removed, "0")?;
    for name in turnover.removed.iter().filter(|name| before.get(*name) == Some(&true)) {
        step(&format!("no job of {name} will start; `scancel --user {name}` ends those that run or wait"));
    }
    if systemd::is_active("slurmctld.service")?
        && let Err(error) = give_jobs_an_account(&cluster)
    {
        log::warn!("{error:#}");
    }
    Ok(())
}

/// A job from before its user had an association has no account. Once Slurm 24.11 enforces associations, it
/// never starts such a job, and no longer lets it take the user's account.
fn give_jobs_an_account(cluster: &str) -> Result<()> {
    const JOBS_AT_ONCE: usize = 500;
    let rows = list(&["user", cluster], "user,defaultaccount")?;
    let defaults =
        rows.iter().filter_map(|row| row.split_once('|')).filter(|(_, account)| !account.is_empty());
    let defaults: BTreeMap<_, _> = defaults.collect();
    // slurmctld hears of a new association a moment after the database has it.
    let _ = service::retry_for(Duration::from_secs(30), || {
        let mut waiting = jobs_without_account("PENDING")?;
        waiting.retain(|user, _| defaults.contains_key(&**user));
        for (user, jobs) in &waiting {
            for jobs in jobs.chunks(JOBS_AT_ONCE) {
                let (jobs, account) =
                    (format!("JobId={}", jobs.join(",")), format!("Account={}", defaults[&**user]));
                // A job may have started meanwhile, so only the next listing tells what is left.
                Tool::new("scontrol").args(["update", &jobs, &account]).output()?;
            }
        }
        require!(waiting.is_empty(), "jobs are left");
        Ok(())
    });
    let users = Vec::from_iter(jobs_without_account("PENDING,RUNNING,SUSPENDED")?.into_keys());
    require!(
        users.is_empty(),
        "jobs of {} have no account; those that run go on, but submit again any that waits or is requeued",
        users.join(", ")
    );
    Ok(())
}

/// Their ids, by user.
fn jobs_without_account(states: &str) -> Result<BTreeMap<String, Vec<String>>> {
    let listing =
        Tool::new("squeue").args(["--all", "--noheader", "--format=%a %u %A", "--states", states]).run();
    let listing = listing.context("cannot look for jobs that have no account")?;
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for (user, job) in listing.lines().filter_map(|line| line.strip_prefix("(null) ")?.split_once(' ')) {
        jobs.entry(user.to_owned()).or_default().push(job.to_owned());
    }
    Ok(jobs)
}

fn names(users: &[&String]) -> String {
    format!("name={}", users.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(","))
}

fn list(selection: &[&str], field: &str) -> Result<Vec<String>> {
    let rows = sacctmgr(
        &[&["--noheader", "--parsable2", "list"], selection, &[&format!("format={field}")]].concat(),
    )?;
    Ok(rows.lines().map(str::to_owned).collect())
}

fn sacctmgr(words: &[&str]) -> Result<String> {
    Tool::new("sacctmgr").arg("--immediate").args(words).run().context("cannot update Slurm's users")
}

fn read_roster() -> Result<Roster> {
    let rows = sql(&format!(
        "CREATE TABLE IF NOT EXISTS {DATABASE}.{ROSTER_TABLE} (name VARBINARY(64) PRIMARY KEY, listed BOOL NOT NULL);
         SELECT name, listed FROM {DATABASE}.{ROSTER_TABLE};"
    ))?;
    let rows = rows.lines().filter_map(|row| row.split_once('\t'));
    Ok(rows.map(|(name, listed)| (name.to_owned(), listed == "1")).collect())
}

/// A user's name has no character that SQL would need escaped.
fn write_roster(roster: &Roster) -> Result<()> {
    let rows: Vec<_> = roster.iter().map(|(name, listed)| format!("('{name}', {listed})")).collect();
    sql(&format!("REPLACE INTO {DATABASE}.{ROSTER_TABLE} VALUES {};", rows.join(", "))).map(drop)
}

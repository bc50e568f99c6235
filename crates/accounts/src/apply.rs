//! Carries a plan out. A step that fails is reported, and the others go on where that is safe.

use std::collections::{HashMap, HashSet};
use std::iter::successors;

use anyhow::Result;
use serde::Serialize;

use crate::database::{Database, Refusal};
use crate::diff::Plan;
use crate::model::{
    Account, Action, Change, Cluster, Difference, Field, Level, ROOT, Rules, State, Target, Value,
};
use crate::steps::step::Step;
use crate::{steps, write};

/// A load costs about as much as one command, and then 5 ms for each line.
const LINES_PER_LOAD: usize = 2000;
const LONGEST_LOAD_LINE: usize = 4000;
const USERS_PER_COMMAND: usize = 200;

/// A step that was refused, or that we left out to be safe.
#[derive(Debug, Serialize)]
pub struct Failure {
    pub command: String,
    pub cause: String,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub failures: Vec<Failure>,
    /// What a fresh dump shows to differ still. Only this proves anything: sacctmgr's exit status does not.
    pub remaining: Vec<Change>,
}

pub fn apply(database: &Database, plan: &Plan, desired: &State, rules: &Rules) -> Result<Outcome> {
    let mut run = Run {
        database,
        current: plan.current,
        done: 0,
        total: 0,
        failures: Vec::new(),
        troubled: HashSet::new(),
        not_reset: HashSet::new(),
        new_defaults: HashMap::new(),
    };
    run.steps(&plan.steps())?;
    let after = database.dump()?;
    let rest = Plan::new(&after, desired, rules)?;

    // Some differences show only now: an account that is added again gets its old description back.
    let failed: HashSet<_> = run.failures.iter().map(|failure| failure.command.clone()).collect();
    let constructive = rest.changes().partition_point(|change| change.action != Action::Delete);
    let steps = steps::sequence(&after, &rest.changes()[..constructive]);
    if steps.iter().all(|step| failed.contains(&step.to_string())) {
        return Ok(Outcome { failures: run.failures, remaining: rest.changes().to_vec() });
    }
    log::info!("a fresh dump shows more to do");
    let retried: HashSet<_> = steps.iter().map(ToString::to_string).collect();
    run.failures.retain(|failure| !retried.contains(&failure.command));
    run.steps(&steps)?;
    let remaining = Plan::new(&database.dump()?, desired, rules)?.changes().to_vec();
    Ok(Outcome { failures: run.failures, remaining })
}

struct Run<'a> {
    database: &'a Database,
    current: &'a State,
    done: usize,
    total: usize,
    failures: Vec<Failure>,
    /// The users for whom a step has failed, each in one cluster.
    troubled: HashSet<Target>,
    /// Those whose QOS list should have been emptied, but was not.
    not_reset: HashSet<Target>,
    /// The default accounts that this run has set.
    new_defaults: HashMap<Target, Value>,
}

impl Run<'_> {
    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        self.total += steps.len();
        self.not_reset.clear();
        let stage =
            |Change { action, target, .. }: &Change| (*action, target.level(), target.cluster.clone());
        for alike in steps.chunk_by(|a, b| stage(a.change()) == stage(b.change())) {
            match stage(alike[0].change()) {
                (Action::Add, Level::Account, _) => self.create_accounts(alike)?,
                (Action::Add, Level::Association, _) => self.create_associations(alike)?,
                (Action::Modify | Action::Delete, Level::Association, _) => {
                    self.change_associations(alike)?
                }
                (Action::Modify, Level::Account, _) => {
                    alike.iter().try_for_each(|step| self.change_account(step))?
                }
                (Action::Delete, Level::Account, _) => self.delete_accounts(alike)?,
                _ => self.each(&Vec::from_iter(alike))?,
            }
        }
        Ok(())
    }

    /// Of several accounts in one file, a new user's default would be the first by name. So each user's
    /// first association is created before any other.
    fn create_associations(&mut self, steps: &[Step]) -> Result<()> {
        let mut seen = HashSet::new();
        let (firsts, others): (Vec<_>, Vec<_>) =
            steps.iter().partition(|step| seen.insert(step.change().target.user()));
        for wave in [firsts, others] {
            self.create(&wave, wave.iter().filter_map(|step| load_lines(step.change())).collect())?;
        }
        Ok(())
    }

    fn create_accounts(&mut self, steps: &[Step]) -> Result<()> {
        // An account that cannot be loaded may be the parent of those after it.
        let lines = steps.iter().map_while(|step| load_lines(step.change())).collect();
        self.create(&Vec::from_iter(steps), lines)
    }

    /// `sacctmgr load` is a hundred times faster than a command for each. But it may stop halfway, or do
    /// nothing and exit with 0, so a dump decides what is left to create one by one.
    fn create(&mut self, steps: &[&Step], lines: Vec<String>) -> Result<()> {
        let Some(first) = steps.first() else { return Ok(()) };
        // One command spares the dump. But only a load creates a user who may not use their default QOS.
        if steps.len() == 1 && self.database.change(&first.arguments())?.is_ok() {
            self.announce(first);
            return Ok(());
        }
        let name = first.change().target.cluster().unwrap_or_default();
        let mut sent = self.done;
        for chunk in lines.chunks(LINES_PER_LOAD) {
            sent += chunk.len();
            log::info!("[{sent}/{}] sacctmgr load on {name}, associations: {}", self.total, chunk.len());
            if let Err(refusal) =
                self.database.load(&(write::record("Cluster", name, []) + &chunk.concat()))?
            {
                log::warn!("sacctmgr load failed, so what it left is created one by one: {refusal}");
            }
        }
        let cluster = self.dump(name)?;
        let (made, left): (Vec<_>, Vec<_>) =
            steps.iter().copied().partition(|step| exists(&cluster, &step.change().target));
        self.done += made.len();
        self.each(&left)
    }

    /// After a move has failed, a later one may ask for a cycle, and that hangs slurmdbd 24.11.5.
    fn change_account(&mut self, step: &Step) -> Result<()> {
        let change = step.change();
        let parent = change.after(Field::Parent).and_then(Value::text);
        if let (Some(cluster), Some(account), Some(parent)) =
            (change.target.cluster(), change.target.account(), parent)
            && self.database.path_to_root(cluster, parent)?.iter().any(|above| above == account)
        {
            self.leave_out(step, &format!("its new parent {parent} is still below it"));
            return Ok(());
        }
        self.single(step).map(drop)
    }

    /// Users of one account who change alike share a command. If that fails, each gets their own.
    fn change_associations(&mut self, steps: &[Step]) -> Result<()> {
        for alike in steps.chunk_by(|a, b| a.arguments_for("") == b.arguments_for("")) {
            let (unsafe_steps, steps): (Vec<_>, Vec<_>) =
                alike.iter().partition(|step| self.would_lose_default(step));
            for step in unsafe_steps {
                self.leave_out(step, "it is the user's default, and another step for that user failed");
            }
            for group in steps.chunks(USERS_PER_COMMAND) {
                let users: Vec<_> = group.iter().filter_map(|step| step.change().target.user()).collect();
                if group.len() > 1
                    && !group.iter().any(|step| self.lacks_reset(step))
                    && self.database.change(&group[0].arguments_for(&users.join(",")))?.is_ok()
                {
                    group.iter().for_each(|step| self.announce(step));
                } else {
                    self.each(group)?;
                }
            }
        }
        Ok(())
    }

    /// Slurm 22.05 would delete a default association while others remain, and leave the user without one.
    fn would_lose_default(&self, step: &Step) -> bool {
        let Change { action, target, .. } = step.change();
        let user = target.user_alone();
        let default = || match self.new_defaults.get(&user) {
            Some(account) => account.text(),
            None => target.user_in(self.current)?.default_account(),
        };
        *action == Action::Delete && self.troubled.contains(&user) && default() == target.account()
    }

    /// A relative QOS list would be merged into the old one, and grant what neither of them does.
    fn lacks_reset(&self, step: &Step) -> bool {
        let change = step.change();
        change.after(Field::Qos).is_some_and(Value::is_relative) && self.not_reset.contains(&change.target)
    }

    /// Slurm deletes whatever is below an account without a word, so only one that is seen empty goes.
    fn delete_accounts(&mut self, steps: &[Step]) -> Result<()> {
        let cluster = self.dump(steps[0].change().target.cluster().unwrap_or_default())?;
        let doomed: HashSet<_> = steps.iter().filter_map(|step| step.change().target.account()).collect();
        let with_users = cluster.users().flat_map(|user| user.associations()).map(|held| held.account());
        let staying = cluster.accounts.keys().map(|name| &**name).filter(|name| !doomed.contains(name));
        let mut occupied = HashSet::new();
        for account in with_users.chain(staying) {
            mark_with_ancestors(&cluster, account, &mut occupied);
        }
        for step in steps {
            let account = step.change().target.account().unwrap_or_default();
            if occupied.contains(account) {
                self.leave_out(step, "the account is not empty");
            } else if !self.single(step)? {
                mark_with_ancestors(&cluster, account, &mut occupied);
            }
        }
        Ok(())
    }

    fn each(&mut self, steps: &[&Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.single(step).map(drop))
    }

    /// Runs one step, and tells whether sacctmgr took it.
    fn single(&mut self, step: &Step) -> Result<bool> {
        if self.lacks_reset(step) {
            self.leave_out(step, "its old QOS list could not be cleared");
            return Ok(false);
        }
        self.announce(step);
        let Err(refusal) = self.database.change(&step.arguments())? else {
            let default = step.change().after(Field::DefaultAccount);
            self.new_defaults.extend(default.map(|account| (step.change().target.clone(), account.clone())));
            return Ok(true);
        };
        // If the database has gone, stop here rather than fail every later step.
        self.database.cluster_names()?;
        let cause =
            if refusal.contains("Job(s) active") { format!("it has jobs ({refusal})") } else { refusal };
        self.record(step, cause);
        Ok(false)
    }

    fn announce(&mut self, step: &Step) {
        self.done += 1;
        log::info!("[{}/{}] {step}", self.done, self.total);
    }

    fn leave_out(&mut self, step: &Step, cause: &str) {
        self.done += 1;
        self.record(step, cause.to_owned());
    }

    fn record(&mut self, step: &Step, cause: Refusal) {
        let target = &step.change().target;
        log::warn!("skipped {target}: {cause}");
        self.troubled.insert(target.user_alone());
        if step.change().difference(Field::Qos).is_some_and(|qos| qos.after().is_none()) {
            self.not_reset.insert(target.clone());
        }
        self.failures.push(Failure { command: step.to_string(), cause });
    }

    fn dump(&self, cluster: &str) -> Result<Cluster> {
        Ok(self
            .database
            .dump_clusters(&[cluster.to_owned()])?
            .clusters
            .into_values()
            .next()
            .unwrap_or_default())
    }
}

fn mark_with_ancestors<'a>(cluster: &'a Cluster, account: &'a str, marked: &mut HashSet<&'a str>) {
    successors(Some(account), |name| cluster.account(name).map(Account::parent))
        .all(|name| marked.insert(name));
}

fn exists(cluster: &Cluster, target: &Target) -> bool {
    let account = target.account().unwrap_or(ROOT);
    match target.user() {
        Some(user) => {
            cluster.user(user).is_some_and(|it| it.association(account, target.partition()).is_some())
        }
        None => cluster.has_account(account),
    }
}

/// The lines that create an account or an association, unless one is too long for `sacctmgr load`.
fn load_lines(Change { target, differences, .. }: &Change) -> Option<String> {
    let mut pairs = write::pairs(differences.iter().map(Difference::entry));
    let account = target.account()?;
    let (parent, line) = match target.user() {
        Some(user) => {
            pairs.extend(target.partition().map(|name| (Field::Partition, name.to_owned())));
            (account.to_owned(), write::record("User", user, pairs))
        }
        None => {
            let (_, parent) = pairs.extract_if(.., |(field, _)| *field == Field::Parent).next()?;
            (parent, write::record("Account", account, pairs))
        }
    };
    (line.len() <= LONGEST_LOAD_LINE).then(|| write::record("Parent", &parent, []) + &line)
}

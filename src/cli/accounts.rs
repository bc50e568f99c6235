//! `slurm-azbatch accounts`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand, ValueEnum};
use serde::Serialize;

use super::Outcome;
use azbatch_accounts::apply::{self, Failure};
use azbatch_accounts::database::Database;
use azbatch_accounts::ending::{Ending, FIRST_LINE, LAST_LINE};
use azbatch_accounts::{Action, Change, Error, Loss, Plan, Rules, Skip, State};
use azbatch_core::model::BadInput;

/// Room for about a million associations.
const FILE_LIMIT: u64 = 128 << 20;
/// How many of the differences that are left after `--apply` are spelled out.
const REMAINING_SHOWN: usize = 100;
const NO_NEWLINE: &str = "has no newline after its last line, so it may be cut short";

#[derive(Subcommand)]
pub(super) enum Verb {
    /// Print the sacctmgr commands that make Slurm's database match a file, or run them
    Sync(Box<Sync>),
    /// Print Slurm's accounts, users and limits, as a file to start from
    Dump(Dump),
}

#[derive(Args)]
pub(super) struct Sync {
    /// The desired state, as a sacctmgr flat file or TOML; - reads standard input
    desired: PathBuf,
    /// Compare with this file instead of Slurm's database
    #[arg(long, value_name = "FILE", conflicts_with = "apply")]
    current: Option<PathBuf>,
    /// Make the changes, then exit 1 if anything still differs
    #[arg(long)]
    apply: bool,
    /// Exit 3 if anything differs
    #[arg(long, conflicts_with = "apply")]
    check: bool,
    /// Show the changes instead of the commands
    #[arg(long, conflicts_with = "json")]
    diff: bool,
    /// Show the changes and the commands as JSON
    #[arg(long)]
    json: bool,
    /// Do not ask before deleting; without a terminal, a plan that deletes needs this
    #[arg(long)]
    yes: bool,
    /// The share of a cluster's associations that may be deleted [default: 25, or 50 if it has under 20]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    max_delete: Option<f64>,
    #[command(flatten)]
    rules: RuleOptions,
    #[command(flatten)]
    place: Place,
}

#[derive(Args)]
#[command(next_help_heading = "What to leave alone")]
struct RuleOptions {
    /// Leave out create-X, delete-X or X-specs, where X is cluster, account or user
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    skip: Vec<Skip>,
    /// Do not compare a field, or one TRES of it: Fairshare, GrpTRESMins.billing
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    ignore_field: Vec<String>,
    /// Leave this user as it is; a QOS change above may alter it briefly and put it back
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ignore_user: Vec<String>,
    /// Leave this account and all below it as they are; a move or QOS change above may alter them briefly and put them back
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ignore_account: Vec<String>,
    /// Never touch this cluster
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ignore_cluster: Vec<String>,
    /// Delete the clusters that the file does not name, instead of leaving them alone
    #[arg(long)]
    force_delete_cluster: bool,
    /// A flag of ColdFront's slurm_sync, such as skip_delete_user or ignore_grptresmins_cpu
    #[arg(short, long, value_name = "FLAG", value_delimiter = ',')]
    flags: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = None)]
struct Place {
    /// The folder that holds sacctmgr [default: the config's slurm.bin_dir, PATH, the usual places]
    #[arg(long, value_name = "DIR")]
    bin_dir: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct Dump {
    /// The clusters to print [default: all]
    clusters: Vec<String>,
    /// The file format
    #[arg(long, value_enum, default_value = "flat")]
    format: Format,
    #[command(flatten)]
    place: Place,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// That of sacctmgr dump and load
    Flat,
    Toml,
}

pub(super) fn run(config: Option<&Path>, verb: Verb) -> Result<Outcome> {
    match verb {
        Verb::Sync(options) => options.run(config),
        Verb::Dump(options) => options.run(config),
    }
}

#[derive(Serialize)]
struct Report<'a> {
    changes: &'a [Change],
    commands: Vec<String>,
    notes: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    failures: Option<&'a [Failure]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remaining: Option<&'a [Change]>,
}

impl Sync {
    fn run(&self, config: Option<&Path>) -> Result<Outcome> {
        let rules = self.rules.resolve().map_err(|error| BadInput(error.to_string()))?;
        if self.desired == Path::new("-") && self.current.as_ref() == Some(&self.desired) {
            bail!(BadInput("standard input can be only one of the two files; name the other".into()));
        }
        let (desired, ending) = read(&self.desired)?;
        if desired.clusters().next().is_none() {
            bail!(BadInput(format!("{} names no cluster; is it empty?", label(&self.desired))));
        }
        let (current, database) = match &self.current {
            Some(path) => (read(path)?.0, None),
            None => {
                self.place.database(config).and_then(|database| Ok((database.dump()?, Some(database))))?
            }
        };
        let refused = |error: Error| BadInput(format!("{}: {error}", label(&self.desired)));
        let plan = Plan::new(&current, &desired, &rules).map_err(refused)?;
        plan.notes().iter().for_each(|note| log::info!("{note}"));
        if let Some(doubt) = self.doubt_about_the_end(ending, &plan) {
            ensure!(!self.apply, BadInput(format!("nothing was changed: {doubt}")));
            log::warn!("--apply would refuse this: {doubt}");
        }
        if let Some(database) = &database {
            database.check_names(plan.changes())?;
            plan.check_default_qos().map_err(refused)?;
        }

        if let Some(refusal) = self.excessive_loss(&plan) {
            // The changes are shown to be looked into, but no command is.
            self.show(&plan, false, None)?;
            if !self.check {
                bail!(BadInput(refusal));
            }
            log::warn!("{refusal}");
            return Ok(Outcome::Drift);
        }
        match database {
            Some(database) if self.apply => self.carry_out(&database, &plan, &desired, &rules),
            _ => {
                self.show(&plan, true, None)?;
                Ok(if self.check && !plan.changes().is_empty() { Outcome::Drift } else { Outcome::Done })
            }
        }
    }

    /// A file without its last newline was either saved so or cut short. This says where that matters.
    fn doubt_about_the_end(&self, ending: Ending, plan: &Plan) -> Option<String> {
        let matters = match ending {
            Ending::InLine => !plan.changes().is_empty(),
            Ending::AfterLine => plan.takes_away(),
            Ending::Clean | Ending::Cut => false,
        };
        matters.then(|| format!("{} {NO_NEWLINE}; if it is whole, add the newline", label(&self.desired)))
    }

    /// An empty or cut-off file looks like a wish to delete nearly everything.
    fn excessive_loss(&self, plan: &Plan) -> Option<String> {
        plan.losses.iter().find_map(|&Loss { ref cluster, deleted: lost, out_of: all }| {
            let allowed = self.max_delete.unwrap_or(if all < 20 { 50.0 } else { 25.0 });
            let share = 100.0 * lost as f64 / all as f64;
            (share > allowed).then(|| {
                format!(
                    "{} would delete {lost} of the {all} associations of {cluster}, which is over {allowed}%; \
                     if the file is whole, look at --diff and pass --max-delete {}",
                    label(&self.desired),
                    share.ceil()
                )
            })
        })
    }

    fn carry_out(&self, database: &Database, plan: &Plan, desired: &State, rules: &Rules) -> Result<Outcome> {
        refuse_a_lock_out(plan)?;
        if !self.json {
            self.show(plan, true, None)?;
        }
        self.confirm(plan)?;
        let outcome = match plan.changes() {
            [] => apply::Outcome::default(),
            _ => apply::apply(database, plan, desired, rules)?,
        };
        if self.json {
            self.show(plan, true, Some(&outcome))?;
        }
        if outcome.remaining.is_empty() {
            log::info!("Slurm matches {}; changes made: {}", label(&self.desired), plan.changes().len());
            return Ok(Outcome::Done);
        }
        let shown: String =
            outcome.remaining.iter().take(REMAINING_SHOWN).map(|it| format!("\n{it}")).collect();
        log::error!(
            "Slurm still differs from {}; changes left: {}{shown}",
            label(&self.desired),
            outcome.remaining.len()
        );
        Ok(Outcome::Failed)
    }

    fn confirm(&self, plan: &Plan) -> Result<()> {
        let deletions = plan.changes().iter().filter(|change| change.action() == Action::Delete).count();
        if deletions == 0 || self.yes {
            return Ok(());
        }
        if self.json {
            // The report comes only at the end.
            plan.changes().iter().try_for_each(|change| writeln!(io::stderr(), "{change}"))?;
        }
        let question = format!("Go ahead? Deletions: {deletions}.");
        let is_piped = self.desired == Path::new("-") && !io::stdin().is_terminal();
        Ok(if is_piped && io::stderr().is_terminal() {
            azbatch_sys::confirm::ask_on_tty(&question)
        } else {
            azbatch_sys::confirm::ask(&question, false)
        }?)
    }

    fn show(&self, plan: &Plan, with_commands: bool, outcome: Option<&apply::Outcome>) -> Result<()> {
        if self.diff {
            return super::print_with(|out| {
                plan.changes().iter().try_for_each(|change| writeln!(out, "{change}"))
            });
        }
        let steps = if with_commands { plan.steps() } else { Vec::new() };
        if !self.json {
            return super::print_with(|out| steps.iter().try_for_each(|step| writeln!(out, "{step}")));
        }
        super::print_json(&Report {
            changes: plan.changes(),
            commands: steps.iter().map(ToString::to_string).collect(),
            notes: plan.notes(),
            failures: outcome.map(|outcome| &outcome.failures[..]),
            remaining: outcome.map(|outcome| &outcome.remaining[..]),
        })
    }
}

impl RuleOptions {
    fn resolve(&self) -> Result<Rules, Error> {
        let mut rules = Rules::default();
        self.skip.iter().fold(&mut rules, |rules, &skip| rules.skip(skip));
        self.ignore_user.iter().fold(&mut rules, |rules, name| rules.ignore_user(name));
        self.ignore_account.iter().fold(&mut rules, |rules, name| rules.ignore_account(name));
        self.ignore_cluster.iter().fold(&mut rules, |rules, name| rules.ignore_cluster(name));
        self.ignore_field.iter().try_fold(&mut rules, |rules, field| rules.ignore_field(field))?;
        self.flags.iter().try_fold(&mut rules, |rules, flag| rules.flag(flag))?;
        if self.force_delete_cluster {
            rules.force_delete_cluster();
        }
        Ok(rules)
    }
}

impl Place {
    /// A config is not needed. One that is there says where Slurm is.
    fn database(&self, named: Option<&Path>) -> Result<Database> {
        let client = match azbatch_sys::config_file::load(named) {
            Ok(config) => azbatch_slurm::Client::new(&config),
            Err(error) if named.is_some() => return Err(error),
            Err(_) => azbatch_slurm::Client::default(),
        };
        Ok(Database(match &self.bin_dir {
            Some(folder) => client.with_bin_dir(std::path::absolute(folder)?),
            None => client,
        }))
    }
}

impl Dump {
    fn run(&self, config: Option<&Path>) -> Result<Outcome> {
        let database = self.place.database(config)?;
        let mut names = database.cluster_names()?;
        if let Some(unknown) = self.clusters.iter().find(|name| !names.contains(&name.to_ascii_lowercase())) {
            bail!(BadInput(format!("Slurm has no cluster {unknown:?}; it has {}", names.join(", "))));
        }
        names.retain(|name| {
            self.clusters.is_empty() || self.clusters.iter().any(|it| it.eq_ignore_ascii_case(name))
        });
        let mut state = database.dump_clusters(&names)?;
        state.remove_unsafe().iter().for_each(|note| log::warn!("{note}"));
        let records = match self.format {
            Format::Flat => state.to_flat(),
            Format::Toml => state.to_toml(),
        };
        super::print(&format!("{FIRST_LINE}\n{records}{LAST_LINE}\n"))?;
        Ok(Outcome::Done)
    }
}

fn read(path: &Path) -> Result<(State, Ending), BadInput> {
    let text = if path == Path::new("-") {
        azbatch_sys::fs::read_stdin(FILE_LIMIT)
    } else {
        azbatch_sys::fs::read_text(path, FILE_LIMIT)
    };
    let text = text.map_err(|error| BadInput(format!("{error:#}")))?;
    let (name, ending) = (label(path), Ending::of(&text));
    if ending == Ending::Cut {
        return Err(BadInput(format!(
            "{name} is cut short: it ends in a backslash, or lacks the line \"{LAST_LINE}\" that a comment in it \
             promises; if it is whole, remove the backslash or add that line"
        )));
    }
    let state = State::parse(&text).map_err(|error| {
        let is_at_cut = ending != Ending::Clean && error.line() >= Some(text.lines().count());
        let hint = if is_at_cut { format!(" (the file {NO_NEWLINE})") } else { String::new() };
        BadInput(format!("{name}: {error}{hint}"))
    })?;
    state.warnings().iter().for_each(|warning| log::warn!("{name}: {warning}"));
    Ok((state, ending))
}

/// Later commands would lack the rights that the plan takes away. Even SlurmUser cannot dump without a record.
fn refuse_a_lock_out(plan: &Plan) -> Result<()> {
    if azbatch_sys::user::is_root() {
        return Ok(());
    }
    match azbatch_sys::user::by_name(&azbatch_sys::user::own_uid().to_string())? {
        Some(caller) if plan.demotes(&caller.name) => bail!(BadInput(format!(
            "the plan would remove your last association or lower your AdminLevel, and then stop halfway; \
             keep yourself in the file, pass --ignore-user {}, or run it as root",
            caller.name
        ))),
        _ => Ok(()),
    }
}

fn label(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("write a number from 0 to 100")
}

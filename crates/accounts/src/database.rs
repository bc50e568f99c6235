//! Slurm's accounting database, through `sacctmgr`.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use crate::model::{Change, Field, ROOT, State, quoted};
use crate::read;
use crate::read::Author;
use azbatch_core::model::BadInput;
use azbatch_sys::process;

/// A dump of a hundred thousand associations takes minutes.
const TIME_LIMIT: Duration = Duration::from_secs(3600);

pub struct Database(pub azbatch_slurm::Client);

/// What sacctmgr said about a command that failed.
pub(super) type Refusal = String;

impl Database {
    pub fn cluster_names(&self) -> Result<Vec<String>> {
        self.list(&["cluster"], "cluster")
    }

    /// The state of every cluster.
    pub fn dump(&self) -> Result<State> {
        self.dump_clusters(&self.cluster_names()?)
    }

    pub fn dump_clusters(&self, names: &[String]) -> Result<State> {
        let mut state = State::default();
        for name in names {
            let dumped =
                self.dump_cluster(name).with_context(|| format!("cannot dump the cluster {name}"))?;
            state.clusters.extend(dumped.clusters);
        }
        Ok(state)
    }

    fn dump_cluster(&self, name: &str) -> Result<State> {
        let folder = tempfile::tempdir()?;
        let mut sacctmgr = self.command()?;
        sacctmgr.args(["dump", &format!("cluster={name}"), "file=dump"]).current_dir(&folder);
        process::run(&mut sacctmgr, TIME_LIMIT)?;
        // Old descriptions may be in any encoding.
        let bytes = std::fs::read(folder.path().join("dump")).context("sacctmgr wrote no file")?;
        let text = String::from_utf8_lossy(&bytes);
        // The file is about to go, so a line number would tell nothing.
        let state = read::parse(&text, Author::Slurm).map_err(|error| {
            let record = error.line.and_then(|number| text.lines().nth(number - 1)).unwrap_or_default();
            anyhow!("in Slurm's record {}: {}", quoted(record), error.message)
        })?;
        if state.clusters.is_empty() || !bytes.ends_with(b"\n") {
            bail!("sacctmgr's file is cut off; is the disk of {} full?", std::env::temp_dir().display());
        }
        Ok(state)
    }

    /// An account and those above it, as they are now, without root.
    pub(super) fn path_to_root(&self, cluster: &str, account: &str) -> Result<Vec<String>> {
        let mut path = Vec::new();
        let mut next = Some(account.to_owned());
        while let Some(name) = next.filter(|name| name != ROOT && !path.contains(name)) {
            let selection = ["assoc", &format!("cluster={cluster}"), &format!("account={name}")];
            // The rows of users name no parent.
            next = self.list(&selection, "parentname")?.into_iter().find(|parent| !parent.is_empty());
            path.push(name);
        }
        Ok(path)
    }

    /// Refuses changes that name a QOS or a TRES that Slurm does not have, as they would fail halfway.
    pub fn check_names(&self, changes: &[Change]) -> Result<()> {
        let mut qos = None;
        let mut resources = None;
        for change in changes {
            for difference in &change.differences {
                let Some(value) = difference.after() else { continue };
                let unknown =
                    |what: String, fix| BadInput(format!("{}: Slurm has no {what}; {fix}", change.target));
                if let Some(name) = difference.resource() {
                    if !self.cached(&mut resources, "tres", "type,name")?.contains(name) {
                        bail!(unknown(
                            format!("TRES {name}"),
                            "add it to AccountingStorageTRES, or correct it"
                        ));
                    }
                } else if matches!(difference.field, Field::Qos | Field::DefaultQos) {
                    let known = self.cached(&mut qos, "qos", "name")?;
                    let mut names = value.items().map(|item| item.trim_start_matches(['+', '-']));
                    if let Some(name) = names.find(|&name| !known.contains(name)) {
                        bail!(unknown(
                            format!("QOS {name}"),
                            "create it with sacctmgr add qos, or correct it"
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    fn cached<'c>(
        &self,
        cache: &'c mut Option<BTreeSet<String>>,
        entity: &str,
        format: &str,
    ) -> Result<&'c BTreeSet<String>> {
        let name = |row: String| row.trim_end_matches('|').replace('|', "/").to_ascii_lowercase();
        let names = match cache.take() {
            Some(names) => names,
            None => self.list(&[entity], format)?.into_iter().map(name).collect(),
        };
        Ok(cache.insert(names))
    }

    /// Runs one command. The outer error is for when sacctmgr could not be run at all.
    pub(super) fn change(&self, arguments: &[String]) -> Result<Result<(), Refusal>> {
        attempt(self.command()?.args(arguments))
    }

    /// Creates what a flat file holds.
    pub(super) fn load(&self, text: &str) -> Result<Result<(), Refusal>> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("load"), text).context("cannot write a file for sacctmgr load")?;
        attempt(self.command()?.args(["load", "file=load"]).current_dir(&folder))
    }

    fn list(&self, selection: &[&str], format: &str) -> Result<Vec<String>> {
        let mut sacctmgr = self.command()?;
        let rows = process::run(
            sacctmgr.args(["-n", "-P", "list"]).args(selection).arg(format!("format={format}")),
            TIME_LIMIT,
        );
        Ok(rows.context("cannot read Slurm's accounting database")?.lines().map(str::to_owned).collect())
    }

    /// Always with `-i`: without it and without input, some releases repeat their question for ever.
    fn command(&self) -> Result<Command> {
        let mut sacctmgr = self.0.command("sacctmgr")?;
        sacctmgr.arg("-i");
        Ok(sacctmgr)
    }
}

fn attempt(sacctmgr: &mut Command) -> Result<Result<(), Refusal>> {
    let output = process::capture(sacctmgr, None, TIME_LIMIT)?;
    // Slurm 22.05 exits with 0 after rolling a change back, but it does complain.
    let complaints = ["Error with request", "don't have access to their default qos"];
    if output.status.success() && !complaints.iter().any(|text| output.stderr.contains(text)) {
        return Ok(Ok(()));
    }
    let said = if output.stderr.trim().is_empty() { &output.stdout } else { &output.stderr };
    Ok(Err(said.split_whitespace().take(80).collect::<Vec<_>>().join(" ")))
}

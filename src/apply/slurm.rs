//! Slurm's share of one step: which nodes to close, which files to write, and what stands in the way.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::files::{Files, all_claims, in_the_way, stranded_jobs};
use super::trial::{self, Reload};
use super::{addresses, daemon};
use azbatch_core::config::{Config, NodeSetId};
use azbatch_core::genconf::{self, Claim, Declared, FileKind, Hardware, Leaving};
use azbatch_core::model::{
    Activity, BadInput, JobUpdate, Node, NodeUpdate, OLD_SHAPE, Power, REASON_PREFIX, Slurm,
};
use azbatch_core::plan::drift::is_dropped;
use azbatch_core::release::Release;
use azbatch_slurm::folder::{FileChange, Folder};
use azbatch_slurm::{Client, Reservation, installation};

/// What slurmctld says.
#[derive(Default)]
struct Running {
    settings: BTreeMap<String, String>,
    nodes: BTreeMap<String, Node>,
    partitions: Vec<(String, bool)>,
    partition_states: BTreeMap<String, String>,
    claims: Vec<Claim>,
    reservations: Vec<Reservation>,
}

pub(super) struct SlurmStep {
    pub changes: Vec<FileChange>,
    pub reload: Option<Reload>,
    /// The cluster-wide keys that a fragment gives a new value.
    pub cluster_wide: Vec<String>,
    /// What is leaving, and can still get a new job.
    pub to_close: Leaving,
    /// What keeps its old lines for now.
    pub kept: Leaving,
    /// The jobs and reservations in the way, as sentences.
    pub jobs: Vec<String>,
    /// Reading the files again would kill one of `jobs`, so they are not written yet.
    pub is_blocked: bool,
    pub warnings: Vec<String>,
    /// Nodes that an earlier step closed, and that are not leaving after all.
    to_reopen: Vec<String>,
    /// Partitions that Slurm has, and the new files do not.
    to_delete: Vec<String>,
    wanted: Declared,
    running: Running,
}

fn drain_reason() -> String {
    format!("{REASON_PREFIX} the config has changed")
}

impl SlurmStep {
    pub fn plan(config: &Config, hardware: &[Hardware], folder: &Folder) -> Result<SlurmStep> {
        let mut warnings = Vec::new();
        let target = installation::target(config, folder, folder.has_sites_own()?, &mut warnings)?;
        let mut files = Files::new(config, hardware, folder, target)?;
        warnings.extend(config.describe(&files.generated.warnings));
        let running = daemon::pid().map(|_| ask(config, folder)).transpose()?;
        refuse_to_move_state(&files, running.is_some())?;

        // The jobs of a slurmctld that is stopped are unknown, so all is kept until it has been started.
        let kept = running.as_ref().map_or_else(
            || files.leaving.clone(),
            |it| files.leaving.to_keep(&all_claims(&it.claims, &it.reservations), &it.nodes),
        );
        if let Some(running) = running.as_ref().filter(|_| !files.leaving.is_empty()) {
            warnings.extend(stranded_jobs(&running.claims, &running.nodes, &files.declared()?));
        }
        files.keep(&kept);
        let (wanted, mut changes) = (files.declared()?, folder.changes(&files.generated)?);
        if files.target.fragment && !files.target.site.includes_fragment() {
            let old = folder.read(FileKind::Slurm)?;
            let new = genconf::appended(old.as_deref().unwrap_or_default(), b"Include azbatch.conf\n");
            changes.push(FileChange { path: folder.path(FileKind::Slurm), old, new });
        }
        let controllers = running
            .as_ref()
            .map_or_else(|| wanted.controllers(), |it| addresses::running_controllers(&it.settings));
        for mismatch in addresses::mismatches(config, &controllers) {
            ensure!(!mismatch.is_certain, BadInput(mismatch.text));
            warnings.push(mismatch.text);
        }
        let is_due = |running: &Running| {
            let is_lost = |name: &String| running.partitions.iter().all(|(known, _)| known != name);
            !changes.is_empty()
                || trial::was_cut_short(folder)
                || trial::runs_other_files(&running.settings)
                || wanted.partitions.keys().any(is_lost)
        };
        let reload = match &running {
            None => Some(Reload::Start),
            Some(running) if !is_due(running) => None,
            // Before 23.11, a reconfigure that adds or removes a node ends slurmctld.
            Some(running) if running.release() < Release(23, 11) => Some(Reload::Restart),
            // Under these flags, a reconfigure keeps the old partitions or power-saving settings.
            Some(running) if running.settings.get("ReconfigFlags").is_some_and(|it| it.contains("Keep")) => {
                Some(Reload::Restart)
            }
            Some(_) => Some(Reload::Reconfigure),
        };
        if reload.is_some() {
            let lines = folder.lines_with(&files.target.site, files.generated.main())?;
            azbatch_slurm::check_syntax(config.slurm.bin_dir.as_deref(), &lines)?;
        }

        let running = running.unwrap_or_default();
        if reload.is_some() {
            running.refuse_to_open_partitions(&files, &wanted, &mut warnings)?;
        }
        let blockers = reload.map_or(Vec::new(), |reload| running.blockers(&wanted, reload));
        let is_ours = |name: &&String| files.installed.main.partitions.contains_key(*name);
        let partitions = running.partitions.iter().map(|(name, _)| name);
        Ok(SlurmStep {
            cluster_wide: cluster_wide(&files),
            to_close: running.still_open(&files.leaving),
            to_reopen: running.closed_in_vain(config, &files.leaving),
            to_delete: partitions
                .filter(is_ours)
                .filter(|it| !wanted.partitions.contains_key(*it))
                .cloned()
                .collect(),
            is_blocked: !blockers.is_empty(),
            jobs: [in_the_way(&files.leaving, &running.claims, &running.reservations), blockers].concat(),
            changes,
            reload,
            kept,
            warnings,
            wanted,
            running,
        })
    }

    /// Names the jobs on the nodes of these node sets.
    pub fn jobs_on(&self, config: &Config, sets: &[NodeSetId]) -> Vec<String> {
        let is_theirs = |name: &&String| config.node_set_of(name).is_some_and(|set| sets.contains(&set.id));
        let reshaped_nodes = self.running.nodes.keys().filter(is_theirs).cloned().collect();
        in_the_way(&Leaving { reshaped_nodes, ..Leaving::default() }, &self.running.claims, &[])
    }

    pub fn has_nodes_to_reopen(&self) -> bool {
        !self.to_reopen.is_empty()
    }

    /// Keeps new jobs off all that is leaving, and opens what no longer is.
    pub fn close_and_reopen(&self, config: &Config, folder: &Folder) -> Result<()> {
        let ((slurm, _file), nodes) = (daemon::client(config, folder)?, &self.running.nodes);
        // The mark goes first, since without it the reconciler would undo the drain.
        let marked = self.to_close.reshaped_nodes.iter().filter(|name| nodes[*name].cloud);
        set_marks(&slurm, nodes, marked, true)?;
        let open: Vec<_> =
            self.to_close.nodes().filter(|name| can_be_drained(&nodes[*name])).cloned().collect();
        slurm.update_nodes(&open, &NodeUpdate::Drain(drain_reason()))?;
        if !self.to_close.partitions.is_empty() {
            // Should the config be put back, only reading the files again would open them.
            trial::begin(folder, &[], &self.to_close.partitions)?;
        }
        for name in &self.to_close.partitions {
            slurm.close_partition(
                name,
                self.running.partition_states.get(name).is_some_and(|it| it == "DOWN"),
            )?;
        }

        // The reconciler puts its own nodes back in service.
        set_marks(
            &slurm,
            nodes,
            self.to_reopen.iter().filter(|it| nodes[*it].has_feature(OLD_SHAPE)),
            false,
        )?;
        let theirs: Vec<_> = self
            .to_reopen
            .iter()
            .filter(|it| is_the_sites_and_drained(config, it, &nodes[*it]))
            .cloned()
            .collect();
        slurm.update_nodes(&theirs, &NodeUpdate::Undrain)
    }

    pub fn install(&self, config: &Config, folder: &Folder, reload: Reload) -> Result<()> {
        // A job that runs in one partition may have listed this one too, which Slurm does not show.
        let (slurm, _file) = daemon::client(config, folder)?;
        for name in &self.to_delete {
            slurm.delete_partition(name).with_context(|| format!("cannot remove the partition {name}"))?;
        }
        trial::run(config, folder, &self.changes, reload, &self.wanted)?;
        // The new files may have the nodes that these jobs lacked. If not, Slurm gives them up again.
        let given_up = self.running.claims.iter().filter(|claim| claim.is_given_up);
        // scontrol takes an array's tasks only without their throttle.
        let name = |Claim { job, .. }: &Claim| {
            job.split_once('%').map_or(job.clone(), |(tasks, _)| format!("{tasks}]"))
        };
        let names = Vec::from_iter(given_up.map(name));
        if let Err(error) = daemon::client(config, folder)?.0.update_jobs(&names, &JobUpdate::Release) {
            log::warn!("{error:#}");
        }
        Ok(())
    }
}

fn ask(config: &Config, folder: &Folder) -> Result<Running> {
    let (slurm, _file) = daemon::client(config, folder)?;
    let settings = slurm.settings().context("slurmctld runs but cannot be asked, so nothing was changed")?;
    azbatch_controller::cluster_name::check(config, &slurm)?;
    // Jobs are read last: a node that was closed by then can have got none since.
    Ok(Running {
        settings,
        nodes: slurm.nodes()?,
        partitions: slurm.partitions()?,
        partition_states: slurm.partition_states()?,
        reservations: slurm.reservations()?,
        claims: slurm.claims()?,
    })
}

impl Running {
    fn release(&self) -> Release {
        self.settings.get("SLURM_VERSION").and_then(|it| it.parse().ok()).unwrap_or(Release::OLDEST)
    }

    /// Slurm forgets a State that was set with scontrol when it reads its files.
    fn refuse_to_open_partitions(
        &self,
        files: &Files,
        wanted: &Declared,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let keeps = |flags: &str| flags.to_ascii_lowercase().contains("keeppart");
        // These flags call for a restart, at which older releases need not heed them.
        let is_kept = self.release() >= Release(24, 11)
            && self.settings.get("ReconfigFlags").is_some_and(|it| keeps(it))
            && wanted.setting("ReconfigFlags").is_some_and(keeps);
        let state_in = |declared: &Declared, name: &str| {
            Some(declared.partitions.get(name)?.get("State").unwrap_or("UP").to_ascii_uppercase())
        };
        for (name, now) in &self.partition_states {
            let Some(next) = state_in(wanted, name) else { continue };
            let is_new = state_in(&files.installed.main, name).is_some_and(|old| old != next);
            if now == "UP" && next != "UP" && !is_new && !is_kept {
                warnings
                    .push(format!("the partition {name} is UP, and will be {next} again, as its line says"));
            }
            if now == "UP" || next == "INACTIVE" || *now == next {
                continue;
            }
            let cause =
                format!("the partition {name} is {now}, and would be {next} once Slurm reads the new files");
            ensure!(
                !files.leaving.partitions.contains(name),
                BadInput(format!(
                    "{cause}, since it is leaving and still in use; move or cancel its jobs and reservations, or let \
                     them run with `scontrol update PartitionName={name} State=DRAIN`"
                ))
            );
            // The config may change a State that it gave, and an earlier step may have closed the partition.
            let is_our_doing = state_in(&files.installed.main, name).is_some_and(|old| {
                old == *now || (now == "DRAIN" && trial::so_far(files.folder).closed.contains(name))
            });
            warnings
                .extend(is_our_doing.then(|| format!("the partition {name} is {now}, and will be {next}")));
            ensure!(
                is_kept || is_our_doing,
                BadInput(format!(
                    "{cause}; to keep it so, put State={now} in its line of your own file, or `options.State = \"{now}\"` \
                     in its table of the config; or run `scontrol update PartitionName={name} State={next}`"
                ))
            );
        }
        Ok(())
    }

    fn still_open(&self, leaving: &Leaving) -> Leaving {
        let lacks_mark = |node: &Node| node.cloud && !node.has_feature(OLD_SHAPE);
        let mut open = leaving.clone();
        open.dropped_nodes.retain(|name| self.nodes.get(name).is_some_and(can_be_drained));
        open.reshaped_nodes
            .retain(|name| self.nodes.get(name).is_some_and(|it| can_be_drained(it) || lacks_mark(it)));
        open.partitions.retain(|name| self.partitions.contains(&(name.clone(), true)));
        open
    }

    fn closed_in_vain(&self, config: &Config, leaving: &Leaving) -> Vec<String> {
        let closed = self.nodes.iter().filter(|(name, node)| {
            (node.has_feature(OLD_SHAPE) || is_the_sites_and_drained(config, name, node))
                && !leaving.has_node(name)
        });
        closed.map(|(name, _)| name.clone()).collect()
    }

    /// The jobs that a reload on the `wanted` files would kill, because those were changed by other hands.
    fn blockers(&self, wanted: &Declared, reload: Reload) -> Vec<String> {
        let lost = Leaving::lost(&self.nodes, &self.partitions, wanted);
        let mut blockers = in_the_way(&lost, &self.claims, &self.reservations);

        let select = wanted.setting("SelectType").zip(self.settings.get("SelectType"));
        let selects_anew = select.is_some_and(|(new, old)| !new.eq_ignore_ascii_case(old));
        for Claim { job, awaits_boot, .. } in &self.claims {
            if *awaits_boot && reload == Reload::Restart {
                blockers.push(format!(
                    "job {job} is an srun or salloc whose nodes are booting, which a restart would end"
                ));
            } else if selects_anew && blockers.is_empty() {
                blockers
                    .push(format!("job {job}, and any other, would be lost with the change of SelectType"));
            }
        }
        blockers
    }
}

/// We have drained it, and no reconciler will undo that.
fn is_the_sites_and_drained(config: &Config, name: &str, node: &Node) -> bool {
    node.drained
        && node.reason == Some(drain_reason())
        && config.node_set_of(name).is_none()
        && !is_dropped(config, name, node)
}

/// A drain would take a job off a node that is still to boot, and would replace an administrator's reason.
fn can_be_drained(node: &Node) -> bool {
    let takes_jobs = !node.drained && node.activity != Activity::Down;
    takes_jobs && (node.power == Power::On || (node.power == Power::Off && !node.has_job()))
}

fn set_marks<'a>(
    slurm: &Client,
    nodes: &BTreeMap<String, Node>,
    names: impl Iterator<Item = &'a String>,
    marked: bool,
) -> Result<()> {
    let mut by_features: BTreeMap<String, Vec<&String>> = BTreeMap::new();
    for name in names {
        let others = nodes[name].features.split(',').filter(|it| *it != OLD_SHAPE && !it.is_empty());
        let features: Vec<_> = others.chain(marked.then_some(OLD_SHAPE)).collect();
        by_features.entry(features.join(",")).or_default().push(name);
    }
    by_features.iter().try_for_each(|(features, names)| slurm.set_features(names, features))
}

fn cluster_wide(files: &Files) -> Vec<String> {
    let ours = Declared::of(&genconf::read_lines(&files.generated.main().text(), ""));
    let is_new = |(key, value): &&(String, String)| files.installed.main.setting(key) != Some(value);
    let keys = ours.all_settings().filter(|_| files.target.fragment).filter(is_new);
    keys.map(|(key, _)| key.clone()).collect()
}

fn refuse_to_move_state(files: &Files, is_running: bool) -> Result<()> {
    const KEY: &str = "StateSaveLocation";
    let (Some(old), Some(new)) = (files.installed.main.setting(KEY), files.generated.main().setting(KEY))
    else {
        return Ok(());
    };
    let has_jobs = |folder: &str| Path::new(folder.trim_matches('"')).join("job_state").exists();
    if Path::new(old) != Path::new(new.trim_matches('"')) && has_jobs(old) && (is_running || !has_jobs(new)) {
        bail!(BadInput(format!(
            "{KEY} would move from {old} to {new}, and Slurm forget every job; stop slurmctld, copy the files \
             there with `cp -a`, and apply again"
        )));
    }
    Ok(())
}

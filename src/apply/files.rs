//! The files that the config calls for, less the harm that they would do to jobs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use azbatch_azure::hardware::{self, Lookup};
use azbatch_core::config::Config;
use azbatch_core::genconf::{self, Claim, Declared, Generated, Hardware, Installed, Leaving, Target};
use azbatch_core::model::Node;
use azbatch_slurm::folder::Folder;
use azbatch_slurm::{Reservation, installation};

const MOST_SHOWN: usize = 20;

/// The lines of slurm.conf that keys of the config decide, other than `settings`.
const FROM_CONFIG: [&str; 7] = [
    "NodeName",
    "PartitionName",
    "SlurmctldHost",
    "SuspendTime",
    "SuspendExcNodes",
    "ResumeTimeout",
    "SuspendTimeout",
];

pub(crate) struct Files<'a> {
    pub folder: &'a Folder,
    pub target: Target,
    pub generated: Generated,
    pub installed: Installed,
    pub leaving: Leaving,
}

impl<'a> Files<'a> {
    pub fn new(config: &Config, hardware: &[Hardware], folder: &'a Folder, target: Target) -> Result<Self> {
        let generated = genconf::generate(config, hardware, &target).map_err(|it| config.reject(it))?;
        let installed = folder.installed(generated.main().kind)?;
        let mut files = Files { folder, target, generated, installed, leaving: Leaving::default() };
        if !files.installed.main.nodes.is_empty() || !files.installed.main.partitions.is_empty() {
            files.leaving = Leaving::between(&files.installed.main, &files.declared()?);
        }
        Ok(files)
    }

    /// All that Slurm would know from these files and the site's.
    pub fn declared(&self) -> Result<Declared> {
        Ok(Declared::of(&self.folder.lines_with(&self.target.site, self.generated.main())?))
    }

    pub fn keep(&mut self, kept: &Leaving) {
        genconf::keep(&mut self.generated.files, &self.installed, &self.leaving, kept);
    }
}

/// Says so if the installed file has other nodes, partitions or settings than the config gives. Azure is not
/// asked, so it says nothing where a size is known only there.
pub(crate) fn stale_file(config: &Config) -> Option<String> {
    let folder = installation::slurm_folder(config);
    let target = installation::target(config, &folder, folder.has_sites_own().ok()?, &mut Vec::new()).ok()?;
    let hardware = hardware::of_sources(config, Lookup::Offline).ok()?.hardware;
    let generated = genconf::generate(config, &hardware, &target).ok()?;
    let follows_config = |line: &&str| {
        let key = line.split('=').next().unwrap_or_default();
        config.slurm.settings.get(key).is_some() || FROM_CONFIG.contains(&key)
    };
    let lines = |text: &str| text.lines().filter(follows_config).map(str::to_owned).collect::<BTreeSet<_>>();
    let (new, old) = (generated.main(), folder.read(generated.main().kind).ok()??);
    (lines(&new.text()) != lines(&String::from_utf8_lossy(&old)))
        .then(|| format!("{} is not what the config calls for", folder.path(new.kind).display()))
}

/// What has left the config and is still in the installed files. Azure is not asked.
pub(crate) fn leaving(config: &Config) -> Result<Leaving> {
    let folder = installation::slurm_folder(config);
    let target = installation::target(config, &folder, folder.has_sites_own()?, &mut Vec::new())?;
    let hardware = hardware::of_sources(config, Lookup::Offline)?.hardware;
    Ok(Files::new(config, &hardware, &folder, target)?.leaving)
}

/// A reservation needs what a pending job that names its nodes does.
fn claim_of(Reservation { nodes, partition, .. }: &Reservation) -> Claim {
    Claim { required_nodes: nodes.clone(), partitions: vec![partition.clone()], ..Claim::default() }
}

pub(crate) fn all_claims(jobs: &[Claim], reservations: &[Reservation]) -> Vec<Claim> {
    jobs.iter().cloned().chain(reservations.iter().map(claim_of)).collect()
}

/// Names the jobs and reservations that need some of `leaving`.
pub(crate) fn in_the_way(leaving: &Leaving, jobs: &[Claim], reservations: &[Reservation]) -> Vec<String> {
    let describe = |reservation: &Reservation| {
        let (name, needed) = (&reservation.name, leaving.needed_by(&[claim_of(reservation)]));
        let what = Some(needed.describe()).filter(|_| !needed.is_empty())?;
        let way_out = way_out(&needed, "Nodes=NAMES", "PartitionName=NAME");
        Some(format!(
            "reservation {name} needs {what}; to move it: scontrol update ReservationName={name} {way_out}; \
             to delete it: scontrol delete ReservationName={name}"
        ))
    };
    jobs_in_the_way(leaving, jobs).into_iter().chain(reservations.iter().filter_map(describe)).collect()
}

/// Names the jobs that need some of `leaving`. A pending one may wait for ever, so its line has the way out.
fn jobs_in_the_way(leaving: &Leaving, claims: &[Claim]) -> Vec<String> {
    let describe = |claim: &Claim| {
        let (job, needed) = (&claim.job, leaving.needed_by(std::slice::from_ref(claim)));
        let what = Some(needed.describe()).filter(|_| !needed.is_empty())?;
        let way_out = way_out(&needed, "ReqNodeList=", "Partition=NAME");
        Some(match claim.pending {
            true => format!(
                "job {job} is pending and needs {what}; to move it: scontrol update JobId={job} {way_out}"
            ),
            false => format!("job {job} is using {what}"),
        })
    };
    let mut lines: Vec<_> = claims.iter().filter_map(describe).collect();
    if lines.len() > MOST_SHOWN {
        let more = lines.drain(MOST_SHOWN..).count();
        lines.push(format!("{more} more job(s) are in the way"));
    }
    lines
}

fn way_out(needed: &Leaving, for_nodes: &str, for_partitions: &str) -> String {
    let ways =
        [(needed.nodes().next().is_some(), for_nodes), (!needed.partitions.is_empty(), for_partitions)];
    Vec::from_iter(ways.into_iter().filter_map(|(applies, way)| applies.then_some(way))).join(" ")
}

/// Names the pending jobs that only leaving nodes could run. Those nodes take no new job, so keeping them is no use.
pub(crate) fn stranded_jobs(
    claims: &[Claim],
    nodes: &BTreeMap<String, Node>,
    wanted: &Declared,
) -> Option<String> {
    let jobs = genconf::stranded(claims, nodes, wanted);
    let shown = Vec::from_iter(jobs.iter().take(MOST_SHOWN).map(|claim| claim.job.as_str())).join(", ");
    let more = jobs.len().checked_sub(MOST_SHOWN + 1).map(|more| format!(" and {} more", more + 1));
    (!jobs.is_empty()).then(|| {
        format!(
            "no nodes will be left that can run the pending job(s) {shown}{}; they stay pending until they are \
             changed with `scontrol update`, or the nodes come back",
            more.unwrap_or_default()
        )
    })
}

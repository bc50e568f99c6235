//! The files of a Shipyard configuration folder.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::yaml::{Document, Place};
use azbatch_core::model::BadInput;

const LARGEST_FILE: u64 = 1 << 20;

pub(super) struct Folder {
    pub path: PathBuf,
    slurm: Document,
    file_systems: Document,
    global: Document,
    credentials: Document,
    /// A file holds one pool, so a cluster of several has several files, under any names.
    pools: Vec<Document>,
}

impl Folder {
    pub fn read(path: &Path) -> Result<Folder> {
        let entries = path.read_dir().map_err(|error| {
            BadInput(format!(
                "cannot read {}: {error}; name the folder that holds slurm.yaml",
                path.display()
            ))
        })?;
        let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        let is_yaml = |file: &Path| {
            file.extension()
                .is_some_and(|end| ["yaml", "yml", "json"].iter().any(|it| end.eq_ignore_ascii_case(it)))
        };
        files.retain(|file| is_yaml(file) && file.is_file());
        files.sort();

        let read = |file: &Path| {
            azbatch_sys::fs::read_text(file, LARGEST_FILE).map_err(|error| BadInput(format!("{error:#}")))
        };
        let stem = |file: &Path| file.file_stem().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let named = |name: &str| match files.iter().find(|file| stem(file) == name) {
            Some(file) => Document::parse(file, &read(file)?),
            None => Ok(Document::empty()),
        };
        let slurm = named("slurm")?;
        if !slurm.root().get("slurm").exists() {
            let fix = "name the folder of a Slurm cluster, or use `slurm-azbatch init` for plain pools";
            return Err(
                BadInput(format!("{} has no slurm.yaml with a `slurm:` key; {fix}", path.display())).into()
            );
        }
        let mut pools = Vec::new();
        for file in &files {
            match read(file) {
                Ok(text) if text.contains("pool_specification") => pools.push(Document::parse(file, &text)?),
                Err(error) if stem(file).starts_with("pool") => return Err(error.into()),
                _ => {}
            }
        }
        Ok(Folder {
            path: std::path::absolute(path)?,
            slurm,
            file_systems: named("fs")?,
            global: named("config")?,
            credentials: named("credentials")?,
            pools,
        })
    }

    pub fn slurm(&self) -> Place<'_> {
        self.slurm.root().get("slurm")
    }

    pub fn file_systems(&self) -> Place<'_> {
        self.file_systems.root().get("remote_fs")
    }

    pub fn credentials(&self) -> Place<'_> {
        self.credentials.root().get("credentials")
    }

    /// The `pool_specification` with this id, in any letter case.
    pub fn pool(&self, id: &str) -> Option<Place<'_>> {
        let mut pools = self.pools.iter().map(|file| file.root().get("pool_specification"));
        pools.find(|pool| pool.get("id").text_if(|its| its.eq_ignore_ascii_case(id)).is_some())
    }

    fn without_credentials(&self) -> impl Iterator<Item = Place<'_>> {
        [&self.slurm, &self.file_systems, &self.global].into_iter().chain(&self.pools).map(Document::root)
    }

    pub fn placeholders(&self) -> Vec<String> {
        let roots = self.without_credentials().chain([self.credentials.root()]);
        roots.flat_map(|root| root.placeholders()).map(|at| at.to_string()).collect()
    }

    /// Call it last: a key is left behind if nothing has used it by then.
    pub fn left_behind(&self) -> Vec<String> {
        self.without_credentials().flat_map(|root| root.unused()).map(|at| at.to_string()).collect()
    }
}

/// Stands where Shipyard's files have a placeholder and our config needs a value. Azure knows no such name.
pub(super) const STAND_IN: &str = "fillmein";

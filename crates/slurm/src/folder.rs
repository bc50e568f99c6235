//! Slurm's folder: what the site and we have there, and how it would change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use azbatch_core::genconf::{self, Declared, File, FileKind, Generated, Installed, Line, SiteFiles};
use azbatch_core::model::BadInput;
use azbatch_sys::fs;

const LARGEST_FILE: u64 = 64 << 20;
/// Files that include each other would otherwise be read for ever.
const MOST_INCLUDES: usize = 1000;

pub struct Folder(pub PathBuf);

/// A file that is not as it should be.
#[derive(Clone, PartialEq)]
pub struct FileChange {
    pub path: PathBuf,
    pub old: Option<Vec<u8>>,
    pub new: Vec<u8>,
}

impl Folder {
    pub fn path(&self, kind: FileKind) -> PathBuf {
        self.0.join(kind.name())
    }

    /// One of Slurm's files, if it is there. Slurm takes any bytes in a comment, so these are not decoded.
    pub fn read(&self, kind: FileKind) -> Result<Option<Vec<u8>>> {
        let path = self.path(kind);
        path.exists().then(|| fs::read_bytes(&path, LARGEST_FILE)).transpose()
    }

    /// Whether a person wrote the slurm.conf here, and not gen-conf.
    pub fn has_sites_own(&self) -> Result<bool> {
        Ok(self.read(FileKind::Slurm)?.is_some_and(|bytes| File::is_the_sites(&bytes)))
    }

    /// The lines of the site's own slurm.conf and of the files that it includes, apart from our fragment.
    pub fn sites_lines(&self) -> Result<Vec<Line>> {
        match self.read(FileKind::Slurm)?.filter(|bytes| File::is_the_sites(bytes)) {
            Some(bytes) => self.with_includes(&String::from_utf8_lossy(&bytes), &self.path(FileKind::Slurm)),
            None => Ok(Vec::new()),
        }
    }

    /// The same of any slurm.conf, whoever wrote it.
    pub fn all_lines(&self) -> Result<Vec<Line>> {
        lines_of(&self.path(FileKind::Slurm))
    }

    pub fn site_files(&self, fragment: bool) -> Result<SiteFiles> {
        let own = |kind| {
            self.with_includes(
                &genconf::split_shared(&self.read(kind)?.unwrap_or_default()).0,
                &self.path(kind),
            )
        };
        Ok(SiteFiles {
            slurm_conf: if fragment { self.sites_lines()? } else { Vec::new() },
            gres: own(FileKind::Gres)?,
            topology: own(FileKind::Topology)?,
            topology_yaml: Some(self.0.join("topology.yaml"))
                .filter(|it| it.exists())
                .map(|it| it.display().to_string()),
            folder: self.0.display().to_string(),
        })
    }

    /// Our own lines. `main` is slurm.conf or the fragment.
    pub fn installed(&self, main: FileKind) -> Result<Installed> {
        let ours = |kind| -> Result<_> {
            Ok(genconf::read_lines(
                &genconf::split_shared(&self.read(kind)?.unwrap_or_default()).1,
                kind.name(),
            ))
        };
        let text = self.read(main)?.filter(|bytes| !File::is_the_sites(bytes)).unwrap_or_default();
        Ok(Installed {
            main: Declared::of(&genconf::read_lines(&String::from_utf8_lossy(&text), main.name())),
            gres: ours(FileKind::Gres)?,
            topology: ours(FileKind::Topology)?,
        })
    }

    /// All the lines that Slurm would read from slurm.conf once `main` is installed.
    pub fn lines_with(&self, site: &SiteFiles, main: &File) -> Result<Vec<Line>> {
        let (before, after) = site.around_fragment();
        Ok([before, &self.with_includes(&main.text(), &self.path(main.kind))?, after].concat())
    }

    fn with_includes(&self, text: &str, file: &Path) -> Result<Vec<Line>> {
        let mut unread = genconf::read_lines(text, &file.display().to_string());
        unread.reverse();
        let (mut lines, mut cluster, mut includes) = (Vec::new(), String::new(), 0);
        while let Some(line) = unread.pop() {
            cluster = line.get("ClusterName").map_or(cluster, str::to_ascii_lowercase);
            // Slurm skips a name with a wildcard.
            if let Some(name) =
                line.declares("Include").filter(|it| !it.contains('*') && !genconf::is_our_include(&line))
            {
                includes += 1;
                if includes > MOST_INCLUDES {
                    bail!(BadInput(format!(
                        "{}: these files include each other; remove one Include",
                        line.place()
                    )));
                }
                let path = self.0.join(name.replace("%c", &cluster));
                let bytes = fs::read_bytes(&path, LARGEST_FILE).map_err(|error| {
                    BadInput(format!("{}: {error:#}; correct the name, or remove the line", line.place()))
                })?;
                let included =
                    genconf::read_lines(&String::from_utf8_lossy(&bytes), &path.display().to_string());
                unread.extend(included.into_iter().rev());
            }
            lines.push(line);
        }
        Ok(lines)
    }

    /// What installing `generated` would change, in the order in which to write it.
    pub fn changes(&self, generated: &Generated) -> Result<Vec<FileChange>> {
        // cgroup.conf governs every node, so a site that keeps its own slurm.conf keeps that too.
        let is_fragment = generated.main().kind == FileKind::Fragment;
        let mut changes = Vec::new();
        for file in generated.files.iter().filter(|file| !(is_fragment && file.kind == FileKind::Cgroup)) {
            let old = self.read(file.kind)?;
            if let Some(new) = file.over(old.as_deref()) {
                changes.push(FileChange { path: self.path(file.kind), old, new });
            }
        }
        Ok(changes)
    }
}

/// The lines of any of Slurm's files, and of the files that it includes, apart from our fragment.
pub(crate) fn lines_of(file: &Path) -> Result<Vec<Line>> {
    let bytes = fs::read_bytes(file, LARGEST_FILE)?;
    Folder(file.parent().unwrap_or(file).to_owned()).with_includes(&String::from_utf8_lossy(&bytes), file)
}

impl FileChange {
    pub fn diff(&self) -> String {
        let name = self.path.to_string_lossy();
        let [old, new] = [self.old.as_deref().unwrap_or_default(), &self.new].map(String::from_utf8_lossy);
        let difference = similar::TextDiff::from_lines(&old, &new);
        difference
            .unified_diff()
            .header(if self.old.is_some() { &name } else { "/dev/null" }, &name)
            .to_string()
    }
}

/// Replaces each file atomically. Every backup is made before any file is replaced.
pub fn install(changes: &[FileChange]) -> Result<()> {
    for FileChange { path, old, .. } in changes {
        let Some(old) = old else { continue };
        fs::write_atomic(&path.with_extension("conf.bak"), old, mode_of(path))?;
        // The next run replaces the backup, and a file that a person wrote cannot be generated again.
        let original = path.with_extension("conf.orig");
        if path.ends_with(FileKind::Slurm.name()) && File::is_the_sites(old) && !original.exists() {
            fs::write_atomic(&original, old, mode_of(path))?;
        }
    }
    changes.iter().try_for_each(|change| fs::write_atomic(&change.path, &change.new, mode_of(&change.path)))
}

pub fn mode_of(path: &Path) -> u32 {
    path.metadata().map_or(0o644, |file| file.mode() & 0o777)
}

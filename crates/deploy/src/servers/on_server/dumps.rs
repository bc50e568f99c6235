//! The folder of saved accounting databases. They are numbered, so that a wrong clock cannot reorder them.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const GENERATIONS: usize = 7;

/// Has `write` fill a new generation. The oldest goes only when the new one is whole and on the disk.
pub fn add(folder: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let older = list(folder)?;
    let number = older.first().map_or(Some(1), |(newest, _)| newest.checked_add(1));
    let path = folder.join(format!("accounting-{}.sql", number.context("the dumps' numbers have run out")?));
    // The name is fixed, so that a draft which a crash left behind is used again.
    let draft = folder.join("draft");
    let save = || {
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        write(&draft)?;
        ensure!(is_whole(&draft)?, "the dump is cut off; are the data disks full?");
        File::open(&draft)?.sync_all()?;
        fs::rename(&draft, &path)?;
        Ok(File::open(folder)?.sync_all()?)
    };
    save()
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .with_context(|| format!("cannot write {}", path.display()))?;

    let whole = older.iter().filter(|(_, old)| is_whole(old).unwrap_or(false));
    for (_, old) in whole.skip(GENERATIONS - 1) {
        fs::remove_file(old).with_context(|| format!("cannot remove {}", old.display()))?;
    }
    Ok(path)
}

/// The newest that is whole. `None` means that none was ever saved.
pub fn newest(folder: &Path) -> Result<Option<PathBuf>> {
    let all = list(folder)?;
    for (_, path) in &all {
        if is_whole(path).with_context(|| format!("cannot read {}", path.display()))? {
            return Ok(Some(path.clone()));
        }
        log::warn!("{} is cut off, and is passed over", path.display());
    }
    ensure!(
        all.is_empty(),
        "every dump in {} is cut off; move them away to start with an empty database",
        folder.display()
    );
    Ok(None)
}

/// The newest first.
fn list(folder: &Path) -> Result<Vec<(u64, PathBuf)>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let numbered = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        Some((name.to_str()?.strip_prefix("accounting-")?.strip_suffix(".sql")?.parse().ok()?, entry.path()))
    };
    let entries = entries.with_context(|| format!("cannot list {}", folder.display()))?;
    let mut all: Vec<_> = entries.iter().filter_map(numbered).collect();
    all.sort_by(|a, b| b.cmp(a));
    Ok(all)
}

/// mariadb-dump writes this last line only when it has succeeded.
fn is_whole(path: &Path) -> Result<bool> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut end = vec![0; length.min(100) as usize];
    file.read_exact_at(&mut end, length.saturating_sub(100))?;
    Ok(String::from_utf8_lossy(&end)
        .trim_end()
        .lines()
        .next_back()
        .is_some_and(|line| line.starts_with("-- Dump completed")))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    const WHOLE: &str = "INSERT INTO t VALUES (1);\n-- Dump completed on 2026-12-30  3:00:01\n";

    fn save(folder: &Path, text: &str) -> Result<PathBuf> {
        add(folder, |draft| Ok(fs::write(draft, text)?))
    }

    fn numbers(folder: &Path) -> Vec<u64> {
        list(folder).unwrap().into_iter().map(|(number, _)| number).collect()
    }

    #[test]
    fn seven_are_kept_and_a_failed_or_cut_off_dump_pushes_none_out() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        assert_eq!(newest(folder).unwrap(), None);
        let saved: Vec<_> = (0..11).map(|_| save(folder, WHOLE).unwrap()).collect();
        assert_eq!(saved[10].metadata().unwrap().mode() & 0o777, 0o600);

        assert!(save(folder, "").is_err() && save(folder, &WHOLE[..20]).is_err());
        assert!(add(folder, |draft| fs::write(draft, WHOLE).map(|()| anyhow::bail!("exit 2"))?).is_err());
        assert_eq!(numbers(folder), [11, 10, 9, 8, 7, 6, 5]);
        assert_eq!(fs::read_dir(folder).unwrap().count(), 7);
        assert_eq!(newest(folder).unwrap().as_ref(), saved.last());
    }

    #[test]
    fn a_dump_that_was_damaged_later_is_neither_restored_nor_counted() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        fs::write(save(folder, WHOLE).unwrap(), "").unwrap();
        assert!(newest(folder).unwrap_err().to_string().contains("every dump"));

        let saved: Vec<_> = (0..7).map(|_| save(folder, WHOLE).unwrap()).collect();
        fs::write(&saved[6], &WHOLE[..20]).unwrap();
        assert_eq!(newest(folder).unwrap().as_ref(), Some(&saved[5]));
        save(folder, WHOLE).unwrap();
        assert!(saved[0].exists());
    }

    #[test]
    fn a_missing_folder_is_not_taken_for_one_without_dumps() {
        let missing = tempfile::tempdir().unwrap().path().join("unmounted");
        assert!(newest(&missing).is_err() && save(&missing, WHOLE).is_err());
    }
}

//! The whole output of start tasks that failed. It would crowd the history, which gets only a digest.

use std::path::Path;

use anyhow::Result;

use azbatch_core::digest::sha256_hex;
use azbatch_core::model::event::VmRef;
use azbatch_sys::fs::StateDir;

const FOLDER: &str = "boot-logs";
const MOST_KEPT: usize = 200;

/// The names sort by age. A VM's id is Azure's text, so it is kept out of them.
fn file_of(vm: &VmRef) -> String {
    format!("{:013}-{:.16}.log", vm.allocated.unwrap_or_default().0, sha256_hex(vm.id.as_bytes()))
}

pub fn save(state_dir: &Path, vm: &VmRef, output: &str) -> Result<()> {
    let folder = StateDir::open(state_dir)?.subdir(FOLDER)?;
    let mut names =
        Vec::from_iter(folder.path().read_dir()?.flatten().flat_map(|it| it.file_name().into_string()));
    names.sort_unstable();
    names.iter().rev().skip(MOST_KEPT - 1).try_for_each(|name| folder.remove(name))?;
    folder.write(file_of(vm), output, 0o600)
}

pub fn read(state_dir: &Path, vm: &VmRef) -> Result<Option<String>> {
    let bytes = StateDir::open(state_dir)?.subdir(FOLDER)?.read(&file_of(vm))?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use azbatch_core::model::Time;

    #[test]
    fn only_the_newest_are_kept() {
        let dir = tempfile::tempdir().unwrap();
        let vm = |nth: usize| VmRef {
            pool: "a".into(),
            id: format!("../{nth}"),
            allocated: Some(Time(nth as i64)),
        };
        (0..=MOST_KEPT).for_each(|nth| save(dir.path(), &vm(nth), &nth.to_string()).unwrap());
        assert_eq!([0, 1].map(|nth| read(dir.path(), &vm(nth)).unwrap()), [None, Some("1".into())]);
    }
}

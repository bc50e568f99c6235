//! Decides what to do with the data disks. Only a disk that is blank is ever written to.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

/// The label of our file system, and the name of our array.
pub const LABEL: &str = "azbatch";

const ARRAY_MEMBER: &str = "linux_raid_member";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Blank,
    /// A file system or an array that we made, or one disk of it.
    Ours {
        kind: String,
        uuid: String,
    },
    /// Anything else, described for the administrator.
    Foreign(String),
}

impl Content {
    /// From what `blkid --probe --output export` printed.
    pub fn from_signature(listing: &str) -> Self {
        let field = |key: &str| listing.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        // mdadm puts the host's name before the array's.
        let label = field("LABEL").and_then(|label| label.rsplit(':').next());
        match (field("TYPE"), field("UUID"), field("PTTYPE")) {
            (Some(kind), Some(uuid), None) if label == Some(LABEL) => {
                Self::Ours { kind: kind.into(), uuid: uuid.into() }
            }
            (_, _, Some(table)) => Self::Foreign(format!("a {table} partition table")),
            (kind, ..) => {
                Self::Foreign(format!("{} that slurm-azbatch did not make", kind.unwrap_or("data")))
            }
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Plan {
    Create,
    /// The disks are an array. What is on that is decided in the same way.
    Assemble,
    /// `new` are blank disks by which a btrfs grows.
    Keep {
        kind: String,
        uuid: String,
        new: Vec<PathBuf>,
    },
}

pub fn plan(disks: &[(PathBuf, Content)]) -> Result<Plan> {
    let (mut ours, mut blank) = (None, Vec::new());
    for (disk, content) in disks {
        match content {
            Content::Blank => blank.push(disk.clone()),
            Content::Ours { kind, uuid } => ensure!(
                *ours.get_or_insert((kind, uuid)) == (kind, uuid),
                "{} belongs to another set of disks than those before it; no disk was changed",
                disk.display()
            ),
            Content::Foreign(what) => bail!(
                "{} holds {what}, so no disk was changed; attach an empty disk in its place",
                disk.display()
            ),
        }
    }
    let Some((kind, uuid)) = ours else { return Ok(Plan::Create) };
    if let Some(disk) = blank.first().filter(|_| kind != "btrfs") {
        bail!("{} is new, and only btrfs can grow by a disk; set the number of disks back", disk.display());
    }
    Ok(if kind == ARRAY_MEMBER {
        Plan::Assemble
    } else {
        Plan::Keep { kind: kind.clone(), uuid: uuid.clone(), new: blank }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BTRFS: &str = "LABEL=azbatch\nUUID=1\nUUID_SUB=9\nTYPE=btrfs\n";
    const MEMBER: &str = "UUID=2\nLABEL=demo-nfs:azbatch\nTYPE=linux_raid_member\n";

    fn plan_for(signatures: &[&str]) -> Result<Plan> {
        let content =
            |text: &str| if text.is_empty() { Content::Blank } else { Content::from_signature(text) };
        let disks =
            signatures.iter().enumerate().map(|(lun, text)| (format!("lun{lun}").into(), content(text)));
        plan(&disks.collect::<Vec<_>>())
    }

    #[test]
    fn a_file_system_is_made_only_when_every_disk_is_blank() {
        assert_eq!(plan_for(&["", ""]).unwrap(), Plan::Create);
        assert_eq!(plan_for(&[MEMBER, MEMBER]).unwrap(), Plan::Assemble);
        let grown = Plan::Keep { kind: "btrfs".into(), uuid: "1".into(), new: vec!["lun1".into()] };
        assert_eq!(plan_for(&[BTRFS, ""]).unwrap(), grown);
    }

    #[test]
    fn the_disk_that_does_not_fit_is_named() {
        let other_set = BTRFS.replace("UUID=1", "UUID=3");
        for disks in [
            ["", "UUID=1\nTYPE=ext4\n"],
            ["", "PTTYPE=gpt\n"],
            [BTRFS, &other_set],
            [MEMBER, ""],
            [BTRFS, MEMBER],
        ] {
            assert!(plan_for(&disks).unwrap_err().to_string().starts_with("lun1 "), "{disks:?}");
        }
    }
}

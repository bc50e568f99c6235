//! `scontrol update`.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::client::Client;
use azbatch_core::hostlist;
use azbatch_core::model::{JobUpdate, NodeUpdate};

/// Linux takes 128 KiB in one argument. This many names of the longest kind stay under that.
const NAMES_PER_CALL: usize = 500;
const JOBS_PER_CALL: usize = 200;
/// Slurm makes the change, and then gives this error for a job that its partition would not start.
const DONE_BUT_CANNOT_START: &str = "Requested partition configuration not available now";
const TEXT_LIMIT: usize = 1000;

pub(super) fn nodes(client: &Client, names: &[String], update: &NodeUpdate) -> Result<()> {
    if let NodeUpdate::SetAddresses(addresses) = update {
        ensure!(addresses.len() == names.len(), "each node needs exactly one address");
    }
    let state = |state: &str| format!("State={state}");
    in_chunks(client, names, |chunk| match update {
        NodeUpdate::SetAddresses(addresses) => {
            let addresses: Vec<_> = addresses[chunk].iter().map(ToString::to_string).collect();
            vec![format!("NodeAddr={}", addresses.join(","))]
        }
        NodeUpdate::ResetAddress => vec![format!("NodeAddr={}", hostlist::compress(&names[chunk]))],
        NodeUpdate::Drain(reason) => vec![state("DRAIN"), text_setting("Reason", reason)],
        NodeUpdate::Undrain => vec![state("UNDRAIN")],
        NodeUpdate::Idle => vec![state("IDLE")],
        NodeUpdate::Comment(text) => vec![format!("Comment={}", one_line(text))],
        NodeUpdate::Down(reason) => vec![state("DOWN"), text_setting("Reason", reason)],
        NodeUpdate::Resume => vec![state("RESUME")],
        NodeUpdate::PowerUp => vec![state("POWER_UP")],
        NodeUpdate::PowerDownWhenIdle => vec![state("POWER_DOWN_ASAP")],
        NodeUpdate::PowerDownForce => vec![state("POWER_DOWN_FORCE")],
    })
}

pub(super) fn jobs(client: &Client, jobs: &[String], update: &JobUpdate) -> Result<()> {
    let results = jobs.chunks(JOBS_PER_CALL).map(|chunk| {
        let list = chunk.join(",");
        let set = |setting: &str| client.scontrol(&["update", &format!("JobId={list}"), setting]);
        let result = match update {
            JobUpdate::AdminComment(text) => set(&format!("AdminComment={}", one_line(text))),
            JobUpdate::StartNow => set("StartTime=now"),
            JobUpdate::Hold => client.scontrol(&["uhold", &list]),
            JobUpdate::HoldAsAdmin => client.scontrol(&["hold", &list]),
            JobUpdate::Exclude(nodes) => set(&format!("ExcNodeList={nodes}")),
            JobUpdate::Release => client.scontrol(&["release", &list]),
        };
        match result {
            Err(error) if error.to_string().contains(DONE_BUT_CANNOT_START) => Ok(()),
            result => result.map(drop).with_context(|| format!("cannot update job {list}")),
        }
    });
    results.reduce(Result::and).unwrap_or(Ok(()))
}

/// A chunk that fails does not stop the later ones. scontrol treats the nodes of one call in the same way.
fn in_chunks(
    client: &Client,
    names: &[String],
    settings: impl Fn(Range<usize>) -> Vec<String>,
) -> Result<()> {
    let mut outcome = Ok(());
    for start in (0..names.len()).step_by(NAMES_PER_CALL) {
        let chunk = start..names.len().min(start + NAMES_PER_CALL);
        let list = hostlist::compress(&names[chunk.clone()]);
        let (target, settings) = (format!("NodeName={list}"), settings(chunk));
        let arguments: Vec<_> =
            ["update", &target].into_iter().chain(settings.iter().map(String::as_str)).collect();
        let result = client.scontrol(&arguments).with_context(|| format!("cannot update the nodes {list}"));
        outcome = outcome.and(result.map(drop));
    }
    outcome
}

/// scontrol strips one pair of double quotes, so these keep any that the text has.
fn text_setting(key: &str, text: &str) -> String {
    format!("{key}=\"{}\"", one_line(text))
}

fn one_line(text: &str) -> String {
    text.chars()
        .take(TEXT_LIMIT)
        .map(|character| if character.is_control() { ' ' } else { character })
        .collect()
}

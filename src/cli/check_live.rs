//! `slurm-azbatch check --live`: its options, its question and its output.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::{Outcome, print, print_json, progress};
use crate::check::Status;
use crate::check::live::{self, Audience, Note, Wishes};
use azbatch_core::config::Config;
use azbatch_core::model::{BadInput, span};
use azbatch_report::narrate::printable;

#[derive(clap::Args)]
#[group(id = "live-options")]
pub(super) struct Arguments {
    /// Instead, run a test job on at most two new VMs of this pool, which costs money
    #[arg(long, value_name = "POOL")]
    pub live: Option<String>,
    /// Do not ask before buying the VMs
    #[arg(long, requires = "live")]
    yes: bool,
    /// Run the job as this user, and test that the nodes know them
    #[arg(long, requires = "live", value_name = "NAME")]
    user: Option<String>,
    /// Submit the job here [default: the pool's partition with the lowest priority_tier]
    #[arg(long, requires = "live", value_name = "NAME")]
    partition: Option<String>,
    /// Save the results as JSON, without secrets or the names of accounts, hosts and users
    #[arg(long, requires = "live", value_name = "FILE")]
    save: Option<PathBuf>,
}

pub(super) fn run(config: &Config, pool: &str, arguments: &Arguments, json: bool) -> Result<Outcome> {
    arguments.save.as_deref().map(check_destination).transpose()?;
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    let terminal = Terminal { json, signals: SignalFd::with_flags(&signals, flags)? };
    let confirm = |cost: &str| {
        progress(cost);
        azbatch_sys::confirm::ask("Run the job?", arguments.yes)?;
        // Until now, a signal could simply end the program.
        Ok(signals.thread_block()?)
    };
    let wishes = Wishes { pool, user: arguments.user.as_deref(), partition: arguments.partition.as_deref() };
    let report = live::run(config, &wishes, confirm, &terminal)?;

    if report.nodes > 0 {
        terminal.write("\nWhere Azure's documentation is silent:");
        let (shown, not_shown): (Vec<_>, Vec<_>) =
            report.azure.iter().partition(|note| note.answer.is_some());
        shown.into_iter().chain(not_shown).for_each(|note| terminal.write(&describe(note)));
    }
    if let Some(file) = &arguments.save {
        azbatch_sys::fs::write_atomic(file, serde_json::to_string_pretty(&report)? + "\n", 0o644)?;
    }
    if json {
        print_json(&report)?;
    }
    let passed = report.stages.iter().all(|outcome| outcome.status != Status::Problem);
    Ok(if passed { Outcome::Done } else { Outcome::Drift })
}

/// A file that cannot be written is to be found before the money is spent.
fn check_destination(file: &Path) -> Result<()> {
    let mistake = || {
        BadInput(format!(
            "cannot write {}; give --save a file in a folder that you can write to",
            file.display()
        ))
    };
    let is_a_folder = file.file_name().is_none() || file.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(!is_a_folder && (file.is_file() || !file.exists()), mistake());
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty());
    tempfile::tempfile_in(folder.unwrap_or(Path::new("."))).map(drop).with_context(mistake)
}

fn describe(Note { question, answer, azure_code, not_shown, .. }: &Note) -> String {
    let code = azure_code.as_ref().map(|code| format!(" ({code})")).unwrap_or_default();
    let status = if answer.is_some() { "seen" } else { "not shown" };
    format!("{status:<11}{question}: {}{code}", answer.or(*not_shown).unwrap_or_default())
}

struct Terminal {
    /// Standard output is kept for the JSON.
    json: bool,
    signals: SignalFd,
}

impl Terminal {
    /// A reader that has gone is no reason to stop before the VMs are released.
    fn write(&self, line: &str) {
        if self.json { progress(line) } else { drop(print(&format!("{line}\n"))) }
    }
}

impl Audience for Terminal {
    fn show(&self, live::Outcome { stage, status, seconds, message, fix, .. }: &live::Outcome) {
        let time =
            seconds.map(|seconds| span(Duration::from_secs(seconds.round() as u64))).unwrap_or_default();
        let stage = format!("{stage:?}").to_lowercase();
        self.write(&format!("{:<9}{stage:<13}{time:>7}  {}", status.word(), printable(message)));
        fix.iter().for_each(|fix| self.say(&format!("fix: {fix}")));
    }

    fn say(&self, text: &str) {
        text.lines().for_each(|line| self.write(&format!("{:31}{}", "", printable(line))));
    }

    fn interrupts(&self) -> bool {
        self.signals.read_signal().is_ok_and(|signal| signal.is_some())
    }
}

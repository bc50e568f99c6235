//! `slurm-azbatch check`: tests the set-up, with a fix for each finding.

use std::path::Path;

use anyhow::Result;

use super::{Outcome, print, print_json};
use crate::check::{self, Finding, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    live: super::check_live::Arguments,
}

pub(super) fn run(config: Option<&Path>, arguments: &Arguments) -> Result<Outcome> {
    let config = azbatch_sys::config_file::load(config)?;
    if let Some(pool) = &arguments.live.live {
        return super::check_live::run(&config, pool, &arguments.live, arguments.json);
    }
    let findings = check::run(&config);
    let count = |status| findings.iter().filter(|finding| finding.status == status).count();
    let problems = count(Status::Problem);
    if arguments.json {
        print_json(&findings)?;
    } else {
        let (warnings, skipped) = (count(Status::Warning), count(Status::Skipped));
        let summary = format!("\n{problems} problem(s), {warnings} warning(s), {skipped} skipped\n");
        print(&(findings.iter().map(describe).collect::<String>() + &summary))?;
    }
    Ok(if problems == 0 { Outcome::Done } else { Outcome::Drift })
}

fn describe(Finding { check, subject, status, message, fix }: &Finding) -> String {
    let message = message.replace(char::is_control, " ");
    // A message about the config names the file itself.
    let text =
        if message.starts_with(&format!("{subject}:")) { message } else { format!("{subject}: {message}") };
    let fix = fix.as_ref().map(|fix| format!("{:22}fix: {fix}\n", "")).unwrap_or_default();
    format!("{:<9}{check:<13}{text}\n{fix}", status.word())
}

//! Manual pages and completions, made from the programs' own arguments, and checks for package scripts.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory, Subcommand};
use clap_complete::Shell;

use super::{Outcome, gen_conf, hook, node_agent};
use azbatch_core::model::ledger::Hook;
use azbatch_state::ledger::LedgerFile;

const CLOSING_SECTIONS: &str = "\
.SH EXIT STATUS
0 done, 1 failed, 2 wrong usage or bad input, 3 a check found drift.
.SH SEE ALSO
.BR azbatch.toml (5),
.BR slurm-azbatch (8),
.BR gen-conf (8),
.BR node-agent (8),
.BR slurm.conf (5)
";

#[derive(Subcommand)]
pub(super) enum Verb {
    /// Write manual pages and completions below a `share` folder
    Documents { share: PathBuf },
    /// Warn if the ledger lists VMs
    WarnOfVms,
    /// Fail if the config does not load
    CheckConfig,
}

pub(super) fn run(config: Option<&Path>, verb: Verb, admin: Command) -> Result<Outcome> {
    match verb {
        Verb::Documents { share } => write_documents(&share, admin)?,
        Verb::WarnOfVms => warn_of_vms(config)?,
        Verb::CheckConfig => check_config(config)?,
    }
    Ok(Outcome::Done)
}

pub(super) fn print_completions(admin: &Command, shell: Shell) -> Result<Outcome> {
    super::print(&completions(admin, shell)).map(|()| Outcome::Done)
}

fn completions(command: &Command, shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut without_hidden_verbs(command), command.get_name(), &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// The completion generators would offer hidden verbs too, so those are taken out first.
fn without_hidden_verbs(command: &Command) -> Command {
    Command::new("program")
        .version(env!("CARGO_PKG_VERSION"))
        .args(command.get_arguments())
        .subcommands(command.get_subcommands().filter(|verb| !verb.is_hide_set()))
}

fn write_documents(share: &Path, admin: Command) -> Result<()> {
    let on_path = [admin, gen_conf::Arguments::command()];
    for command in &on_path {
        let name = command.get_name();
        for (shell, file) in [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Zsh, format!("zsh/site-functions/_{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
        ] {
            write(&share.join(file), completions(command, shell).as_bytes())?;
        }
    }
    // `suspend` is a shell's built-in, and has a page of that name already.
    let hooks = [Hook::Resume, Hook::Suspend, Hook::ResumeFail].map(hook::command);
    let hooks = hooks.into_iter().chain([super::prolog::command()]).map(|command| {
        let page = format!("slurm-azbatch-{}", command.get_name());
        command.display_name(page)
    });
    for command in on_path.into_iter().chain(hooks).chain([node_agent::Arguments::command()]) {
        let mut command = command.disable_help_subcommand(true);
        command.build();
        write_manuals(&command, &share.join("man/man8"))?;
    }
    Ok(())
}

/// One page for the command, and one for each verb below it.
fn write_manuals(command: &Command, folder: &Path) -> Result<()> {
    let manual = clap_mangen::Man::new(command.clone())
        .section("8")
        .source(concat!("slurm-azbatch ", env!("CARGO_PKG_VERSION")))
        .manual("Slurm on Azure Batch");
    let mut page = Vec::new();
    manual.render_title(&mut page)?;
    manual.render_name_section(&mut page)?;
    page.extend(synopsis(command).bytes());
    manual.render_description_section(&mut page)?;
    manual.render_options_section(&mut page)?;
    if command.has_subcommands() {
        manual.render_subcommands_section(&mut page)?;
    }
    if command.get_after_long_help().or(command.get_after_help()).is_some() {
        manual.render_extra_section(&mut page)?;
    }
    page.extend(CLOSING_SECTIONS.bytes());
    write(&folder.join(manual.get_filename()), &page)?;
    command
        .get_subcommands()
        .filter(|verb| !verb.is_hide_set())
        .try_for_each(|verb| write_manuals(verb, folder))
}

/// As in `--help`. The generator's own shows hidden arguments, and options as if they took no value.
fn synopsis(command: &Command) -> String {
    let usage = command.clone().render_usage().to_string().replace('-', "\\-");
    let forms: Vec<_> = usage.trim_start_matches("Usage:").lines().map(str::trim).collect();
    format!(".SH SYNOPSIS\n{}\n", forms.join("\n.br\n"))
}

fn write(path: &Path, content: &[u8]) -> Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// A running service keeps its last good config, and a restart would throw that away.
fn check_config(config: Option<&Path>) -> Result<()> {
    let advice = "slurm-azbatch.service is not restarted; correct the config, then restart it";
    azbatch_sys::config_file::load(config).map(drop).context(advice)
}

/// Needs neither a valid config nor the network: whoever removes the package may have neither left.
fn warn_of_vms(config: Option<&Path>) -> Result<()> {
    let state_dir = azbatch_sys::config_file::state_dir_of(config);
    let ledger =
        LedgerFile::new(&state_dir).read().context("cannot tell whether VMs still exist; look in Azure")?;
    let busy = ledger
        .pools
        .values()
        .filter(|pool| !pool.vms.is_empty() || pool.unsettled || pool.operation.is_some());
    let pools: Vec<_> = busy.map(|pool| format!("{} ({})", pool.pool_id, pool.vms.len())).collect();
    if !pools.is_empty() {
        log::warn!(
            "VMs still exist or are on their way, and Azure goes on billing them: {}. Install slurm-azbatch \
             again to release them, or resize those pools to zero. The ledger stays in {}",
            pools.join(", "),
            state_dir.display()
        );
    }
    Ok(())
}

//! Who may log in to a server. Keys alone cannot decide that, since users manage their own in the shared homes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::service;
use azbatch_node::host::files;
use azbatch_node::host::packages::Manager;
use azbatch_node::host::tool::Tool;

const MAIN_FILE: &str = "/etc/ssh/sshd_config";
const FOLDER: &str = "/etc/ssh/sshd_config.d";

/// From OpenSSH 9.8, failed logins shut out their whole machine. A user on a login node could then cut off the
/// administrator, whose connections come from there too.
const NO_PENALTIES_INSIDE: &str =
    "PerSourcePenaltyExemptList=10.0.0.0/8,172.16.0.0/12,192.168.0.0/16,100.64.0.0/10";

/// sshd adds up the lines of each kind, so the site can admit more people in a file of its own.
pub fn ensure(only: Option<&String>, removed: &[String]) -> Result<()> {
    let allowed = only.into_iter().map(|name| format!("AllowUsers {name}\n"));
    let denied = removed.iter().map(|name| format!("DenyUsers {name}\n"));
    let has_penalties = Tool::new("sshd").args(["-t", "-o", NO_PENALTIES_INSIDE]).succeeds()?;
    let exempt = has_penalties.then(|| format!("{NO_PENALTIES_INSIDE}\n"));
    let rules: String = allowed.chain(denied).chain(exempt).collect();
    let ours = format!("{FOLDER}/00-slurm-azbatch.conf");
    files::ensure(
        Path::new(&ours),
        format!("# Written by `slurm-azbatch cluster create`.\n{rules}").as_bytes(),
        0o644,
    )?;

    let main = fs::read_to_string(MAIN_FILE).with_context(|| format!("cannot read {MAIN_FILE}"))?;
    if let Some(text) = including(&main, &ours) {
        files::ensure(Path::new(MAIN_FILE), text.as_bytes(), 0o600)?;
        // sshd would end at the reload, and leave no way in.
        if let Err(error) = Tool::new("sshd").arg("-t").run() {
            files::ensure(Path::new(MAIN_FILE), main.as_bytes(), 0o600)?;
            return Err(
                error.context("sshd cannot include our rules; use an image with OpenSSH 8.2 or later")
            );
        }
    }
    let unit = if Manager::detect()? == Manager::Apt { "ssh.service" } else { "sshd.service" };
    service::reload_on_change(unit, &rules)
}

/// The main file with a line that includes ours, if it needs one. Within a `Match` a line would not always apply.
fn including(main: &str, ours: &str) -> Option<String> {
    let lines = main
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|words| !words.is_empty());
    let is_included = lines.take_while(|words| !words[0].eq_ignore_ascii_case("Match")).any(|words| {
        words[0].eq_ignore_ascii_case("Include")
            && (words.contains(&ours) || words.contains(&&*format!("{FOLDER}/*.conf")))
    });
    (!is_included).then(|| format!("Include {ours}\n{main}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_rules_are_included_once_and_for_every_connection() {
        let usual = "Include /etc/ssh/sshd_config.d/*.conf\n";
        assert_eq!(including(&format!("# Comment\n\n{usual}"), "/ours"), None);
        for main in ["", &format!("#{usual}"), &format!("Match User ftp\n{usual}")] {
            let changed = including(main, "/ours").unwrap();
            assert_eq!((including(&changed, "/ours"), changed), (None, format!("Include /ours\n{main}")));
        }
    }
}

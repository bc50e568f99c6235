//! What is in the packages besides the programs.

use std::process::Command;

use testbed::{Slurm, stdout_of};

use crate::{Machine, PROGRAMS, package};

const NAMES: [&str; 2] = ["slurm-azbatch", "azbatch-node"];

#[test]
fn lintian_finds_no_error() {
    let packages = NAMES.map(|name| package("current", name, ".deb"));
    stdout_of(Command::new("lintian").args(["--allow-root", "--fail-on", "error"]).args(packages));
}

#[test]
fn rpmlint_finds_no_error() {
    let packages = NAMES.map(|name| package("current", name, ".rpm"));
    let said =
        stdout_of(Command::new("rpmlint").args(["--config", "packaging/rpm/rpmlint.toml"]).args(packages));
    assert!(said.contains("2 packages and 0 specfiles checked; 0 errors"), "{said}");
}

#[test]
fn the_unit_passes_systemds_checks() {
    let machine = Machine::with_deb(Slurm::Installed);
    let unit = "/usr/lib/systemd/system/slurm-azbatch.service";
    let said = machine.host.sh(&format!("systemd-analyze verify {unit} 2>&1"));
    assert!(!said.contains("azbatch"), "{said}");
    // An exposure of at most 2.5 out of 10.
    machine.host.run(&["systemd-analyze", "security", "--offline=true", "--threshold=25", unit]);
}

#[test]
fn every_program_and_the_config_have_a_manual_page() {
    let machine = Machine::boot(Slurm::Installed, ".deb");
    machine.host.run(&["dpkg-deb", "--extract", &machine.controller_package, "/tmp/root"]);
    let manual = |page: &str| machine.host.sh(&format!("MANWIDTH=200 man -M /tmp/root/usr/share/man {page}"));
    for program in PROGRAMS {
        let name = program.rsplit('/').next().unwrap();
        let is_hook = name.starts_with("resume") || name == "suspend" || name == "prolog";
        let page = if is_hook { format!("slurm-azbatch-{name}") } else { name.to_owned() };
        assert!(manual(&page).contains("SYNOPSIS"), "{page}");
    }
    assert!(manual("slurm-azbatch-pool-attach").contains("--take-over"));
    assert!(manual("slurm-azbatch-resume").contains(" resume [OPTIONS] <HOSTLIST>\n"));
    let config = manual("5 azbatch.toml");
    assert!(
        config.lines().any(|line| line.trim_start().starts_with("2. ")),
        "a numbered list has run together"
    );
    for key in ["state_dir", "max_nodes", "client_secret_file", "munge_key_secret", "resource_group"] {
        assert!(config.contains(key), "{key}");
    }
}

#[test]
fn each_shell_completes_a_verb() {
    let machine = Machine::with_deb(Slurm::Installed);
    let bash = ". /usr/share/bash-completion/completions/slurm-azbatch
                COMP_WORDS=(slurm-azbatch rec) COMP_CWORD=1
                $(complete -p slurm-azbatch | grep -o '_slurm[^ ]*') slurm-azbatch rec slurm-azbatch
                echo $COMPREPLY";
    assert_eq!(machine.host.run(&["bash", "-c", bash]), "reconcile");
    assert!(machine.host.run(&["fish", "-c", "complete -C 'slurm-azbatch rec'"]).starts_with("reconcile"));
    // zsh completes only at a terminal, so this just has it find and parse the function.
    let zsh =
        "autoload -U compinit; compinit -u -D; autoload +X $_comps[slurm-azbatch]; functions _slurm-azbatch";
    assert!(machine.host.run(&["zsh", "-c", zsh]).contains("reconcile:"));
}

#[test]
fn both_packages_carry_the_notices_of_what_is_linked_in() {
    let Machine { host, controller_package, node_package, _network } =
        Machine::boot(Slurm::Installed, ".deb");
    for (name, file) in NAMES.iter().zip([controller_package, node_package]) {
        host.run(&["dpkg-deb", "--extract", &file, "/tmp/root"]);
        let notices = host.run(&["zcat", &format!("/tmp/root/usr/share/doc/{name}/THIRD-PARTY-NOTICES.gz")]);
        for text in ["  rustls v", "  ring v", "Apache License", "GNU LESSER GENERAL PUBLIC LICENSE"] {
            assert!(notices.contains(text), "{name} lacks {text:?}");
        }
    }
    for file in ["alerts.yml", "dashboard.json"] {
        assert!(host.read(&format!("/tmp/root/usr/share/doc/slurm-azbatch/{file}")).is_some(), "{file}");
    }
}

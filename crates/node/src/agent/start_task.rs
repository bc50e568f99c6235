//! Builds a pool's start task from the config. Nothing here does I/O.
//!
//! Whoever may read the pool can read its start task, so it holds no secret. Where it needs a shell, the
//! script is made of the constants below, and what the user wrote travels in arguments and variables.

use std::error::Error;
use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::Args;
use clap::error::ErrorKind;
use serde_json::{Value, json};

use super::options::Options;
use crate::host::mounts::Mount;
use azbatch_core::config::{AgentConfig, Config, Delivery, Mistake};
use azbatch_core::model::announcement;

/// Batch's limit, in characters.
const LONGEST_TASK: usize = 32_768;

/// Starts the name of each variable that we add. `MARK` tells our start task from a site's.
const OURS: &str = "AZBATCH_START_";
const MARK: &str = "AZBATCH_START_FORMAT";
const SITE_TASK: &str = "AZBATCH_START_SITE_TASK";
const SITE_USER: &str = "AZBATCH_START_SITE_USER";
/// Set in a Batch pool with inter-node communication. Unlike an option, it does not trouble an older agent.
pub(super) const INTER_NODE: &str = "AZBATCH_START_INTER_NODE";
/// The agent's name in the task's working folder.
const COPY: &str = "azbatch-node-agent";
/// Stands in for the unprivileged automatic user, which Batch provides only to a task that asks for it.
const AUTO_USER: &str = "_azbatch";

const RUN_SITE_TASK: &str = r#"sh -c "$AZBATCH_START_SITE_TASK""#;
const RUN_SITE_TASK_AS_USER: &str = concat!(
    r#"setpriv --reuid "$(id -u -- "$AZBATCH_START_SITE_USER" 2>/dev/null || id -u nobody)" "#,
    r#"--regid "$(stat -c %g .)" --init-groups sh -c "$AZBATCH_START_SITE_TASK""#,
);
/// Repeats a command for five minutes. At boot, apt is often locked, and a file server may still be starting.
const DEFINE_RETRY: &str = r#"retry() { end=$(($(date +%s) + 300)); until "$@"; do [ $(date +%s) -lt $end ] || return 1; sleep 2; done; }"#;
const PROVIDE_NFS: &str = concat!(
    "get_nfs() { if command -v dnf >/dev/null; then dnf -qy install nfs-utils; else apt-get -qq update; ",
    "DEBIAN_FRONTEND=noninteractive apt-get -qy install nfs-common; fi; }; ",
    "command -v mount.nfs >/dev/null || retry get_nfs",
);
const MOUNT_SHARE: &str = concat!(
    r#"attach() { mountpoint -q "$AZBATCH_START_MOUNT_TARGET" || "#,
    r#"mount -t "$AZBATCH_START_MOUNT_TYPE" -o "$AZBATCH_START_MOUNT_OPTIONS" "#,
    r#"--source "$AZBATCH_START_MOUNT_SOURCE" --target "$AZBATCH_START_MOUNT_TARGET"; }; "#,
    r#"mkdir -p "$AZBATCH_START_MOUNT_TARGET"; retry attach"#,
);
// It is the copy that is checked, since the share may change at any moment.
const COPY_FROM_PATH: &str = r#"retry install -m 755 "$AZBATCH_START_SHARE" azbatch-node-agent"#;
const COPY_FROM_BATCH_MOUNT: &str =
    r#"retry install -m 755 "$AZ_BATCH_NODE_MOUNTS_DIR/$AZBATCH_START_SHARE" azbatch-node-agent"#;
const CHECK_COPY: &str = concat!(
    r#"echo "$AZBATCH_START_SHA256  azbatch-node-agent" | sha256sum --check --status || "#,
    r#"{ echo "node-agent has the wrong checksum; correct [agent] sha256 and run pool attach" >&2; exit 1; }"#,
);

/// What a node must match, as far as it is known where the start task is built.
#[derive(Debug, Default)]
pub struct Site {
    /// The controller's release, such as `24.11`.
    pub slurm_version: Option<String>,
    /// SlurmUser, as `name:uid:gid`.
    pub slurm_user: Option<String>,
}

/// The start task as Batch's data plane spells it. `existing` is the pool's present one, or null: a
/// site's own is kept and runs first, and one of ours is replaced.
pub fn build(config: &Config, site: &Site, existing: &Value) -> Result<Value> {
    if existing.get("containerSettings").is_some() {
        bail!(
            "its start task runs in a container, where node-agent cannot; move that work to [agent] script"
        );
    }
    let mut launch = Launch::default();
    launch.set(MARK, 1);
    launch.keep_site_task(existing)?;
    let program = launch.deliver(&config.agent);
    let words = [vec![program, "start".into()], arguments(config, site)?].concat();
    let command_line = launch.command_line(&words)?;

    let kept = |list: &str, is_ours: fn(&Value) -> bool| {
        existing[list].as_array().into_iter().flatten().filter(move |item| !is_ours(item)).cloned()
    };
    let variables =
        kept("environmentSettings", |item| item["name"].as_str().is_some_and(|name| name.starts_with(OURS)));
    let files = kept("resourceFiles", |item| item["filePath"] == COPY);
    let mut task = if existing.is_object() { existing.clone() } else { json!({}) };
    task["commandLine"] = command_line.into();
    task["environmentSettings"] = variables.chain(launch.variables).collect();
    task["resourceFiles"] = files.chain(launch.download).collect();
    task["userIdentity"] = json!({ "autoUser": { "scope": "pool", "elevationLevel": "admin" } });
    task["waitForSuccess"] = true.into();

    let length = task.to_string().chars().count();
    if length > LONGEST_TASK {
        bail!(config.reject(Mistake::at(
            &["agent"],
            format!(
                "the start task would have {length} characters and Batch allows {LONGEST_TASK}; \
             shorten users, or add the users in a script"
            )
        )));
    }
    Ok(task)
}

/// In a Batch pool with inter-node communication, the agent checks InfiniBand too.
pub fn for_pool(task: &Value, inter_node: bool) -> Value {
    let mut task = task.clone();
    if let Some(variables) = task["environmentSettings"].as_array_mut().filter(|_| inter_node) {
        variables.push(json!({ "name": INTER_NODE, "value": "1" }));
    }
    task
}

/// What has to happen before the agent can run.
#[derive(Default)]
struct Launch {
    steps: Vec<&'static str>,
    variables: Vec<Value>,
    download: Option<Value>,
}

impl Launch {
    fn set(&mut self, name: &str, value: impl Display) {
        self.variables.push(json!({ "name": name, "value": value.to_string() }));
    }

    fn keep_site_task(&mut self, existing: &Value) -> Result<()> {
        let Some((command_line, user)) = site_task(existing) else { return Ok(()) };
        // Batch splits the line but expands nothing in it, so each word is quoted for our shell.
        let words = shlex::split(command_line).context("its start task has a quote that is never closed")?;
        self.set(SITE_TASK, join(&words)?);
        user.inspect(|user| self.set(SITE_USER, user));
        self.steps.push(if user.is_some() { RUN_SITE_TASK_AS_USER } else { RUN_SITE_TASK });
        Ok(())
    }

    /// Returns the path at which the agent will be.
    fn deliver(&mut self, agent: &AgentConfig) -> String {
        let sha256 = match &agent.delivery {
            Delivery::Image(path) => return path.clone(),
            Delivery::Share { path, sha256 } => {
                self.steps.push(DEFINE_RETRY);
                self.mount_what_holds(path, &agent.options.mounts);
                self.set("AZBATCH_START_SHARE", path);
                self.steps.push(if path.starts_with('/') { COPY_FROM_PATH } else { COPY_FROM_BATCH_MOUNT });
                // No file has the checksum "unknown", so no VM runs an agent that was not checked.
                sha256.as_deref().unwrap_or("unknown")
            }
            Delivery::Url { url, sha256, identity } => {
                let mut file = json!({ "httpUrl": url, "filePath": COPY, "fileMode": "0755" });
                if let Some(identity) = identity {
                    file["identityReference"] = json!({ "resourceId": identity });
                }
                self.download = Some(file);
                sha256
            }
        };
        self.set("AZBATCH_START_SHA256", sha256);
        self.steps.push(CHECK_COPY);
        format!("./{COPY}")
    }

    /// Mounts the share that holds the agent. The agent makes all other mounts itself, once it runs.
    fn mount_what_holds(&mut self, path: &str, mounts: &[String]) {
        let mut mounts = mounts.iter().filter_map(|line| line.parse::<Mount>().ok());
        let Some(mount) = mounts.rfind(|mount| Path::new(path).starts_with(&mount.target)) else { return };
        self.set("AZBATCH_START_MOUNT_SOURCE", &mount.source);
        self.set("AZBATCH_START_MOUNT_TARGET", mount.target.display());
        self.set("AZBATCH_START_MOUNT_TYPE", &mount.kind);
        self.set("AZBATCH_START_MOUNT_OPTIONS", &mount.options);
        if mount.kind.starts_with("nfs") {
            self.steps.push(PROVIDE_NFS);
        }
        self.steps.push(MOUNT_SHARE);
    }

    fn command_line(&self, words: &[String]) -> Result<String> {
        Ok(match self.steps.join("; ").as_str() {
            "" => join(words)?,
            steps => format!(r#"/bin/sh -c 'set -e; {steps}; exec "$@"' start-task {}"#, join(words)?),
        })
    }
}

/// Whether we built this start task.
pub fn is_ours(task: &Value) -> bool {
    task["environmentSettings"].as_array().is_some_and(|all| all.iter().any(|item| item["name"] == MARK))
}

/// The site's own command line, and the user that it runs as unless that is root.
pub(super) fn site_task(task: &Value) -> Option<(&str, Option<&str>)> {
    let variable = |name: &str| {
        task["environmentSettings"].as_array()?.iter().find(|item| item["name"] == name)?["value"].as_str()
    };
    if variable(MARK).is_some() {
        return Some((variable(SITE_TASK)?, variable(SITE_USER)));
    }
    let identity = &task["userIdentity"];
    let elevation = identity["autoUser"]["elevationLevel"].as_str().unwrap_or_default();
    let user = identity["username"].as_str().unwrap_or(AUTO_USER);
    let command_line = task["commandLine"].as_str().filter(|line| !line.trim().is_empty())?;
    Some((command_line, Some(user).filter(|_| !elevation.eq_ignore_ascii_case("admin"))))
}

fn join(words: &[String]) -> Result<String> {
    Ok(shlex::try_join(words.iter().map(String::as_str))?)
}

/// The options of `node-agent start`. Defaults are left out, so that an older agent in an image is not
/// given an option that it lacks.
fn arguments(config: &Config, site: &Site) -> Result<Vec<String>> {
    let agent = &config.agent.options;
    let optional = |value: &Option<String>| Vec::from_iter(value.clone());
    // slurmctld listens on every port of a range.
    let controller_port =
        config.slurm.settings.get("SlurmctldPort").and_then(|ports| ports.split('-').next());
    let port = (config.agent.port != announcement::DEFAULT_PORT).then(|| config.agent.port.to_string());
    let is_listed =
        |user: &String| agent.users.iter().any(|own| own.split(':').next() == user.split(':').next());
    let slurm_user = site.slurm_user.clone().filter(|user| !is_listed(user));
    let options = [
        ("--cluster", "cluster", vec![config.cluster.clone()]),
        ("--controller", "slurm.controllers", config.slurm.controllers.clone()),
        ("--controller-port", "slurm.settings", optional(&controller_port.map(str::to_owned))),
        ("--port", "agent.port", optional(&port)),
        ("--slurm-version", "slurm.version", optional(&site.slurm_version)),
        ("--slurm-bin-dir", "agent.slurm_bin_dir", optional(&agent.slurm_bin_dir)),
        ("--munge-key-file", "agent.munge_key_file", optional(&agent.munge_key_file)),
        ("--munge-key-secret", "agent.munge_key_secret", optional(&agent.munge_key_secret)),
        ("--identity", "agent.identity", optional(&agent.identity)),
        ("--ca-file", "agent.ca_file", optional(&agent.ca_file)),
        ("--mount", "agent.mounts", agent.mounts.clone()),
        ("--user", "agent.users", [optional(&slurm_user), agent.users.clone()].concat()),
        ("--admin", "agent.admins", agent.admins.clone()),
        ("--users-file", "agent.users_file", optional(&agent.users_file)),
        ("--script", "agent.script", optional(&agent.script)),
        ("--health-script", "agent.health_script", optional(&agent.health_script)),
        ("--health-interval", "agent.health_interval", optional(&agent.health_interval)),
        ("--slurmd-arg", "agent.slurmd_args", agent.slurmd_args.clone()),
        ("--eviction-signal", "agent.eviction_signal", optional(&agent.eviction_signal)),
        ("--metadata-url", "agent.metadata_url", optional(&agent.metadata_url)),
    ];
    let mut words = Vec::new();
    for (option, key, values) in options {
        words.extend(values.into_iter().flat_map(|value| [option.to_owned(), value]));
        let key: Vec<_> = key.split('.').collect();
        check(&words).map_err(|cause| config.reject(Mistake::at(&key, cause)))?;
    }
    Ok(words)
}

/// What the agent would refuse on every VM is refused here, by the agent's own parser.
fn check(words: &[String]) -> Result<(), String> {
    let command = Options::augment_args(clap::Command::new("start")).no_binary_name(true);
    match command.try_get_matches_from(words) {
        Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => Err(match error.source() {
            Some(cause) => cause.to_string(),
            None => format!("node-agent would refuse this: {}", error.kind()),
        }),
        _ => Ok(()),
    }
}

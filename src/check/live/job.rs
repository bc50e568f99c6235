//! The check's job, which srun runs while the check watches.

use std::os::unix::process::CommandExt;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::order::{Order, QUEUE_TIME, RUN_TIME};
use super::questions::{Question, SCRIPT};
use azbatch_core::config::Config;
use azbatch_core::model::{BadInput, LIVE_CHECK};
use azbatch_node::host::{mounts::Mount, users};
use azbatch_slurm::Client;
use azbatch_sys::process;
use azbatch_sys::user::{self, User};

/// The rest of our environment could steer srun, or show the job's user a secret.
const KEPT_VARIABLES: [&str; 3] = ["SLURM_CONF", "SLURM_CONF_SERVER", "LD_LIBRARY_PATH"];
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const SCANCEL_TIME: Duration = Duration::from_secs(60);

/// The user that `--user` names, or else the caller.
pub fn owner(name: Option<&str>) -> Result<User> {
    let own = user::own_uid().to_string();
    let name = name.unwrap_or(&own);
    let unknown = || BadInput(format!("this machine has no user {name:?}; give --user one who runs jobs"));
    let owner = user::by_name(name)?.ok_or_else(unknown)?;
    ensure!(
        user::is_root() || owner.uid == user::own_uid(),
        BadInput(format!("only root can run the job as {}; use sudo, or leave --user out", owner.name))
    );
    Ok(owner)
}

pub fn questions(config: &Config, order: &Order, owner: &User) -> Result<Vec<Question>> {
    let mut questions = Vec::from_iter(order.nodes.iter().cloned().map(Question::Name));
    let place = || BadInput(format!("{}: [agent]", config.path.display()));
    for line in &config.agent.options.mounts {
        questions
            .push(Question::Mount(line.parse::<Mount>().with_context(place)?.target.display().to_string()));
    }
    let mut owner_is_asked_for = owner.uid == 0;
    for text in &config.agent.options.users {
        let users::User { name, uid, home, .. } = text.parse().with_context(place)?;
        // Slurm goes by the id that the user has here.
        let uid = user::by_name(&name)?.map_or(uid, |known| known.uid);
        owner_is_asked_for |= name == owner.name;
        questions.push(Question::User(name, uid));
        questions.extend(home.map(|home| Question::Home(home.display().to_string())));
    }
    questions.extend((!owner_is_asked_for).then(|| Question::User(owner.name.clone(), owner.uid)));
    if order.gpus > 0 {
        questions.extend([Question::Gpus(order.gpus), Question::Driver(order.gpus)]);
    }
    Ok(questions)
}

pub struct Srun {
    /// No other job has this name.
    pub job_name: String,
    thread: Option<JoinHandle<Result<String>>>,
    /// What the job printed, or else srun's complaint.
    result: Option<Result<String>>,
}

impl Srun {
    pub fn start(slurm: &Client, order: &Order, owner: &User, questions: &[Question]) -> Result<Srun> {
        let job_name =
            format!("{LIVE_CHECK}{:x}:{}", jiff::Timestamp::now().as_microsecond(), order.source.name);
        let mut srun = slurm.command("srun")?;
        let set = Vec::from_iter(
            srun.get_envs().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))),
        );
        let kept = KEPT_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        srun.env_clear().envs(kept).envs(set).env("PATH", PATH);
        // In a group of its own, it is spared the terminal's Ctrl-C, which it would take for a question.
        srun.current_dir("/").process_group(0);
        if owner.uid != user::own_uid() {
            srun.uid(owner.uid).gid(owner.gid);
        }
        srun.args([
            format!("--job-name={job_name}"),
            format!("--partition={}", order.partition),
            format!("--nodelist={}", order.nodes.join(",")),
            format!("--nodes={}", order.nodes.len()),
            format!("--time={}", RUN_TIME.as_secs() / 60),
            // With this, Slurm itself ends a job that is still pending when nobody is left to cancel it.
            format!("--deadline=now+{}", (QUEUE_TIME + RUN_TIME).as_secs()),
        ]);
        srun.args((order.gpus > 0).then(|| format!("--gres=gpu:{}", order.gpus)));
        srun.args([
            "--ntasks-per-node=1",
            "--exclusive",
            "--mpi=none",
            "--quiet",
            "/bin/sh",
            "-c",
            SCRIPT,
            "sh",
        ]);
        srun.args(questions.iter().map(Question::argument));
        let limit = order.longest() + SCANCEL_TIME;
        let thread = thread::Builder::new().spawn(move || process::run(&mut srun, limit))?;
        Ok(Srun { job_name, thread: Some(thread), result: None })
    }

    /// `None` while srun runs.
    pub fn result(&mut self) -> Option<&Result<String>> {
        if let Some(thread) = self.thread.take_if(|thread| thread.is_finished()) {
            self.result = Some(thread.join().unwrap_or_else(|_| Err(anyhow!("srun could not be watched"))));
        }
        self.result.as_ref()
    }

    pub fn cancel(&self, slurm: &Client) -> Result<()> {
        let mut scancel = slurm.command("scancel")?;
        process::run(scancel.arg(format!("--name={}", self.job_name)), SCANCEL_TIME).map(drop)
    }
}

//! Runs `az` for the SDK, whose own runner knows neither `az_path` nor a time limit.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Output};
use std::time::Duration;

use anyhow::Context;

use crate::error::{Error, one_line};
use azbatch_sys::process;

const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Holds `az_path`, if it is set.
#[derive(Debug)]
pub(super) struct AzProgram(pub Option<PathBuf>);

impl AzProgram {
    /// The SDK asks for a shell script, `cd /bin && az ARGUMENTS`, whose arguments need no quotes.
    fn run_script(&self, script: &str) -> anyhow::Result<String> {
        let program = self.0.clone().map_or_else(|| process::find("az").context("az_path is not set"), Ok)?;
        let mut command = Command::new(program);
        command.args(script.split(' ').skip_while(|word| *word != "az").skip(1));
        // az is a shell script, and Slurm starts its hooks with no PATH.
        if std::env::var_os("PATH").is_none() {
            command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
        }
        process::run(command.process_group(0), TIME_LIMIT)
    }
}

#[async_trait::async_trait]
impl azure_identity::Executor for AzProgram {
    async fn run(&self, _shell: &OsStr, arguments: &[&OsStr]) -> io::Result<Output> {
        let script = arguments.last().and_then(|script| script.to_str()).unwrap_or_default();
        match self.run_script(script) {
            Ok(stdout) => {
                Ok(Output { status: ExitStatus::default(), stdout: stdout.into(), stderr: Vec::new() })
            }
            Err(error) => Err(io::Error::other(Error::Credential(one_line(&format!("{error:#}"))))),
        }
    }
}

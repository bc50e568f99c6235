//! Booting is most of the cost, so a test is a list of named steps on one set of guests.

use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

const LOG_LINES_SHOWN: usize = 40;

pub struct Steps {
    logs: PathBuf,
    started: Instant,
    failed: Vec<String>,
}

/// Runs each named function on `$subject`, in order. `$logs` is the folder of its [`Lab`](crate::Lab).
#[macro_export]
macro_rules! steps {
    ($logs:expr, $subject:expr, [$($step:path),* $(,)?]) => {{
        let mut steps = $crate::Steps::new($logs);
        $(steps.run(stringify!($step), || $step($subject));)*
        steps.finish();
    }};
}

impl Steps {
    pub fn new(logs: &Path) -> Self {
        Self { logs: logs.to_owned(), started: Instant::now(), failed: Vec::new() }
    }

    /// A failure ends the test, unless `HOLD` is set. Then the guests stay, for a look and another try.
    pub fn run(&mut self, name: &str, mut step: impl FnMut()) {
        loop {
            eprintln!("{:5} s  {name}", self.started.elapsed().as_secs());
            let Err(cause) = panic::catch_unwind(AssertUnwindSafe(&mut step)) else { return };
            if env::var_os("HOLD").is_none_or(|value| value.is_empty()) {
                self.show_logs();
                panic::resume_unwind(cause);
            }
            self.failed.push(name.to_owned());
            if !self.is_wanted_again() {
                return;
            }
        }
    }

    pub fn finish(self) {
        eprintln!("{:5} s  done", self.started.elapsed().as_secs());
        assert!(self.failed.is_empty(), "these steps failed: {:?}", self.failed);
    }

    fn is_wanted_again(&self) -> bool {
        let logs = self.logs.display();
        eprintln!("Holding. Log in with {logs}/*.ssh; then touch `again` or `next` in that folder.");
        loop {
            match ["again", "next"].into_iter().find(|it| fs::remove_file(self.logs.join(it)).is_ok()) {
                Some(answer) => return answer == "again",
                None => thread::sleep(Duration::from_millis(500)),
            }
        }
    }

    fn show_logs(&self) {
        let mut files: Vec<_> =
            fs::read_dir(&self.logs).into_iter().flatten().flatten().map(|it| it.path()).collect();
        files.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        files.sort();
        for path in files {
            let text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
            let lines: Vec<&str> = text.lines().collect();
            eprintln!(
                "--- {}\n{}",
                path.display(),
                lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
            );
        }
    }
}

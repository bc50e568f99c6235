//! Tests a cluster's set-up from end to end, and says how to fix what is wrong. It changes nothing.

mod files;
mod pools;
mod prices;
mod quota;
mod running;

use serde::Serialize;

use azbatch_core::config::{Config, Mistake};
use azbatch_core::genconf::{self, Generated, Hardware};
use azbatch_slurm::installation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Ok,
    /// It could not be tested; the fix says what that would take.
    Skipped,
    /// It works, but perhaps not as meant, or not for long.
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub check: &'static str,
    /// The file, account or pool that was tested.
    pub subject: String,
    pub status: Status,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

/// Records the outcome of one check on one subject.
struct Test<'a> {
    findings: &'a mut Findings,
    check: &'static str,
    subject: String,
    passed: bool,
}

impl Findings {
    fn test(&mut self, check: &'static str, subject: impl ToString) -> Test<'_> {
        Test { findings: self, check, subject: subject.to_string(), passed: true }
    }
}

impl Test<'_> {
    fn add(&mut self, status: Status, message: impl Into<String>, fix: Option<String>) {
        let (check, subject) = (self.check, self.subject.clone());
        self.findings.0.push(Finding { check, subject, status, message: message.into(), fix });
        self.passed = false;
    }

    fn problem(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Status::Problem, message, Some(fix.into()));
    }

    fn warning(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Status::Warning, message, Some(fix.into()));
    }

    fn skip(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Status::Skipped, message, Some(fix.into()));
    }

    /// For a message from elsewhere, which has the form "cause; fix".
    fn relay(&mut self, status: Status, text: &str) {
        let (cause, fix) = text.split_once("; ").unwrap_or((text, "correct the config there"));
        self.add(status, cause, Some(fix.to_owned()));
    }

    /// Says that all is well, unless something else has been said.
    fn otherwise(mut self, message: impl Into<String>) {
        if self.passed {
            self.add(Status::Ok, message, None);
        }
    }
}

pub(crate) fn run(config: &Config) -> Vec<Finding> {
    let mut findings = Findings::default();
    files::check(config, &mut findings);

    let mut warnings = Vec::new();
    let mut hardware = vec![Hardware::default(); config.node_sets.len()];
    for account in config.accounts.values() {
        pools::check_account(config, account, &mut hardware, &mut warnings, &mut findings);
    }
    prices::check(config, &hardware, &mut findings);
    let generated = check_config(config, &hardware, warnings, findings.test("config", config.path.display()));
    running::check_slurm(config, &hardware, generated.as_ref(), &mut findings);
    running::check_reconciler(config, &mut findings);
    findings.0
}

/// Whether gen-conf would accept the config, with the hardware that the pools really have.
fn check_config(
    config: &Config,
    hardware: &[Hardware],
    mut warnings: Vec<Mistake>,
    mut test: Test,
) -> Option<Generated> {
    let mut pools = config.node_sets.iter().zip(hardware);
    if let Some((pool, _)) = pools.find(|(pool, hardware)| pool.max_nodes > 0 && hardware.vm_size.is_none()) {
        test.skip(format!("the size of pool {} is not known", pool.name), "mend the pool, or set `vm_size`");
        return None;
    }
    let folder = installation::slurm_folder(config);
    let target = installation::target(config, &folder, installation::uses_fragment(&folder), &mut Vec::new());
    let target = target.inspect_err(|error| test.relay(Status::Problem, &format!("{error:#}"))).ok()?;
    let generated = genconf::generate(config, hardware, &target);
    match &generated {
        Ok(generated) => warnings.extend_from_slice(&generated.warnings),
        Err(mistake) => test.relay(Status::Problem, &config.reject(mistake.clone()).0),
    }
    config.describe(&warnings).iter().for_each(|warning| test.relay(Status::Warning, warning));
    test.otherwise("gen-conf accepts it");
    generated.ok()
}

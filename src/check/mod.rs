//! Tests a cluster's set-up from end to end, and says how to fix what is wrong. Only `live` changes anything.

mod account_budgets;
mod files;
mod findings;
mod job_settings;
mod limits;
pub(crate) mod live;
mod pools;
mod prices;
mod quota;
mod running;

use azbatch_core::config::{Config, Mistake};
use azbatch_core::genconf::{self, Generated, Hardware};
use azbatch_slurm::installation;
pub use findings::{Finding, Status};
use findings::{Findings, Test};

pub(crate) fn run(config: &Config) -> Vec<Finding> {
    let mut findings = Findings::default();
    files::check(config, &mut findings);

    let mut warnings = Vec::new();
    let mut hardware = vec![Hardware::default(); config.sources().count()];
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
    let mut sources = config.sources().zip(hardware);
    if let Some((source, _)) =
        sources.find(|(source, it)| config[source.owner].max_nodes > 0 && it.vm_size.is_none())
    {
        test.skip(
            format!("the size of pool {} is not known", source.name),
            "mend the pool, or set `vm_size`",
        );
        return None;
    }
    let folder = installation::slurm_folder(config);
    let mut guesses = Vec::new();
    let target =
        folder.has_sites_own().and_then(|own| installation::target(config, &folder, own, &mut guesses));
    guesses.iter().for_each(|guess| test.relay(Status::Warning, guess));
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

//! Past jobs, from slurmdbd.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::client::Client;
use crate::jobs::time;
use azbatch_core::model::Time;
use azbatch_core::model::event::JobRun;
use azbatch_sys::process;

const FIELDS: &str = "JobIDRaw,JobID,Start,End,NodeList,User,Account,Partition,AllocTRES,JobName";
/// A year of a busy cluster's jobs takes slurmdbd minutes.
const TIME_LIMIT: Duration = Duration::from_secs(900);

impl Client {
    /// Gives `on_run` every run of a job between two times; none on a cluster without slurmdbd.
    /// A run that has not ended counts up to `now`.
    pub fn accounted_runs(
        &self,
        from: Time,
        to: Time,
        now: Time,
        mut on_run: impl FnMut(&JobRun),
    ) -> Result<()> {
        // A job's name may hold any fixed delimiter, so this one is random.
        let delimiter = format!("~{:x}~", fastrand::u64(..));
        let in_utc = |time: Time| time.to_string().replace('Z', "");
        let mut sacct = self.command("sacct")?;
        sacct.args(["--allusers", "--allocations", "--duplicates", "--local", "--noheader", "--parsable2"]);
        sacct.args(["--delimiter", &delimiter, "--format", FIELDS]);
        sacct.args(["--starttime", &in_utc(from), "--endtime", &in_utc(to + Duration::from_secs(1))]);
        let output = process::stream(&mut sacct, None, TIME_LIMIT, |line| {
            parse(line.trim_end_matches('\n'), &delimiter, now).inspect(&mut on_run);
            Ok(())
        })?;
        if output.stderr.contains("accounting storage is disabled") {
            return Ok(());
        }
        output.success().map(drop).context("cannot read past jobs")
    }
}

/// `None` for a job that never started.
fn parse(line: &str, delimiter: &str, now: Time) -> Option<JobRun> {
    let fields: Vec<_> = line.split(delimiter).collect();
    let [job, display_id, started, ended, nodes, user, account, partition, tres, name] = fields[..] else {
        return None;
    };

    Some(JobRun {
        job: job.parse().ok()?,
        display_id: (display_id != job).then(|| display_id.to_owned()),
        name: name.to_owned(),
        user: user.to_owned(),
        account: account.to_owned(),
        partition: partition.to_owned(),
        nodes: nodes.to_owned(),
        submitted: None,
        started: time(started)?,
        ended: time(ended).unwrap_or(now),
        tres: tres.to_owned(),
    })
}

//! Borrowing the sign-in of whoever ran `az login`.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::Value;

use super::tokens::Token;
use crate::error::{Error, Result, one_line};
use azbatch_sys::process;

const TIME_LIMIT: Duration = Duration::from_secs(60);

pub(super) fn token(program: Option<&Path>, tenant: Option<&str>, resource: &str) -> Result<Token> {
    let token = run(program, tenant, resource)
        .and_then(|output| parse(&output, Timestamp::now()).context("az printed no access token"));
    token.map_err(|error| Error::Credential(one_line(&format!("{error:#}"))))
}

fn run(program: Option<&Path>, tenant: Option<&str>, resource: &str) -> anyhow::Result<String> {
    let mut command = match program {
        Some(program) => Command::new(program),
        None => Command::new(process::find("az").context("az_path is not set")?),
    };
    command.args(["account", "get-access-token", "--output", "json", "--resource", resource]);
    command.args(tenant.into_iter().flat_map(|tenant| ["--tenant", tenant]));
    // az is a shell script, and Slurm starts its hooks with no PATH.
    if std::env::var_os("PATH").is_none() {
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
    }
    process::run(command.process_group(0), TIME_LIMIT)
}

fn parse(output: &str, now: Timestamp) -> Option<Token> {
    let json: Value = serde_json::from_str(output).ok()?;
    // Releases before 2.54 give only a local time without its zone.
    let local_time = || {
        let time: jiff::civil::DateTime = json["expiresOn"].as_str()?.parse().ok()?;
        Some(time.to_zoned(jiff::tz::TimeZone::system()).ok()?.timestamp().as_second())
    };
    let expires = json["expires_on"].as_i64().or_else(local_time)?;
    let lifetime = Duration::from_secs(expires.saturating_sub(now.as_second()).try_into().unwrap_or(0));
    Some(Token { value: json["accessToken"].as_str()?.to_owned(), lifetime })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_releases_both_tell_the_lifetime() {
        let now = jiff::civil::date(2026, 1, 15).to_zoned(jiff::tz::TimeZone::system()).unwrap().timestamp();
        let seconds = |output: &str| parse(output, now).map(|token| token.lifetime.as_secs());
        assert_eq!(seconds(r#"{"accessToken":"t","expiresOn":"2026-01-15 00:10:00.000000"}"#), Some(600));
        assert_eq!(
            seconds(&format!(r#"{{"accessToken":"t","expires_on":{}}}"#, now.as_second() + 60)),
            Some(60)
        );
        assert_eq!(seconds("Please run az login"), None);
    }
}

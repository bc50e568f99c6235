//! What can go wrong between us and Azure, sorted by what the caller may conclude.

use std::fmt;
use std::time::Duration;

use serde_json::Value;

/// Longest explanation taken from a reply. Gateways answer with whole web pages.
const MAX_MESSAGE_CHARS: usize = 1000;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The service answered with an error status.
    #[error("{0}")]
    Refused(Refusal),
    /// The request never left this machine, so it changed nothing.
    #[error("cannot reach {host}: {cause}")]
    Unreachable { host: String, cause: String },
    /// The request may have arrived, but no whole reply did.
    #[error("no reply from {host}: {cause}")]
    NoReply { host: String, cause: String },
    /// There is nothing to sign in with, or it was turned down. The request was not sent.
    #[error("cannot sign in: {0}")]
    Credential(String),
    /// An address, a certificate or another setting is unusable. Trying again cannot help.
    #[error("{0}")]
    Setting(String),
    /// Azure accepted the request, and failed while carrying it out.
    #[error("{0}")]
    Failed(String),
    #[error("unexpected reply from {host}: {cause}")]
    BadReply { host: String, cause: String },
}

impl Error {
    pub fn status(&self) -> Option<u16> {
        match self {
            Error::Refused(refusal) => Some(refusal.status),
            _ => None,
        }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Error::Refused(refusal) => refusal.retry_after,
            _ => None,
        }
    }

    /// Whether a write that ended with this error may have taken effect all the same.
    pub(crate) fn leaves_outcome_unknown(&self) -> bool {
        match self {
            Error::NoReply { .. } | Error::BadReply { .. } => true,
            Error::Refused(refusal) => {
                (refusal.status >= 500 || refusal.status == 408) && !refusal.is_throttling()
            }
            Error::Unreachable { .. } | Error::Credential(_) | Error::Setting(_) | Error::Failed(_) => false,
        }
    }

    /// Whether the same request could succeed in a moment.
    pub fn is_transient(&self) -> bool {
        match self {
            Error::Unreachable { .. } | Error::NoReply { .. } => true,
            Error::Refused(refusal) => matches!(refusal.status, 408 | 429 | 500 | 502 | 503 | 504),
            Error::Credential(_) | Error::Setting(_) | Error::Failed(_) | Error::BadReply { .. } => false,
        }
    }
}

/// Turns "404 Not Found" into `None`.
pub fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.status() == Some(404) => Ok(None),
        Err(error) => Err(error),
    }
}

#[derive(Debug, Clone)]
pub struct Refusal {
    pub status: u16,
    /// Azure's name for the error; empty when the reply came from something in between.
    pub code: String,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    pub(super) fn parse(status: u16, body: &[u8], retry_after: Option<Duration>) -> Refusal {
        let (code, message) = match serde_json::from_slice::<Value>(body) {
            Ok(json) => explain(&json),
            Err(_) => (String::new(), one_line(&String::from_utf8_lossy(body))),
        };
        Refusal { status, code, message, retry_after }
    }

    /// Whether the service turned the request away without acting on it. A 503 without Batch's own code may
    /// come from a gateway, after the service has acted.
    pub(crate) fn is_throttling(&self) -> bool {
        self.status == 429 || (self.status == 503 && self.code == "ServerBusy")
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code.as_str() {
            "" => write!(f, "HTTP {}", self.status)?,
            code => write!(f, "{code} (HTTP {})", self.status)?,
        }
        if self.message.is_empty() { Ok(()) } else { write!(f, ": {}", self.message) }
    }
}

/// The code and the message of an error in the shape of Batch, of ARM and Key Vault, or of OAuth.
pub(super) fn explain(json: &Value) -> (String, String) {
    if let Some(code) = json["error"].as_str() {
        return (one_line(code), first_line(&json["error_description"]));
    }
    let error = json.get("error").unwrap_or(json);
    let mut message = first_line(error["message"].get("value").unwrap_or(&error["message"]));
    for value in error["values"].as_array().into_iter().flatten() {
        // AuthenticationErrorDetail quotes the request's headers, which may hold a secret.
        if let Some(key) = value["key"].as_str().filter(|key| *key != "AuthenticationErrorDetail") {
            message.push_str(&format!(" {key}: {}", first_line(&value["value"])));
        }
    }
    for detail in error["details"].as_array().into_iter().flatten() {
        let (code, text) = explain(detail);
        message.push_str(&format!(" {code}: {text}"));
    }
    (first_line(&error["code"]), one_line(&message))
}

/// Later lines hold request ids and times, which would make every repeat of an error look new.
fn first_line(text: &Value) -> String {
    one_line(text.as_str().and_then(|text| text.lines().next()).unwrap_or_default())
}

/// Makes a server's text safe for a log line, a terminal and a node's Reason.
pub(super) fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.flat_map(|word| std::iter::once(' ').chain(word.chars())).skip(1).take(MAX_MESSAGE_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(status: u16, body: &str) -> String {
        Refusal::parse(status, body.as_bytes(), None).to_string()
    }

    #[test]
    fn each_services_error_shape_gives_its_code_and_cause() {
        let batch = r#"{"code":"Forbidden","message":{"value":"No.\nRequestId:1"},"values":[{"key":"Reason","value":"subnet"}]}"#;
        assert_eq!(shown(403, batch), "Forbidden (HTTP 403): No. Reason: subnet");
        let arm = r#"{"error":{"code":"Invalid","message":"See details.","details":[{"code":"Quota","message":"4 of 2"}]}}"#;
        assert_eq!(shown(400, arm), "Invalid (HTTP 400): See details. Quota: 4 of 2");
        let oauth = r#"{"error":"invalid_client","error_description":"AADSTS7000215: bad\r\nTrace ID: 1"}"#;
        assert_eq!(shown(401, oauth), "invalid_client (HTTP 401): AADSTS7000215: bad");
    }

    #[test]
    fn a_gateways_page_becomes_one_short_line() {
        let text = shown(502, &"<p>\n\x1b[2Jbad\r\n".repeat(10_000));
        assert!(text.starts_with("HTTP 502: <p> [2Jbad <p>") && text.len() < 1100, "{text}");
    }

    #[test]
    fn only_the_services_own_throttling_proves_that_a_write_did_nothing() {
        let unknown = |status, body: &str| {
            Error::Refused(Refusal::parse(status, body.as_bytes(), None)).leaves_outcome_unknown()
        };
        assert!(!unknown(429, "") && !unknown(503, r#"{"code":"ServerBusy"}"#) && !unknown(409, ""));
        assert!(unknown(503, "upstream reset") && unknown(500, r#"{"code":"OperationTimedOut"}"#));
    }
}

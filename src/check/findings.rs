//! What the checks find, and how they record it.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// It could not be tested; the fix says what that would take.
    Skipped,
    /// It works, but perhaps not as meant, or not for long.
    Warning,
    Problem,
}

impl Status {
    pub fn word(self) -> &'static str {
        match self {
            Status::Ok => "ok",
            Status::Skipped => "skipped",
            Status::Warning => "warning",
            Status::Problem => "PROBLEM",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    /// The file, account or pool that was tested.
    pub subject: String,
    pub status: Status,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Default)]
pub(super) struct Findings(pub Vec<Finding>);

/// Records the outcome of one check on one subject.
pub(super) struct Test<'a> {
    pub(super) findings: &'a mut Findings,
    check: &'static str,
    subject: String,
    passed: bool,
}

impl Findings {
    pub(super) fn test(&mut self, check: &'static str, subject: impl ToString) -> Test<'_> {
        Test { findings: self, check, subject: subject.to_string(), passed: true }
    }
}

impl Test<'_> {
    fn add(&mut self, status: Status, message: impl Into<String>, fix: Option<String>) {
        let (check, subject) = (self.check, self.subject.clone());
        self.findings.0.push(Finding { check, subject, status, message: message.into(), fix });
        self.passed = false;
    }

    pub(super) fn problem(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Status::Problem, message, Some(fix.into()));
    }

    pub(super) fn warning(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Status::Warning, message, Some(fix.into()));
    }

    pub(super) fn skip(&mut self, message: impl Into<String>, fix: impl Into<String>) {
        self.add(Status::Skipped, message, Some(fix.into()));
    }

    /// For a message from elsewhere, which has the form "cause; fix".
    pub(super) fn relay(&mut self, status: Status, text: &str) {
        let (cause, fix) = text.split_once("; ").unwrap_or((text, "correct the config there"));
        self.add(status, cause, Some(fix.to_owned()));
    }

    /// Says that all is well, unless something else has been said.
    pub(super) fn otherwise(mut self, message: impl Into<String>) {
        if self.passed {
            self.add(Status::Ok, message, None);
        }
    }
}

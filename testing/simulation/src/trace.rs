//! A run in words, for when it fails.

use std::collections::HashMap;
use std::fmt::{Arguments, Write};

use azbatch_core::model::Time;

/// Words cost time, so a random run is made without them, and made again with them if it fails.
pub struct Trace {
    start: Time,
    text: Option<String>,
    /// What was last noted of each subject.
    pub states: HashMap<String, String>,
}

impl Trace {
    pub fn new(start: Time, recording: bool) -> Trace {
        Trace { start, text: recording.then(String::new), states: HashMap::new() }
    }

    pub fn is_recording(&self) -> bool {
        self.text.is_some()
    }

    pub fn note(&mut self, now: Time, who: &str, what: Arguments) {
        if let Some(text) = &mut self.text {
            let _ = writeln!(text, "{:9.2} {who:<8} {what}", now.since(self.start).as_secs_f64());
        }
    }

    pub fn text(&self) -> &str {
        self.text.as_deref().unwrap_or_default()
    }
}

//! What `scontrol show` says about a node or a job.

use std::fmt;

/// The text of one `scontrol show node` or `scontrol show job`.
#[derive(Clone)]
pub struct Record(pub(crate) String);

impl Record {
    /// Fields that have a line to themselves, and so may hold spaces.
    const FREE_TEXT: [&str; 4] = ["Reason", "Comment", "AdminComment", "Extra"];

    /// The value of a field such as `NodeAddr`, or an empty string if it is not shown.
    pub fn get(&self, field: &str) -> &str {
        let prefix = format!("{field}=");
        let line = self.0.lines().find_map(|line| line.trim().strip_prefix(&prefix));
        line.filter(|_| Self::FREE_TEXT.contains(&field))
            .or_else(|| self.0.split_whitespace().find_map(|word| word.strip_prefix(&prefix)))
            .unwrap_or_default()
    }

    /// A job's state, or a node's with its flags, as in `IDLE+CLOUD+POWERED_DOWN`.
    pub fn state(&self) -> &str {
        match self.get("JobState") {
            "" => self.get("State"),
            state => state,
        }
    }

    /// Whether `word` is the state or one of its flags.
    pub fn is(&self, word: &str) -> bool {
        self.state().split('+').any(|part| part.trim_end_matches('*') == word)
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

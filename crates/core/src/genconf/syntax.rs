//! Reads Slurm's files as Slurm does.

use std::sync::Arc;

use super::line::escape;
use crate::config::Mistake;
use crate::hostlist;

/// One line that says something, with its continuations and without its comment.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    file: Arc<str>,
    number: usize,
    /// `Include FILE` is one pair too. Empty if Slurm could not read the line.
    pub(super) pairs: Vec<(String, String)>,
}

/// `file` is what messages call the text.
pub fn read_lines(text: &str, file: &str) -> Vec<Line> {
    let (file, mut lines) = (Arc::<str>::from(file), Vec::new());
    let (mut joined, mut first) = (String::new(), None);
    for (index, physical) in text.split('\n').chain([""]).enumerate() {
        let number = *first.get_or_insert(index + 1);
        // To Slurm, a file whose lines end in a carriage return alone is one line, and perhaps one comment.
        if physical.trim_ascii().contains('\r') {
            lines.push(Line { file: file.clone(), number, pairs: Vec::new() });
            break;
        }
        if !append(physical, &mut joined) {
            if !joined.trim_ascii().is_empty() {
                lines.push(Line { file: file.clone(), number, pairs: pairs(&joined).unwrap_or_default() });
            }
            (joined, first) = (String::new(), None);
        }
    }
    lines
}

/// Adds a line without its comment and escapes, and says whether it goes on in the next.
fn append(physical: &str, joined: &mut String) -> bool {
    let mut rest = physical.chars();
    while let Some(character) = rest.next() {
        match character {
            '#' => break,
            '\\' if rest.as_str().trim_ascii().is_empty() => return true,
            '\\' if rest.as_str().starts_with([' ', '\t']) && rest.as_str().trim_ascii().starts_with('#') => {
                return true;
            }
            '\\' => joined.extend(rest.next()),
            _ => joined.push(character),
        }
    }
    false
}

fn pairs(line: &str) -> Option<Vec<(String, String)>> {
    let is_space = |character: char| character.is_ascii_whitespace();
    let mut rest = line.trim_ascii();
    if let Some((_, file)) = rest.split_once(is_space).filter(|it| it.0.eq_ignore_ascii_case("include")) {
        return Some(vec![("Include".to_owned(), file.trim_ascii().to_owned())]);
    }
    let mut pairs = Vec::new();
    while !rest.is_empty() {
        let (key, after) = rest.split_once('=')?;
        let (key, after) = (key.trim_ascii(), after.trim_ascii_start());
        if key.is_empty() || !key.chars().all(|it| it.is_ascii_alphanumeric() || it == '_') {
            return None;
        }
        let quoted = after.strip_prefix('"').and_then(|inside| inside.split_once('"'));
        let (value, after) = quoted.or(after.split_once(is_space)).unwrap_or((after, ""));
        // The rest of the line has become part of a name, through quotes or a space that is none to Slurm.
        if key.to_ascii_lowercase().ends_with("name") && value.contains('=') {
            return None;
        }
        pairs.push((key.to_owned(), value.to_owned()));
        rest = after.trim_ascii_start();
    }
    Some(pairs)
}

impl Line {
    /// Slurm's keys ignore case, and the last of a kind counts.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
    }

    /// Its keys with their values, or none if Slurm could not read it.
    pub fn into_pairs(self) -> Vec<(String, String)> {
        self.pairs
    }

    /// The value of `key`, if the line starts with that.
    pub fn declares(&self, key: &str) -> Option<&str> {
        self.pairs.first().filter(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
    }

    /// The names in the hostlist at `key`.
    pub(super) fn names(&self, key: &str) -> Vec<String> {
        hostlist::expand(self.get(key).unwrap_or_default()).unwrap_or_default()
    }

    pub(super) fn says_yes(&self, key: &str) -> bool {
        self.get(key).is_some_and(|flag| ["yes", "true", "up", "1"].contains(&&*flag.to_ascii_lowercase()))
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<String>) {
        match self.pairs.iter_mut().rfind(|(name, _)| name.eq_ignore_ascii_case(key)) {
            Some(pair) => pair.1 = value.into(),
            None => self.pairs.push((key.to_owned(), value.into())),
        }
    }

    /// The line on one line, as Slurm reads it.
    pub fn text(&self) -> String {
        if let Some(file) = self.declares("Include") {
            return format!("Include {file}");
        }
        let pairs = self.pairs.iter().map(|(key, value)| format!("{key}={}", escape(value)));
        pairs.collect::<Vec<_>>().join(" ")
    }

    /// Its file and number.
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.number)
    }

    /// `message` gives the cause and then the fix.
    pub fn mistake(&self, message: impl Into<String>) -> Mistake {
        Mistake::in_file(self.place(), message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_only_looks_right_is_not_read() {
        for text in ["# a\rClusterName=x\r", "NodeName=n1\u{a0}CPUs=4", "NodeName=\"n1 CPUs=4\""] {
            assert_eq!(Vec::from_iter(read_lines(text, "f").iter().map(Line::text)), [""], "{text:?}");
        }
    }

    #[test]
    fn lines_are_read_as_slurm_reads_them() {
        let text = "# a\r\n\r\nnodename = n[1-2]\\\r\n\tCPUs=4 \\ # why\n Reason=\"a \\# b\" # c\nINCLUDE  x.conf \n\
            A=1 B=\nwhat is this\n\u{feff}C=1\nD=1 \\";
        let read: Vec<_> = read_lines(text, "f").iter().map(|line| (line.number, line.text())).collect();
        let wanted = [
            (3, "nodename=n[1-2] CPUs=4 Reason=\"a \\# b\""),
            (6, "Include x.conf"),
            (7, "A=1 B=\"\""),
            (8, ""),
            (9, ""),
            (10, "D=1"),
        ];
        assert_eq!(read, wanted.map(|(number, text)| (number, text.to_owned())));
    }
}

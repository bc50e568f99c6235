//! Whether a file may have been cut short, as far as its text can show.

use super::flat;
use super::toml::is_toml;

/// A file that has this line promises [`LAST_LINE`], so that even a cut between two lines shows.
pub const FIRST_LINE: &str = "# This file is whole only with the line \"# end\".";
/// It may stand anywhere, since people add lines at the end.
pub const LAST_LINE: &str = "# end";

/// How a text ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Nothing points to a cut.
    Clean,
    /// No newline follows the last line, but that line is complete.
    AfterLine,
    /// No newline follows the last line, which could go on.
    InLine,
    /// What the text itself promises is missing: its [`LAST_LINE`], or a line after a backslash.
    Cut,
}

impl Ending {
    /// Judges a text in either format, whether or not it can be read.
    pub fn of(text: &str) -> Self {
        let has = |wanted| text.lines().any(|line| line.trim() == wanted);
        let last = text.lines().next_back().unwrap_or_default().trim();
        let (is_marked, is_toml) = (has(FIRST_LINE), is_toml(text));
        if (is_marked && !has(LAST_LINE)) || (!is_toml && flat::is_continued(last)) {
            return Self::Cut;
        }
        if text.is_empty() || text.ends_with('\n') || (is_marked && last == LAST_LINE) {
            return Self::Clean;
        }
        let could_go_on = if is_toml {
            // TOML closes every value but a number, and allows no key after it.
            text.ends_with(|it: char| it.is_ascii_digit()) && !last.contains('#')
        } else {
            flat::could_go_on(last)
        };
        if could_go_on { Self::InLine } else { Self::AfterLine }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_last_line_is_complete_only_if_nothing_could_be_added_to_it() {
        for (text, ending) in [
            ("Cluster - c:MaxJobs=1\n", Ending::Clean),
            ("Cluster - c:MaxJobs=1", Ending::InLine),
            ("Cluster - 'c'", Ending::InLine),
            ("Cluster - c\nAccount - a:Desc='no. #1'", Ending::InLine),
            ("Cluster - c:MaxJobs=1 # one", Ending::AfterLine),
            ("Cluster - c\n# one", Ending::AfterLine),
            ("Cluster - c\n  ", Ending::AfterLine),
            ("Cluster - c:\\\n", Ending::Cut),
            ("[clusters.c]\nMaxJobs = 1", Ending::InLine),
            ("[clusters.c]\nMaxJobs = 1 # of 2", Ending::AfterLine),
            ("[clusters.c]\nusers = ['u']", Ending::AfterLine),
        ] {
            assert_eq!(Ending::of(text), ending, "{text:?}");
        }
    }

    #[test]
    fn a_marked_file_shows_a_cut_at_any_byte_and_needs_no_last_newline() {
        let text = format!("{FIRST_LINE}\nCluster - c\nUser - u:MaxJobs=100\n{LAST_LINE}");
        assert_eq!(Ending::of(&text), Ending::Clean);
        assert!((FIRST_LINE.len()..text.len()).all(|end| Ending::of(&text[..end]) == Ending::Cut));
    }
}

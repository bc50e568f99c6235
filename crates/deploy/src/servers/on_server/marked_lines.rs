//! Our lines in a file that is otherwise someone else's, such as `/etc/fstab`.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};

use azbatch_sys::fs::write_atomic;

const BEGIN: &str = "# Begin of slurm-azbatch's lines; `cluster create` replaces them.";
const END: &str = "# End of slurm-azbatch's lines.";

pub fn ensure(path: &Path, lines: &[String]) -> Result<()> {
    let old = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let new = replace(&old, lines);
    if new == old { Ok(()) } else { write_atomic(path, new, 0o644) }
}

/// If a marker was deleted, no line can be told to be ours, so none is removed.
fn replace(text: &str, ours: &[String]) -> String {
    let mut lines: Vec<&str> = text.lines().collect();
    let end = lines.iter().rposition(|line| *line == END);
    let begin = end.and_then(|end| lines[..end].iter().rposition(|line| *line == BEGIN));
    let old = begin.zip(end).map_or(lines.len()..lines.len(), |(begin, end)| begin..end + 1);
    let block = [BEGIN].into_iter().chain(ours.iter().map(String::as_str)).chain([END]);
    lines.splice(old, block.filter(|_| !ours.is_empty()));
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_lines_are_replaced_or_removed() {
        let first = replace("before", &["a".into(), "b".into()]) + "after\n";
        let second = replace(&first, &["c".into()]);
        assert_eq!(second, format!("before\n{BEGIN}\nc\n{END}\nafter\n"));
        assert_eq!(replace(&second, &[]), "before\nafter\n");
    }

    #[test]
    fn a_lost_end_marker_costs_no_line_now_or_later() {
        let once = replace(&format!("{BEGIN}\na\ntheirs\n"), &["a".into()]);
        assert!(replace(&once, &["b".into()]).contains("theirs\n"));
    }
}

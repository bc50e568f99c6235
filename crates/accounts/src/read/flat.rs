//! The format of `sacctmgr dump` and `sacctmgr load`: `Title - name:Key=value:…`.

use std::borrow::Cow;

use super::builder::{Author, Builder, Pair};
use crate::model::{Error, Field, Kind, Name, ROOT, quoted};

const UNCLOSED: &str = "is not closed before a colon or the line's end";

pub(super) fn read(text: &str, builder: &mut Builder) -> Result<(), Error> {
    let mut parent = Name::from(ROOT);
    let mut lines = text.lines().map(str::trim).zip(1..);
    while let Some((line, number)) = lines.next() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        builder.line = number;
        let mut line = Cow::from(line);
        // A dump writes the line breaks of a description as they are.
        while builder.author == Author::Slurm && has_open_quote(&line) {
            let Some((next, _)) = lines.next() else { break };
            line.to_mut().extend(["\n", next]);
        }
        while is_continued(&line) {
            line.to_mut().pop();
            let Some((next, _)) = lines.next() else { break };
            line.to_mut().push_str(next);
        }
        read_record(&line, &mut parent, builder)?;
    }
    Ok(())
}

fn has_open_quote(line: &str) -> bool {
    let (_, rest) = line.split_once('-').unwrap_or_default();
    split_record(rest).is_err_and(|problem| problem.ends_with(UNCLOSED))
}

/// A backslash that ends a comment joins nothing: the next record would vanish into the comment.
pub(super) fn is_continued(line: &str) -> bool {
    line.ends_with('\\') && line.match_indices('#').all(|(index, _)| line[..index].ends_with('\\'))
}

/// Whether more text would become part of this line's record, and not of a comment.
pub(super) fn could_go_on(line: &str) -> bool {
    let (_, rest) = line.split_once('-').unwrap_or_default();
    !line.is_empty() && !line.starts_with('#') && split_record(&format!("{rest}:more")).is_err()
}

fn read_record(line: &str, parent: &mut Name, builder: &mut Builder) -> Result<(), Error> {
    let (title, rest) = line.split_once('-').unwrap_or_default();
    let is = |known: &str| title.trim_end().eq_ignore_ascii_case(known);
    // Dumps define each QOS from Slurm 25.05 on. Those are not ours to sync.
    if is("QOS") {
        return Ok(());
    }
    if !["User", "Account", "Project", "Parent", "Cluster", "Machine"].into_iter().any(is) {
        let expected = "a line starts with \"Cluster - \", \"Parent - \", \"Account - \" or \"User - \"";
        return Err(builder.error(format!("cannot read {}; {expected}", quoted(line))));
    }
    let (name, pairs) = split_record(rest).map_err(|problem| builder.error(problem))?;
    if is("User") {
        builder.user(&name, parent, &pairs)?;
    } else if is("Account") || is("Project") {
        builder.account(&name, parent, &pairs)?;
    } else if !is("Parent") {
        *parent = builder.cluster(&name, &pairs)?;
    } else if pairs.is_empty() {
        *parent = builder.parent(&name)?;
    } else {
        return Err(builder.error("a Parent line takes no keys; move them to the Account line"));
    }
    Ok(())
}

fn split_record(text: &str) -> Result<(Cow<'_, str>, Vec<Pair<'_>>), String> {
    let (name, mut rest) = split_value("", text)?;
    let mut pairs = Vec::new();
    loop {
        rest = rest.trim_start_matches([':', ' ', '\t']);
        if rest.is_empty() || rest.starts_with('#') {
            return Ok((name, pairs));
        }
        let end = rest.bytes().position(|byte| matches!(byte, b'=' | b':' | b'#')).unwrap_or(rest.len());
        let (key, after) = rest.split_at(end);
        let Some(after) = after.strip_prefix('=') else {
            return Err(format!(
                "{} is not Key=value; put a value that holds a colon in quotes",
                quoted(key)
            ));
        };
        let (value, after) = split_value(key, after)?;
        pairs.push((key.trim_end(), value));
        rest = after;
    }
}

/// The value at the start of `text`, and what follows it.
fn split_value<'a>(key: &str, text: &'a str) -> Result<(Cow<'a, str>, &'a str), String> {
    let text = text.trim_start();
    let (value, rest) = match text.chars().next() {
        // A `#` in quotes is no comment here, since dumps do not escape it.
        Some(quote @ ('\'' | '"')) => {
            let inner = &text[1..];
            let ends_value = |&(index, _): &(usize, _)| {
                matches!(inner[index + 1..].trim_start().bytes().next(), None | Some(b':' | b'#'))
            };
            let Some((end, _)) = inner.match_indices(quote).find(ends_value) else {
                return Err(format!("the quote in {} {UNCLOSED}", quoted(text)));
            };
            (&inner[..end], &inner[end + 1..])
        }
        _ => text.split_at(bare_length(key, text)),
    };
    Ok((if value.contains('\\') { value.replace("\\#", "#").into() } else { value.into() }, rest))
}

/// An unquoted value ends at a comment or a colon, except the colons of `gres/gpu:a100=2` and `1:30:00`.
fn bare_length(key: &str, text: &str) -> usize {
    let kind = || Field::look_up(key.trim_end()).ok().map(|(field, _)| field.kind());
    let bytes = text.as_bytes();
    let mut in_typed_name = false;
    for (index, byte) in bytes.iter().enumerate() {
        match byte {
            b'/' => in_typed_name = true,
            b'=' | b',' => in_typed_name = false,
            b'#' if !bytes[..index].ends_with(b"\\") => return index,
            b':' if in_typed_name && kind() == Some(Kind::Resources) => in_typed_name = false,
            b':' if bytes.get(index + 1).is_some_and(u8::is_ascii_digit) && kind() == Some(Kind::Minutes) => {
                let time = text
                    .split(|it: char| !it.is_ascii_digit() && !":-".contains(it))
                    .next()
                    .unwrap_or_default();
                let time = time.trim_end_matches(':');
                // ColdFront drops repeated pieces, so its `12:00` may have been 12 hours, not 12 minutes.
                let is_clear = time.contains('-') || time.matches(':').count() == 2;
                return if is_clear { time.len().max(index) } else { index };
            }
            b':' => return index,
            _ => {}
        }
    }
    bytes.len()
}

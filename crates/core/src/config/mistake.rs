//! Turns what is wrong with a config into one message: file, line, key, cause and fix.

use std::path::Path;

use toml::de::{DeTable, DeValue};

/// Something wrong, or worth a warning, at one key of the config or at a place in one of Slurm's files.
#[derive(Clone, Debug, PartialEq)]
pub struct Mistake {
    key: Vec<String>,
    other_file: Option<String>,
    message: String,
}

impl Mistake {
    /// `message` gives the cause and then the fix. If the file lacks `key`, its table's line is shown.
    pub fn at(key: &[&str], message: impl Into<String>) -> Mistake {
        Mistake {
            key: key.iter().map(|&part| part.to_owned()).collect(),
            other_file: None,
            message: message.into(),
        }
    }

    /// `place` is a path, with its line if there is one.
    pub fn in_file(place: String, message: impl Into<String>) -> Mistake {
        Mistake { key: Vec::new(), other_file: Some(place), message: message.into() }
    }

    pub(super) fn describe(&self, path: &Path, text: &str) -> String {
        describe_all(std::slice::from_ref(self), path, text).concat()
    }
}

/// The text is parsed again to find the lines, so that loading a good config pays nothing for them.
pub(super) fn describe_all(mistakes: &[Mistake], path: &Path, text: &str) -> Vec<String> {
    if mistakes.is_empty() {
        return Vec::new();
    }
    let (document, _) = DeTable::parse_recoverable(text);
    let describe = |Mistake { key, other_file, message }: &Mistake| match other_file {
        Some(place) => format!("{place}: {message}"),
        None => format!("{}: {message}", place(path, text, offset_of(document.get_ref(), key), key)),
    };
    mistakes.iter().map(describe).collect()
}

const LIST_OF_SOURCES: &str = "write a list of tables, such as [{ pool_id = \"a\" }, { pool_id = \"b\" }]";

/// Rewords an error of the TOML parser. The line itself is never quoted, as it may hold a pasted secret.
pub(super) fn describe_toml(error: &toml::de::Error, path: &Path, text: &str) -> String {
    let offset = error.span().map(|span| span.start);
    let cause = error.message().trim().replace('\n', "; ");
    match DeTable::parse(text) {
        Ok(document) => {
            let whole_file = error.span().is_none_or(|span| span.is_empty() || span.len() == text.len());
            let offset = offset.filter(|_| !whole_file);
            let key = offset.and_then(|offset| key_at(document.get_ref(), offset)).unwrap_or_default();
            let is_of_sources = key.len() == 3 && key[2] == "sources" && cause.starts_with("invalid type");
            let advice = if is_of_sources { LIST_OF_SOURCES.into() } else { reword(&cause) };
            format!("{}: {advice}", place(path, text, offset, &key))
        }
        Err(_) if cause.contains("duplicate") => {
            format!("{}: this key or table is given twice; remove one", place(path, text, offset, &[]))
        }
        Err(_) => {
            let place = place(path, text, offset, &[]);
            let line = offset.and_then(|offset| text.lines().nth(line_number(text, offset) - 1));
            let advice = line.and_then(lookalike).unwrap_or("write `key = value`, with text in quotes");
            format!("{place}: not valid TOML: {cause}; {advice}")
        }
    }
}

/// The fix for a character on `line` that a word processor or web page put there, and that is hard to see.
pub fn lookalike(line: &str) -> Option<&'static str> {
    line.chars().find_map(|c| match c {
        '\u{a0}' | '\u{200b}' | '\u{202f}' | '\u{3000}' => {
            Some("the line has a no-break or invisible space; retype it")
        }
        '“' | '”' | '‘' | '’' => Some("the line has curly quotes; use straight ones"),
        _ => None,
    })
}

fn line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

fn place(path: &Path, text: &str, offset: Option<usize>, key: &[String]) -> String {
    let mut place = path.display().to_string();
    if let Some(offset) = offset {
        place += &format!(":{}", line_number(text, offset));
    }
    if !key.is_empty() {
        place += &format!(": {}", key.join(".").escape_debug());
    }
    place
}

fn offset_of(table: &DeTable, key: &[String]) -> Option<usize> {
    let (first, rest) = key.split_first()?;
    let (name, value) = table.get_key_value(first.as_str())?;
    let inner = match (value.get_ref(), rest) {
        (DeValue::Table(inner), _) => offset_of(inner, rest),
        (DeValue::Array(items), [index, rest @ ..]) => {
            let item = index.parse().ok().and_then(|index: usize| items.get(index));
            item.map(|item| {
                item.get_ref().as_table().and_then(|it| offset_of(it, rest)).unwrap_or(item.span().start)
            })
        }
        _ => None,
    };
    inner.or(Some(name.span().start))
}

/// The innermost key whose name or value holds `offset`.
fn key_at(table: &DeTable, offset: usize) -> Option<Vec<String>> {
    table.iter().find_map(|(name, value)| {
        let inner = match value.get_ref() {
            _ if name.span().contains(&offset) => None,
            DeValue::Table(inner) => key_at(inner, offset),
            DeValue::Array(items) => items.iter().find_map(|item| key_at(item.get_ref().as_table()?, offset)),
            _ => None,
        };
        let here = name.span().contains(&offset) || value.span().contains(&offset);
        let mut key = inner.or(here.then(Vec::new))?;
        key.insert(0, name.get_ref().to_string());
        Some(key)
    })
}

/// Puts serde's stock messages into an administrator's words.
fn reword(cause: &str) -> String {
    let mut quoted = cause.split('`').skip(1).step_by(2);
    if cause.starts_with("unknown field") {
        let typed = quoted.next().unwrap_or_default();
        let known: Vec<&str> = quoted.collect();
        let is_secret = ["key", "account_key", "client_secret", "token", "password"].contains(&typed);
        let advice = if is_secret { "a secret belongs in a file of its own; " } else { "" };
        format!("unknown key; {advice}{}", suggest(typed, &known))
    } else if cause.starts_with("missing field") {
        format!("`{}` is missing; add it", quoted.next().unwrap_or_default())
    } else if let Some((_, wanted)) =
        cause.rsplit_once(", expected ").filter(|_| cause.starts_with("invalid"))
    {
        let wanted = match wanted {
            "u16" => "a whole number from 0 to 65535, without quotes",
            "u8" | "u32" | "u64" | "usize" => "a whole number, not negative and without quotes",
            "a nonzero u32" => "a whole number above 0, without quotes",
            "f64" => "a number such as 1.5, without quotes",
            "a boolean" => "true or false, without quotes",
            "a string" | "path string" => "text in quotes",
            "a sequence" => "a list, such as [\"a\", \"b\"]",
            table if table == "a map" || table.starts_with("struct ") => "a table of keys",
            other => other,
        };
        format!("wrong kind of value; write {wanted}")
    } else {
        cause.to_owned()
    }
}

/// "did you mean ...?" with the one of `known` that is most like `typed`, or the choices if none is close.
pub fn suggest(typed: &str, known: &[&str]) -> String {
    let typed = typed.to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&typed, &name.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "there is none to choose from".to_owned(),
        Some(nearest) if likeness(nearest) > 0.75 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of `{}`", known.join("`, `")),
    }
}

//! A YAML file that remembers which of its values were used, so that the rest can be listed.

use std::cell::Cell;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::{self, Deserialize, Deserializer};
use serde_saphyr::Spanned;

use azbatch_core::config::lookalike;
use azbatch_core::config::values::is_placeholder;
use azbatch_core::model::BadInput;

pub(super) struct Document {
    path: PathBuf,
    root: Node,
}

struct Node {
    line: u64,
    content: Content,
    used: Cell<bool>,
}

enum Content {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// A place in a document, which may hold nothing.
#[derive(Clone)]
pub(super) struct Place<'a> {
    file: &'a Path,
    key: String,
    /// Of the value or, if there is none, of the nearest thing around it.
    line: u64,
    node: Option<&'a Node>,
}

impl Document {
    /// The parser's own words are left out, as they may quote a secret.
    pub fn parse(path: &Path, text: &str) -> Result<Document, BadInput> {
        let options = serde_saphyr::options! { strict_booleans: true };
        let root = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
            let line = error.location().map_or(1, |place| place.line() as usize);
            // The parser may notice only on the next line.
            let mut nearby = text.lines().take(line).skip(line.saturating_sub(2));
            let usual = "indent with spaces, give each key once, and quote a value that holds `: `";
            let fix = nearby.find_map(lookalike).unwrap_or(usual);
            BadInput(format!("{}:{line}: not valid YAML, or too intricate; {fix}", path.display()))
        })?;
        Ok(Document { path: path.to_owned(), root })
    }

    pub fn empty() -> Document {
        Document {
            path: PathBuf::new(),
            root: Node { line: 1, content: Content::Null, used: Cell::new(false) },
        }
    }

    pub fn root(&self) -> Place<'_> {
        Place { file: &self.path, key: String::new(), line: 1, node: Some(&self.root) }
    }
}

impl<'a> Place<'a> {
    /// `path` is one key, or several joined by dots.
    pub fn get(&self, path: &str) -> Place<'a> {
        path.split('.').fold(self.clone(), |at, name| {
            let found = at.entries().into_iter().find(|(key, _)| *key == name);
            found.map_or_else(|| at.child(name, None), |(_, child)| child)
        })
    }

    fn child(&self, name: &str, node: Option<&'a Node>) -> Place<'a> {
        let key = if self.key.is_empty() { name.to_owned() } else { format!("{}.{name}", self.key) };
        Place { file: self.file, key, line: node.map_or(self.line, |node| node.line), node }
    }

    pub fn exists(&self) -> bool {
        !matches!(self.content(), Content::Null)
    }

    fn content(&self) -> &'a Content {
        self.node.map_or(&Content::Null, |node| &node.content)
    }

    pub fn entries(&self) -> Vec<(&'a str, Place<'a>)> {
        let Content::Map(entries) = self.content() else { return Vec::new() };
        entries.iter().map(|(name, node)| (name.as_str(), self.child(name, Some(node)))).collect()
    }

    /// A single value counts as a list of one.
    pub fn items(&self) -> Vec<Place<'a>> {
        match self.content() {
            Content::List(items) => {
                items.iter().map(|node| Place { line: node.line, node: Some(node), ..self.clone() }).collect()
            }
            Content::Null => Vec::new(),
            _ => vec![self.clone()],
        }
    }

    /// The value, without counting it as used. A placeholder is no value.
    pub fn peek(&self) -> Option<&'a str> {
        let Content::Text(text) = self.content() else { return None };
        Some(text.trim()).filter(|text| !text.is_empty() && !is_unfilled(text))
    }

    pub fn text(&self) -> Option<&'a str> {
        self.text_if(|_| true)
    }

    /// The value if it `fits`; otherwise it stays unused.
    pub fn text_if(&self, fits: impl Fn(&str) -> bool) -> Option<&'a str> {
        self.peek().filter(|text| fits(text)).inspect(|_| self.mark_used())
    }

    pub fn texts_if(&self, fits: impl Fn(&str) -> bool) -> Vec<&'a str> {
        self.items().iter().filter_map(|item| item.text_if(&fits)).collect()
    }

    /// The value as `parse` reads it. One that it refuses is the user's mistake.
    pub fn read<T>(&self, parse: impl Fn(&'a str) -> Result<T, String>) -> Result<Option<T>, BadInput> {
        if matches!(self.content(), Content::List(_) | Content::Map(_)) {
            return Err(self.mistake("several values stand where one belongs; give one"));
        }
        self.text().map(|text| parse(text).map_err(|cause| self.mistake(&cause))).transpose()
    }

    pub fn number(&self) -> Result<Option<u32>, BadInput> {
        self.read(|text| text.parse().map_err(|_| "not a count; write a whole number".to_owned()))
    }

    pub fn flag(&self) -> Result<Option<bool>, BadInput> {
        self.read(|text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err("not a flag; write true or false".to_owned()),
        })
    }

    pub fn missing(&self) -> BadInput {
        self.mistake("it is missing or still a placeholder; fill it in")
    }

    pub fn mistake(&self, message: &str) -> BadInput {
        BadInput(format!("{self}: {message}"))
    }

    /// Counts all below here as dealt with.
    pub fn mark_used(&self) {
        self.node.inspect(|node| node.used.set(true));
        self.children().iter().for_each(Place::mark_used);
    }

    fn children(&self) -> Vec<Place<'a>> {
        match self.content() {
            Content::List(_) => self.items(),
            _ => self.entries().into_iter().map(|(_, child)| child).collect(),
        }
    }

    fn leaves(&self) -> Vec<Place<'a>> {
        match self.content() {
            Content::Text(_) => vec![self.clone()],
            _ => self.children().iter().flat_map(Place::leaves).collect(),
        }
    }

    pub fn placeholders(&self) -> Vec<Place<'a>> {
        self.leaves()
            .into_iter()
            .filter(|leaf| matches!(leaf.content(), Content::Text(text) if is_unfilled(text)))
            .collect()
    }

    /// The outermost keys that hold a real value and nothing that was used.
    pub fn unused(&self) -> Vec<Place<'a>> {
        let leaves = self.leaves();
        if !self.key.is_empty() && !leaves.iter().any(|leaf| leaf.node.is_some_and(|node| node.used.get())) {
            return Vec::from_iter(leaves.iter().any(|leaf| leaf.peek().is_some()).then(|| self.clone()));
        }
        self.children().iter().flat_map(Place::unused).collect()
    }
}

/// The file, line and key; never the value.
impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file.display(), self.line, self.key.escape_debug())
    }
}

/// The ways in which Shipyard's templates mark a value to fill in.
fn is_unfilled(text: &str) -> bool {
    is_placeholder(text)
        || text.ends_with("...")
        || text.starts_with("/path/to/")
        || text.starts_with("01234567-89ab-")
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Node, D::Error> {
        let Spanned { value, referenced, .. } = Spanned::<Content>::deserialize(deserializer)?;
        Ok(Node { line: referenced.line(), content: value, used: Cell::new(false) })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Content, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

macro_rules! scalars_as_text {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Text(value.to_string()))
        }
    )*};
}

impl<'de> de::Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("YAML")
    }

    scalars_as_text!(visit_str(&str), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Null)
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Null)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Content::List)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, node)) = map.next_entry::<Spanned<String>, Node>()? {
            entries.push((key.value, Node { line: key.referenced.line(), ..node }));
        }
        Ok(Content::Map(entries))
    }
}

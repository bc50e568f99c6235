//! No file of any crate imports itself by way of other files.
//!
//! A file imports the files that its paths name, in a `use` or inline. Declaring `mod child;` is no
//! import, but using or re-exporting the child's items is one. Test code is left out.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module's path within its crate, such as `["config", "deploy"]`.
type Module = Vec<String>;

#[test]
fn no_crate_has_a_circle_of_imports() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let members = ["crates", "testing"].into_iter().flat_map(|group| fs::read_dir(root.join(group)).unwrap());
    let mut found = Vec::new();
    for folder in members.map(|entry| entry.unwrap().path()).chain([root.to_owned()]) {
        let mut sources = BTreeMap::new();
        read_modules(&folder.join("src"), &[], &mut sources);
        assert!(!sources.is_empty(), "{} has no source", folder.display());
        found.extend(circles(&sources).iter().map(|circle| format!("{}: {circle}", folder.display())));
    }
    assert!(found.is_empty(), "move what these files share into a file of its own:\n{}", found.join("\n"));
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    for text in ["use super::B;", "use crate::{x::Y, a::{self}};", "fn f() { crate::a::g() }"] {
        assert_eq!(circles_with_child(text), ["crate::a -> crate::a::b -> crate::a"], "{text}");
    }
}

#[test]
fn comments_strings_visibility_and_tests_import_nothing() {
    for text in [
        "/// [`super::B`]\nconst S: &str = \"super::B\";",
        "pub(in crate::a) struct B;",
        "#[cfg(test)] mod tests { use crate::a::B; }",
    ] {
        assert!(circles_with_child(text).is_empty(), "{text}");
    }
}

/// The circles of a crate in which `a` re-exports from its child `b`, whose source is `text`.
fn circles_with_child(text: &str) -> Vec<String> {
    let parent = (vec!["a".into()], "mod b; pub use b::B;".into());
    circles(&BTreeMap::from([parent, (vec!["a".into(), "b".into()], text.into())]))
}

fn read_modules(folder: &Path, parent: &[String], sources: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = match name {
            "tests" | "bin" => continue,
            "lib" | "mod" => parent.to_vec(),
            _ => [parent, &[name.to_owned()]].concat(),
        };
        if path.is_dir() {
            read_modules(&path, &module, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(module, fs::read_to_string(&path).unwrap());
        }
    }
}

/// The shortest circle through each module that is on one, unless an earlier circle has that module.
fn circles(sources: &BTreeMap<Module, String>) -> Vec<String> {
    let mut imports = BTreeMap::new();
    for (module, text) in sources {
        let paths = paths_in(text.parse().unwrap(), &[]);
        let named = paths.iter().map(|path| resolve(path, module, sources));
        imports.insert(module.clone(), named.filter(|other| other != module).collect());
    }
    let mut circles: Vec<Vec<&Module>> = Vec::new();
    for module in sources.keys() {
        if !circles.iter().any(|circle| circle.contains(&module)) {
            circles.extend(shortest_circle(module, &imports));
        }
    }
    let name = |module: &&Module| module.iter().fold("crate".to_owned(), |path, part| path + "::" + part);
    circles.iter().map(|circle| circle.iter().map(name).collect::<Vec<_>>().join(" -> ")).collect()
}

fn shortest_circle<'a>(
    start: &'a Module,
    imports: &'a BTreeMap<Module, BTreeSet<Module>>,
) -> Option<Vec<&'a Module>> {
    let mut routes = VecDeque::from([vec![start]]);
    let mut seen = BTreeSet::new();
    while let Some(route) = routes.pop_front() {
        for next in imports.get(route[route.len() - 1]).into_iter().flatten() {
            let longer = [&route[..], &[next]].concat();
            if next == start {
                return Some(longer);
            } else if seen.insert(next) {
                routes.push_back(longer);
            }
        }
    }
    None
}

/// The last module on `path`, as seen from the module `from`. A path into another crate gives `from`.
fn resolve(path: &[String], from: &Module, sources: &BTreeMap<Module, String>) -> Module {
    let mut module = from.clone();
    for part in path {
        let child = [&module[..], std::slice::from_ref(part)].concat();
        match part.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ if sources.contains_key(&child) => module = child,
            _ => break,
        }
    }
    module
}

/// Every path of two or more parts. `prefix` is what stands before the braces of `use a::{b, c}`.
fn paths_in(tokens: TokenStream, prefix: &[String]) -> Vec<Vec<String>> {
    let is =
        |token: &TokenTree, text: &str| !matches!(token, TokenTree::Group(_)) && token.to_string() == text;
    let is_group = |token: &TokenTree, kind| matches!(token, TokenTree::Group(it) if it.delimiter() == kind);
    let marks_a_test = |token: &TokenTree| token.to_string().replace(' ', "") == "[cfg(test)]";
    let mut paths = Vec::new();
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        match token {
            // `$crate` in a macro is resolved where the macro is used.
            _ if is(&token, "$") => drop(tokens.next()),
            _ if is(&token, "pub") => drop(tokens.next_if(|next| is_group(next, Delimiter::Parenthesis))),
            _ if is(&token, "#") && tokens.peek().is_some_and(marks_a_test) => {
                tokens.find(|next| is(next, ";") || is_group(next, Delimiter::Brace));
            }
            TokenTree::Group(group) => paths.extend(paths_in(group.stream(), &[])),
            TokenTree::Ident(first) => {
                let mut path = [prefix, &[first.to_string()]].concat();
                let colon =
                    |tokens: &mut std::iter::Peekable<_>| tokens.next_if(|next| is(next, ":")).is_some();
                while colon(&mut tokens) && colon(&mut tokens) {
                    match tokens.next() {
                        Some(TokenTree::Group(list)) => {
                            paths.extend(paths_in(list.stream(), &std::mem::take(&mut path)))
                        }
                        part => path.extend(part.map(|part| part.to_string())),
                    }
                }
                paths.extend((path.len() > 1).then_some(path));
            }
            _ => {}
        }
    }
    paths
}

//! The part of the template language that we know: string literals, calls and property access.

use serde_json::{Map, Value, json};

use super::store::Resources;

pub(super) struct Context<'a> {
    pub subscription: &'a str,
    pub tenant_id: &'a str,
    pub parameters: &'a Value,
    pub resources: &'a Resources,
}

impl Context<'_> {
    /// Evaluates every expression in `value`, in the names of properties too.
    pub fn resolve(&self, value: &Value) -> Result<Value, String> {
        Ok(match value {
            Value::String(text) => self.text(text)?,
            Value::Array(items) => items.iter().map(|item| self.resolve(item)).collect::<Result<_, _>>()?,
            Value::Object(properties) => {
                let mut resolved = Map::new();
                for (name, value) in properties {
                    resolved.insert(
                        self.text(name)?.as_str().unwrap_or_default().to_owned(),
                        self.resolve(value)?,
                    );
                }
                resolved.into()
            }
            other => other.clone(),
        })
    }

    fn text(&self, text: &str) -> Result<Value, String> {
        match text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
            None => Ok(text.into()),
            Some(inner) if inner.starts_with('[') => Ok(text[1..].into()),
            Some(_) if text.chars().count() > 24_576 => Err("The expression is too long.".to_owned()),
            Some(mut rest) => {
                let value = self.expression(&mut rest)?;
                if rest.trim().is_empty() {
                    Ok(value)
                } else {
                    Err(format!("Unexpected '{rest}' in '{text}'."))
                }
            }
        }
    }

    fn expression(&self, rest: &mut &str) -> Result<Value, String> {
        if take(rest, '\'') {
            return literal(rest).map(Value::from);
        }
        let function = word(rest);
        if !take(rest, '(') {
            return Err(format!("Expected '(' after '{function}'."));
        }
        let mut arguments = Vec::new();
        while !take(rest, ')') {
            if !arguments.is_empty() && !take(rest, ',') {
                return Err(format!("Expected ',' or ')' before '{rest}'."));
            }
            let argument = self.expression(rest)?;
            arguments.push(argument.as_str().ok_or("An argument is not a string.")?.to_owned());
        }
        let mut value = self.call(function, &arguments.iter().map(String::as_str).collect::<Vec<_>>())?;
        while take(rest, '.') {
            let name = word(rest);
            value =
                value.get(name).cloned().ok_or_else(|| format!("The property '{name}' doesn't exist."))?;
        }
        Ok(value)
    }

    fn call(&self, function: &str, arguments: &[&str]) -> Result<Value, String> {
        let subscription = format!("/subscriptions/{}", self.subscription);
        Ok(match (function, arguments) {
            ("subscription", []) => json!({"id": subscription, "tenantId": self.tenant_id}),
            ("replace", [text, old, new]) => text.replace(old, new).into(),
            ("parameters", [name]) => {
                self.parameters.get(name).ok_or(format!("The parameter '{name}' has no value."))?.clone()
            }
            ("subscriptionResourceId", [kind, names @ ..]) => resource_id(&subscription, kind, names)?.into(),
            ("resourceId", [group, kind, names @ ..]) => {
                resource_id(&format!("{subscription}/resourceGroups/{group}"), kind, names)?.into()
            }
            ("reference", [id, api_version]) => {
                super::versions::check(id, api_version)?;
                self.resources.get(id).ok_or(format!("The resource '{id}' was not found."))?["properties"]
                    .clone()
            }
            _ => {
                return Err(format!(
                    "The function '{function}' is not valid with {} arguments.",
                    arguments.len()
                ));
            }
        })
    }
}

/// Interleaves the segments of a type with their names.
pub(super) fn resource_id(holder: &str, kind: &str, names: &[&str]) -> Result<String, String> {
    let (namespace, types) = kind.split_once('/').unwrap_or_default();
    if types.is_empty() || types.split('/').count() != names.len() {
        return Err(format!("The type '{kind}' does not take {} names.", names.len()));
    }
    let path: String = types.split('/').zip(names).map(|(kind, name)| format!("/{kind}/{name}")).collect();
    Ok(format!("{holder}/providers/{namespace}{path}"))
}

fn take(rest: &mut &str, wanted: char) -> bool {
    rest.trim_start().strip_prefix(wanted).map(|after| *rest = after).is_some()
}

fn word<'a>(rest: &mut &'a str) -> &'a str {
    let text = rest.trim_start();
    let (word, after) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len()));
    *rest = after;
    word
}

/// What follows an opening quote. Two quotes stand for one.
fn literal(rest: &mut &str) -> Result<String, String> {
    let mut text = String::new();
    loop {
        let (part, after) = rest.split_once('\'').ok_or("A string literal is not closed.")?;
        text.push_str(part);
        *rest = after.strip_prefix('\'').unwrap_or(after);
        if !after.starts_with('\'') {
            return Ok(text);
        }
        text.push('\'');
    }
}

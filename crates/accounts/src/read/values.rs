//! What each spelling of a value means.

use std::collections::HashSet;

use crate::model::{Field, Kind, Name, PARENT_SHARE, Value, lower_case, quoted};
use azbatch_core::tres;

/// Slurm keeps the two largest 32-bit numbers for "unset" and "unlimited".
const LARGEST_COUNT: u64 = u32::MAX as u64 - 2;
/// The width of Slurm's columns for names.
const LONGEST_NAME: usize = 255;
const LONGEST_TEXT: usize = 4000;

/// Reads names and values, and keeps one copy of each text.
#[derive(Default)]
pub(super) struct Values {
    texts: HashSet<Name>,
}

impl Values {
    pub fn name(&mut self, text: &str) -> Result<Name, String> {
        check_name(text).map(|name| self.share(&lower_case(name)))
    }

    /// A value of any field but a TRES list. `None` means that it is unset.
    pub fn value(&mut self, field: Field, text: &str) -> Result<Option<Value>, String> {
        let is = |word: &str| text.eq_ignore_ascii_case(word);
        Ok(match field.kind() {
            Kind::Count | Kind::Share | Kind::Minutes if is("-1") || is("unlimited") || is("infinite") => {
                None
            }
            Kind::Share => match if is("parent") { PARENT_SHARE } else { count(text)? } {
                1 => None,
                PARENT_SHARE => Some(Value::from_text(self.share("parent"))),
                share => Some(Value::from_number(share)),
            },
            Kind::Count | Kind::Resources => Some(Value::from_number(count(text)?)),
            Kind::Minutes => Some(Value::from_number(minutes(text).ok_or_else(|| {
                format!("{} is not a time; write minutes, or 'days-hours:minutes:seconds'", quoted(text))
            })?)),
            Kind::Name if is("(null)") || is("-1") => None,
            Kind::Name => Some(Value::from_text(self.name(text)?)),
            Kind::Names => Value::from_items(items(&lower_case(text))?),
            Kind::QosList => Value::from_qos(items(&lower_case(text))?),
            Kind::Text => Some(free_text(text)?).filter(|text| !text.is_empty()).map(Value::from_text),
            Kind::Level => Some(Value::from_text(self.share(admin_level(text)?))),
        })
    }

    /// One entry of a TRES list.
    pub fn resource(&mut self, entry: &str) -> Result<(Name, Option<Value>), String> {
        let (name, amount) = tres::parse_entry(entry).map_err(|error| error.to_string())?;
        // The parser takes any other word for a generic resource, and a name alone for one of it.
        let is_guess = name.starts_with("gres/") && !entry.contains('/');
        if is_guess || !entry.contains('=') || name.parse::<u64>().is_ok() {
            return Err(format!(
                "bad TRES entry {}; write it like cpu=4, mem=8G or gres/gpu=2",
                quoted(entry)
            ));
        }
        // sacctmgr counts burst buffers and GPU memory in MiB, like memory.
        let amount = match entry.split_once('=') {
            Some((_, size)) if name.starts_with("bb/") || name == "gres/gpumem" => {
                tres::parse_entry(&format!("mem={size}")).map_or(amount, |(_, mebibytes)| mebibytes)
            }
            _ => amount,
        };
        Ok((self.share(&name), u64::try_from(amount).ok().map(Value::from_number)))
    }

    fn share(&mut self, text: &str) -> Name {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let name = Name::from(text);
            self.texts.insert(name.clone());
            name
        })
    }
}

/// Refuses what sacctmgr would read as a list, a range or a quotation: such a name reaches others.
pub(super) fn check_name(text: &str) -> Result<&str, String> {
    let name = text.trim();
    let is_special = |character: char| {
        character.is_control() || matches!(character, ',' | '[' | ']' | '\'' | '"' | '\\' | '=')
    };
    match name.chars().find(|&character| is_special(character)) {
        Some(character) => Err(format!("the name {} may not hold {character:?}; remove it", quoted(name))),
        None if name.is_empty() => Err("a name is missing".into()),
        None if name.len() > LONGEST_NAME => {
            Err(format!("the name {} is over {LONGEST_NAME} bytes long", quoted(name)))
        }
        None => Ok(name),
    }
}

/// For a name from Slurm. There, spaces around it make it another name.
pub(super) fn is_unsafe(name: &str) -> bool {
    check_name(name) != Ok(name)
}

fn items(list: &str) -> Result<Vec<&str>, String> {
    let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
    let check = |item: &str| match item.strip_prefix(['+', '-']) {
        Some(name) if name.starts_with(['+', '-', ' ']) => {
            Err(format!("cannot read {}; write one + or - right before the name", quoted(item)))
        }
        name => check_name(name.unwrap_or(item)).map(drop),
    };
    items.map(|item| check(item).map(|()| item)).collect()
}

/// As Slurm stores it: in lower case, with backticks for quotation marks. Dumps are read without the spaces
/// around a text, so those that stand for control characters must go too.
fn free_text(text: &str) -> Result<String, String> {
    if text.len() > LONGEST_TEXT {
        return Err(format!("the text is over {LONGEST_TEXT} bytes long; shorten it"));
    }
    Ok(text.to_ascii_lowercase().replace(['\'', '"'], "`").replace(char::is_control, " ").trim().to_owned())
}

fn count(text: &str) -> Result<u64, String> {
    text.parse().ok().filter(|&count| count <= LARGEST_COUNT).ok_or_else(|| {
        format!("{} is not a whole number from 0 to {LARGEST_COUNT}; write -1 for no limit", quoted(text))
    })
}

/// Slurm's time formats, rounded up to whole minutes.
fn minutes(text: &str) -> Option<u64> {
    let number = |digits: &str| digits.parse::<u32>().ok().map(u64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let parts: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let (hours, minutes, seconds) = match (days, &parts[..]) {
        (None, &[minutes]) => (0, minutes, 0),
        (None, &[minutes, seconds]) => (0, minutes, seconds),
        (Some(_), &[hours]) => (hours, 0, 0),
        (Some(_), &[hours, minutes]) => (hours, minutes, 0),
        (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
        _ => return None,
    };
    let total = (days.unwrap_or(0) * 24 + hours) * 60 + minutes + seconds.div_ceil(60);
    // sacctmgr counts the seconds in a signed 32-bit number.
    (total <= i32::MAX as u64 / 60).then_some(total)
}

fn admin_level(text: &str) -> Result<&'static str, String> {
    match &*lower_case(text) {
        "none" => Ok("None"),
        "oper" | "operator" => Ok("Operator"),
        "admin" | "administrator" | "superuser" => Ok("Administrator"),
        _ => Err(format!("{} is not a level; write None, Operator or Administrator", quoted(text))),
    }
}

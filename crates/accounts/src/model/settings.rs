//! The values of one record, each in the one form that all of its spellings share.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::field::Field;

/// `Fairshare=parent`, as Slurm stores it.
pub(crate) const PARENT_SHARE: u64 = 0x7fff_ffff;

/// The value of a field, or of one resource of a TRES field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(Form);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Form {
    Number(u64),
    Text(Name),
}

impl Value {
    pub(crate) fn from_number(number: u64) -> Self {
        Self(Form::Number(number))
    }

    pub(crate) fn from_text(text: impl Into<Name>) -> Self {
        Self(Form::Text(text.into()))
    }

    /// A list, or nothing if it is empty.
    pub(crate) fn from_items<'a>(items: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let mut items: Vec<_> = items.into_iter().collect();
        items.sort_unstable();
        items.dedup();
        (!items.is_empty()).then(|| Self::from_text(items.join(",")))
    }

    /// The value if it is a number. Times are in minutes; memory, GPU memory and burst buffers are in MiB.
    pub fn number(&self) -> Option<u64> {
        match self.0 {
            Form::Number(number) => Some(number),
            Form::Text(_) => None,
        }
    }

    /// The value if it is not a number: a name, a text, `parent`, or a sorted list with commas.
    pub fn text(&self) -> Option<&str> {
        match &self.0 {
            Form::Number(_) => None,
            Form::Text(text) => Some(text),
        }
    }

    /// The items of a list. Those of a QOS list that is relative to the parent's start with `+` or `-`.
    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.text().into_iter().flat_map(|text| text.split(','))
    }

    pub(crate) fn has(&self, wanted: &str) -> bool {
        self.items().any(|item| item == wanted)
    }

    /// Whether this QOS list adjusts the parent's rather than replacing it.
    pub(crate) fn is_relative(&self) -> bool {
        self.text().is_some_and(|text| text.starts_with(['+', '-']))
    }

    /// One QOS list from several: the last word on a name counts, and a plain name makes it absolute.
    pub(crate) fn from_qos<'a>(items: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let bare = |item: &'a str| item.trim_start_matches(['+', '-']);
        let mut absolute = false;
        let mut latest = std::collections::BTreeMap::new();
        for item in items {
            absolute |= item == bare(item);
            latest.insert(bare(item), item);
        }
        if absolute {
            Self::from_items(latest.into_values().filter(|item| !item.starts_with('-')).map(bare))
        } else {
            Self::from_items(latest.into_values())
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Number(number) => number.fmt(out),
            Form::Text(text) => text.fmt(out),
        }
    }
}

/// One value of a record. A TRES field has one for each resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub(crate) field: Field,
    pub(crate) resource: Option<Name>,
    pub(crate) value: Value,
}

impl Setting {
    /// Its key.
    pub fn field(&self) -> Field {
        self.field
    }

    /// The resource, such as `cpu` or `gres/gpu:a100`, if the field is a TRES list.
    pub fn resource(&self) -> Option<&str> {
        self.resource.as_deref()
    }

    /// Its value.
    pub fn value(&self) -> &Value {
        &self.value
    }
}

/// A record's own values, never inherited ones. A limit of -1 and a share of 1 are left out, as they
/// mean the same as none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings(Vec<Setting>);

impl Settings {
    /// The value of a field that is not a TRES list. For `Parent` and `Partition`, ask the
    /// [`Account`](crate::Account) or the [`Association`](crate::Association).
    pub fn get(&self, field: Field) -> Option<&Value> {
        self.find(field, None)
    }

    /// The limit on one resource of a TRES list.
    pub fn resource(&self, field: Field, resource: &str) -> Option<u64> {
        self.find(field, Some(resource))?.number()
    }

    /// Every value, by field and then by resource.
    pub fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.0.iter()
    }

    pub(crate) fn find(&self, field: Field, resource: Option<&str>) -> Option<&Value> {
        self.position(field, resource).ok().map(|index| &self.0[index].value)
    }

    /// Sets or clears a value, and gives the one before.
    pub(crate) fn set(
        &mut self,
        field: Field,
        resource: Option<Name>,
        value: Option<Value>,
    ) -> Option<Value> {
        match (self.position(field, resource.as_deref()), value) {
            (Ok(index), Some(value)) => return Some(std::mem::replace(&mut self.0[index].value, value)),
            (Ok(index), None) => return Some(self.0.remove(index).value),
            (Err(index), Some(value)) => {
                // Most records have a value or two, and a large site has a hundred thousand records.
                self.0.reserve_exact(1);
                self.0.insert(index, Setting { field, resource, value });
            }
            (Err(_), None) => {}
        }
        None
    }

    fn position(&self, field: Field, resource: Option<&str>) -> Result<usize, usize> {
        self.0.binary_search_by(|setting| (setting.field, setting.resource()).cmp(&(field, resource)))
    }
}

/// Names recur on many lines and in many changes, so they are shared.
pub(crate) type Name = Arc<str>;

/// The account at the top of every cluster, and the user who is always in it.
pub(crate) const ROOT: &str = "root";

/// Slurm changes only ASCII letters.
pub(crate) fn lower_case(text: &str) -> Cow<'_, str> {
    if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        text.to_ascii_lowercase().into()
    } else {
        text.into()
    }
}

/// A field, its resource if it is a TRES list, and a value. `None` clears it.
pub(crate) type Entry<'a> = (Field, Option<&'a str>, Option<&'a Value>);

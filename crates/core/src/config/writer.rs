//! Writes a config for a person to read and edit: in a chosen order, and with comments.

use toml::Value;
use toml_writer::ToTomlKey;

#[derive(Default)]
pub struct Writer(String);

impl Writer {
    pub fn comment(&mut self, text: &str) {
        self.0 += &format!("# {}\n", text.replace(char::is_control, " "));
    }

    pub fn blank_line(&mut self) {
        self.0.push('\n');
    }

    pub fn table(&mut self, path: &[&str]) {
        self.0 += &format!("\n[{}]\n", path.iter().map(ToTomlKey::to_toml_key).collect::<Vec<_>>().join("."));
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0 += &format!("{}\n", pair(name, &value.into()));
    }

    /// Leaves out `None` and an empty list or table.
    pub fn set_some(&mut self, name: &str, value: Option<impl Into<Value>>) {
        match value.map(Into::into) {
            Some(Value::Array(items)) if items.is_empty() => {}
            Some(Value::Table(entries)) if entries.is_empty() => {}
            Some(value) => self.set(name, value),
            None => {}
        }
    }

    pub fn set_with_note(&mut self, name: &str, value: impl Into<Value>, note: &str) {
        self.0 += &format!("{:<38} ", pair(name, &value.into()));
        self.comment(note);
    }

    /// A key that the reader may want, commented out.
    pub fn offer(&mut self, name: &str, value: impl Into<Value>, note: &str) {
        self.comment(&format!("{:<36} # {note}", pair(name, &value.into())));
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

fn pair(name: &str, value: &Value) -> String {
    match value {
        Value::Array(items) if value.to_string().len() > 100 => {
            format!(
                "{} = [\n{}]",
                name.to_toml_key(),
                items.iter().map(|item| format!("    {item},\n")).collect::<String>()
            )
        }
        _ => format!("{} = {value}", name.to_toml_key()),
    }
}

//! A test's azbatch.toml. It is edited as text, because the order of its pools matters.

use batch_sim::PoolSpec;
use toml::{Table, Value};

pub(crate) struct Config {
    lines: Vec<String>,
    given: Value,
}

impl Config {
    pub fn parse(text: &str) -> Self {
        let given: Table =
            text.parse().unwrap_or_else(|error| panic!("the test's config is not TOML: {error}"));
        Self { lines: text.lines().map(|line| line.trim().to_owned()).collect(), given: given.into() }
    }

    pub fn has(&self, path: &[&str]) -> bool {
        self.get(path).is_some()
    }

    /// The names of the `[batch.*]` tables, or `main` if there are none.
    pub fn accounts(&self) -> Vec<String> {
        let tables = self.get(&["batch"]).and_then(Value::as_table);
        tables.map_or_else(|| vec!["main".to_owned()], |tables| tables.keys().cloned().collect())
    }

    /// The Batch pool behind each source that has a `vm_size`, with its account's table.
    pub fn sized_pools(&self) -> Vec<(String, PoolSpec)> {
        let tables = self.get(&["pools"]).and_then(Value::as_table).into_iter().flatten();
        let pool = |name: &str, table: &Value, source: &Value| {
            let text = |key| source.get(key).or(table.get(key)).and_then(Value::as_str);
            let mut spec = PoolSpec::new(text("pool_id").unwrap_or(name), text("vm_size")?);
            spec.inter_node_communication = table.get("inter_node") == Some(&Value::Boolean(true));
            Some((text("batch").unwrap_or_default().to_owned(), spec))
        };
        let pools = tables.flat_map(|(name, table)| {
            let sources = table
                .get("sources")
                .and_then(Value::as_array)
                .map_or(std::slice::from_ref(table), Vec::as_slice);
            sources.iter().filter_map(move |source| pool(name, table, source))
        });
        pools.collect()
    }

    /// Sets a key that the test has not set.
    pub fn fill(&mut self, table: &[&str], key: &str, value: impl Into<Value>) {
        if self.has(&[table, &[key]].concat()) {
            return;
        }
        let place = if table.is_empty() { 0 } else { self.header_line(table) + 1 };
        self.lines.insert(place, format!("{key} = {}", value.into()));
    }

    pub fn into_text(self) -> String {
        self.lines.join("\n") + "\n"
    }

    fn header_line(&mut self, table: &[&str]) -> usize {
        let header = format!("[{}]", table.join("."));
        self.lines.iter().position(|line| line.starts_with(&header)).unwrap_or_else(|| {
            self.lines.extend([String::new(), header]);
            self.lines.len() - 1
        })
    }

    fn get(&self, path: &[&str]) -> Option<&Value> {
        path.iter().try_fold(&self.given, |value, key| value.get(key))
    }
}

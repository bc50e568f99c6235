//! The same records as TOML: `[clusters.NAME]` and `[clusters.NAME.accounts.NAME]`, each with `users`.

use std::borrow::Cow;

use ::toml::Spanned;
use ::toml::de::{DeTable, DeValue};

use super::builder::{Builder, Pair};
use crate::model::{Error, Name, quoted};

type Item<'a> = Spanned<DeValue<'a>>;

pub(super) fn is_toml(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    first.is_some_and(|line| line.starts_with('[') || line.starts_with("clusters"))
}

pub(super) fn read(text: &str, builder: &mut Builder) -> Result<(), Error> {
    let mut reader =
        Reader { line_ends: text.match_indices('\n').map(|(index, _)| index).collect(), builder };
    let document = DeTable::parse(text).map_err(|error| {
        Error::at(reader.line_of(error.span().map_or(0, |span| span.start)), error.message())
    })?;
    for (key, clusters) in document.get_ref() {
        if key.get_ref() != "clusters" {
            let problem = format!("unknown table {}; write [clusters.NAME]", quoted(key.get_ref()));
            return Err(reader.error(clusters, problem));
        }
        reader.table(clusters)?.into_iter().try_for_each(|(name, cluster)| reader.cluster(name, cluster))?;
    }
    Ok(())
}

struct Reader<'b> {
    line_ends: Vec<usize>,
    builder: &'b mut Builder,
}

impl Reader<'_> {
    fn cluster(&mut self, name: &str, item: &Item) -> Result<(), Error> {
        let (pairs, [accounts, users]) = self.record(item, ["accounts", "users"])?;
        let root = self.builder.cluster(name, &pairs)?;
        self.users(users, &root)?;
        for (name, account) in accounts.map(|accounts| self.table(accounts)).transpose()?.unwrap_or_default()
        {
            let (pairs, [users]) = self.record(account, ["users"])?;
            let name = self.builder.account(name, &root, &pairs)?;
            self.users(users, &name)?;
        }
        Ok(())
    }

    fn users(&mut self, list: Option<&Item>, account: &Name) -> Result<(), Error> {
        const EXPECTED: &str = "write users = [\"name\", { name = \"name\", MaxJobs = 4 }]";
        let Some(list) = list else { return Ok(()) };
        for user in list.get_ref().as_array().ok_or_else(|| self.error(list, EXPECTED))? {
            self.builder.line = self.line_of(user.span().start);
            let (pairs, [name]) = if user.get_ref().is_table() {
                self.record(user, ["name"])?
            } else {
                (Vec::new(), [Some(user)])
            };
            let name =
                name.and_then(|name| name.get_ref().as_str()).ok_or_else(|| self.error(user, EXPECTED))?;
            self.builder.user(name, account, &pairs)?;
        }
        Ok(())
    }

    /// A table's keys as the flat format would give them, and apart from those the `special` ones.
    fn record<'a, const N: usize>(
        &mut self,
        item: &'a Item<'a>,
        special: [&str; N],
    ) -> Result<(Vec<Pair<'a>>, [Option<&'a Item<'a>>; N]), Error> {
        let (mut pairs, mut found) = (Vec::new(), [None; N]);
        for (key, value) in self.table(item)? {
            match special.iter().position(|name| name.eq_ignore_ascii_case(key)) {
                Some(index) => found[index] = Some(value),
                None => pairs.push((key, self.flatten(key, value)?)),
            }
        }
        self.builder.line = self.line_of(item.span().start);
        Ok((pairs, found))
    }

    fn flatten<'a>(&self, key: &str, item: &'a Item<'a>) -> Result<Cow<'a, str>, Error> {
        let scalar = |item: &'a Item<'a>| match item.get_ref() {
            DeValue::String(text) => Ok(Cow::from(&**text)),
            DeValue::Integer(number) if number.radix() == 10 => Ok(number.as_str().into()),
            _ => Err(self.error(item, format!("{} takes text in quotes or a whole number", quoted(key)))),
        };
        let parts: Result<Vec<_>, _> = match item.get_ref() {
            DeValue::Array(items) => items.iter().map(scalar).collect(),
            DeValue::Table(table) => table
                .iter()
                .map(|(name, amount)| Ok(format!("{}={}", name.get_ref(), scalar(amount)?).into()))
                .collect(),
            _ => return scalar(item),
        };
        Ok(parts?.join(",").into())
    }

    /// A table's entries in the file's order.
    fn table<'a>(&self, item: &'a Item<'a>) -> Result<Vec<(&'a str, &'a Item<'a>)>, Error> {
        let expected = "a table is expected here, such as [clusters.NAME.accounts.NAME]";
        let table = item.get_ref().as_table().ok_or_else(|| self.error(item, expected))?;
        let mut entries: Vec<_> = table.iter().map(|(key, value)| (&**key.get_ref(), value)).collect();
        entries.sort_by_key(|(_, value)| value.span().start);
        Ok(entries)
    }

    fn line_of(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn error(&self, item: &Item, message: impl Into<String>) -> Error {
        Error::at(self.line_of(item.span().start), message)
    }
}

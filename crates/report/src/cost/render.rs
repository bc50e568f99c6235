//! A cost report as a table, as JSON and as CSV. Each form is written row by row.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::question::By;
use super::rows::{Report, Row};
use crate::display::Stamp;
use crate::narrate::printable;
use crate::table::{self, Column};
use azbatch_state::split::Purpose;

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Rows<'a>(&'a Report);
        impl Serialize for Rows<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_seq(self.0.rows())
            }
        }
        let mut report = serializer.serialize_struct("Report", 8)?;
        report.serialize_field("from", &Stamp(self.question.from))?;
        report.serialize_field("to", &Stamp(self.question.to))?;
        report.serialize_field("by", &self.by())?;
        report.serialize_field("spread", &self.question.spread)?;
        report.serialize_field("currency", &self.currency)?;
        report.serialize_field("rows", &Rows(self))?;
        report.serialize_field("total", &self.total())?;
        let corrections = self.corrections.iter().map(|it| {
            serde_json::json!({
                "at": Stamp(it.at), "user": it.user, "reason": it.reason, "pool": it.product.pool,
                "vm_size": Some(&it.product.size).filter(|size| !size.is_empty()),
                "from": Stamp(it.from), "to": Stamp(it.to), "price_per_hour": it.per_hour,
            })
        });
        report.serialize_field("corrections", &Vec::from_iter(corrections))?;
        report.end()
    }
}

impl Report {
    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        use Column::{Number, Text};
        let labels: &[Column] = match self.by() {
            By::Job => &[Text("JOB"), Text("NAME"), Text("USER"), Text("ACCOUNT"), Text("PARTITION")],
            By::User => &[Text("USER")],
            By::Account => &[Text("ACCOUNT")],
            By::Partition => &[Text("PARTITION")],
            By::Pool => &[Text("POOL"), Text("USE")],
        };
        let total = self.total();
        // All rows get the same precision. A small total gets more digits, or its rows would show as 0.00.
        let decimals = if total.known_cost < 10.0 { 4 } else { 2 };
        let line = |mut cells: Vec<_>, hours: f64, cost: Option<f64>, known: f64| {
            cells.resize(labels.len(), Cow::Borrowed(""));
            cells.push(format!("{hours:.decimals$}").into());
            cells.push(match cost {
                Some(cost) => format!("{cost:.decimals$}").into(),
                None if known > 0.0 => format!("{known:.decimals$}+").into(),
                None => "unknown".into(),
            });
            cells
        };
        let rows = self.rows().map(|row| line(self.labels(&row), row.vm_hours, row.cost, row.known_cost));
        let last = line(vec!["total".into()], total.vm_hours, total.cost, total.known_cost);
        writeln!(out, "From {} to {}, in {}\n", self.question.from, self.question.to, self.currency)?;
        table::write(out, &[labels, &[Number("VM HOURS"), Number("COST")]].concat(), rows.chain([last]))?;
        if total.cost.is_none() {
            writeln!(
                out,
                "\n{:.decimals$} VM hours of {} have no price; `slurm-azbatch reprice` gives them one.",
                total.unpriced_vm_hours,
                printable(&Vec::from_iter(total.unpriced_pools).join(", "))
            )?;
        }
        for (index, it) in self.corrections.iter().enumerate() {
            let what = [it.product.pool.as_str(), &it.product.size].join(" ");
            let text = format!(
                "Corrected at {} by {}: {} cost {} an hour from {} to {} ({})",
                it.at,
                it.user,
                what.trim_end(),
                it.per_hour,
                it.from,
                it.to,
                it.reason
            );
            writeln!(out, "{}{}", if index == 0 { "\n" } else { "" }, printable(&text))?;
        }
        Ok(())
    }

    fn labels<'a>(&self, row: &Row<'a>) -> Vec<Cow<'a, str>> {
        let mut cells = Vec::with_capacity(7);
        let name = row.name.unwrap_or_default();
        match (&row.job, row.kind) {
            (Some(job), _) => {
                cells.push(job.display_id.map_or_else(|| job.job_id.to_string().into(), Cow::Borrowed));
                cells.extend([name, job.user, job.account, job.partition].map(Cow::Borrowed));
            }
            (None, Purpose::Job) if self.by() == By::Pool => cells.extend([name.into(), "jobs".into()]),
            (None, kind) if self.by() == By::Pool => cells.extend([name.into(), kind.name().into()]),
            (None, Purpose::Job) => {
                let indent = "  ".repeat(row.family.as_ref().map_or(0, |family| family.depth));
                cells.push((indent + if name.is_empty() { "-" } else { name }).into());
            }
            (None, kind) => cells.push(format!("({})", kind.name()).into()),
        }
        cells
    }

    /// There is no row for the total, so a column can be summed.
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let job_columns: &[&str] = if self.by() == By::Job {
            &["job_id", "user", "account", "partition", "display_id"]
        } else {
            &[]
        };
        let family_columns: &[&str] =
            if self.families.is_some() { &["parent", "own_vm_hours", "own_cost"] } else { &[] };
        let money = |cost: Option<f64>| cost.map_or_else(|| "unknown".into(), |cost| format!("{cost:.8}"));
        let mut csv = csv::Writer::from_writer(out);
        let mut write = |groups: &[&[&str]]| {
            // The I/O error is unwrapped so that the caller can recognise a closed pipe.
            csv.write_record(groups.iter().copied().flatten()).map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })
        };
        write(&[&["kind", "name"], job_columns, &["vm_hours", "cost", "currency"], family_columns])?;
        for row in self.rows() {
            let job = row.job.map_or_else(Default::default, |job| {
                [
                    job.job_id.to_string().into(),
                    defuse_formulas(job.user),
                    defuse_formulas(job.account),
                    defuse_formulas(job.partition),
                    defuse_formulas(job.display_id.unwrap_or_default()),
                ]
            });
            let name = defuse_formulas(row.name.unwrap_or_default());
            let hours = format!("{:.8}", row.vm_hours);
            let family = row.family.map_or_else(Default::default, |it| {
                let parent = defuse_formulas(it.parent.unwrap_or_default()).into_owned();
                [parent, format!("{:.8}", it.own_vm_hours), money(it.own_cost)]
            });
            let (job, family) = (job.each_ref().map(Cow::as_ref), family.each_ref().map(String::as_str));
            write(&[
                &[row.kind.name(), &name],
                &job[..job_columns.len()],
                &[&hours, &money(row.cost), &self.currency],
                &family[..family_columns.len()],
            ])?;
        }
        csv.flush()
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. Where the
/// list separator is a semicolon, a cell starts after each of those too.
fn defuse_formulas(cell: &str) -> Cow<'_, str> {
    let formula = |cell: &str| cell.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
    if cell.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && !cell.starts_with('-')
    {
        return cell.into();
    }
    let cell = printable(cell);
    let parts = cell.split(';').map(|part| if formula(part) { format!("'{part}") } else { part.to_owned() });
    parts.collect::<Vec<_>>().join(";").into()
}

//! Aligned columns, for every table that the programs print.
//!
//! `cost --by job` can have a million rows, so they are produced twice, to measure and to write, and never
//! held. comfy-table holds about 2 KB for each row, and takes over four times as long.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy)]
pub enum Column {
    Text(&'static str),
    /// Aligned to the right.
    Number(&'static str),
}

impl Column {
    fn title(self) -> &'static str {
        let (Column::Text(title) | Column::Number(title)) = self;
        title
    }
}

/// A longer cell sticks out of its column, so that one long name does not widen every other row.
const WIDEST: usize = 48;

pub fn write<Row: AsRef<[Cell]>, Cell: AsRef<str>>(
    out: &mut dyn Write,
    columns: &[Column],
    rows: impl Iterator<Item = Row> + Clone,
) -> io::Result<()> {
    let titles: Vec<_> = columns.iter().map(|column| column.title()).collect();
    let mut widths: Vec<_> = titles.iter().map(|title| title.len()).collect();
    for row in rows.clone() {
        for (widest, cell) in widths.iter_mut().zip(row.as_ref()) {
            *widest = width(cell.as_ref()).min(WIDEST).max(*widest);
        }
    }
    let mut line = String::new();
    write_row(out, &mut line, columns, &widths, &titles)?;
    rows.into_iter().try_for_each(|row| write_row(out, &mut line, columns, &widths, row.as_ref()))
}

fn write_row(
    out: &mut dyn Write,
    line: &mut String,
    columns: &[Column],
    widths: &[usize],
    cells: &[impl AsRef<str>],
) -> io::Result<()> {
    line.clear();
    for ((column, widest), cell) in columns.iter().zip(widths).zip(cells) {
        let cell = cell.as_ref();
        let padding = widest.saturating_sub(width(cell));
        let (before, after) =
            if matches!(column, Column::Number(_)) { (padding, 2) } else { (0, padding + 2) };
        line.extend(std::iter::repeat_n(' ', before));
        if is_printable_ascii(cell) {
            line.push_str(cell);
        } else {
            line.push_str(&super::narrate::printable(cell));
        }
        line.extend(std::iter::repeat_n(' ', after));
    }
    writeln!(out, "{}", line.trim_end_matches(' '))
}

/// Printable ASCII needs no cleaning, and is as wide as it is long.
fn is_printable_ascii(cell: &str) -> bool {
    cell.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

fn width(cell: &str) -> usize {
    if is_printable_ascii(cell) { cell.len() } else { cell.width() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let mut out = Vec::new();
        let rows = [["計算", "1", ""], ["a\x1b[2J", "1000", "x"]];
        write(&mut out, &[Column::Text("A"), Column::Number("N"), Column::Text("B")], rows.iter()).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "A         N  B\n計算      1\na [2J  1000  x\n");
    }
}

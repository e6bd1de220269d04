//! Rows, as a table or as JSON lines.

use std::{fmt::Display, io};

use anyhow::Result;
use clap::ValueEnum;
use comfy_table::{CellAlignment, Table, presets::NOTHING};
use serde::Serialize;

use super::{BOLD, Reader, print, printable, write};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// Plain text
    #[value(alias = "table")]
    Text,
    /// One JSON object a line
    Json,
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Output {
    /// How to print the result
    #[arg(short, long, value_enum, default_value = "text", global = true)]
    pub(crate) format: Format,
}

/// One line of a result. It is serialized for JSON, and gives its cells for a table.
pub(crate) trait Row: Serialize {
    /// The same columns for each row. A column whose cells are all empty is left out.
    fn cells(&self) -> Vec<Cell>;
}

pub(crate) struct Cell {
    column: &'static str,
    text: String,
    alignment: CellAlignment,
}

impl Cell {
    pub(crate) fn text(column: &'static str, text: impl Display) -> Self {
        Self { column, text: printable(text), alignment: CellAlignment::Left }
    }

    pub(crate) fn optional(column: &'static str, text: Option<impl Display>) -> Self {
        Self::text(column, text.map_or_else(|| "-".to_owned(), |text| text.to_string()))
    }

    pub(crate) fn number(column: &'static str, number: Option<impl Display>) -> Self {
        Self { alignment: CellAlignment::Right, ..Self::optional(column, number) }
    }

    pub(crate) fn list(column: &'static str, items: impl IntoIterator<Item: ToString>) -> Self {
        let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
        Self::optional(column, (!items.is_empty()).then(|| items.join(",")))
    }
}

impl Output {
    pub(crate) fn is_text(self) -> bool {
        self.format == Format::Text
    }

    pub(crate) fn rows(self, rows: &[impl Row]) -> Result<Reader> {
        if self.is_text() { print(&table(rows)) } else { Self::json(rows) }
    }

    /// A line for people, which JSON leaves out.
    pub(crate) fn line(self, text: impl Display) -> Result<Reader> {
        if self.is_text() { print(&(printable(text) + "\n")) } else { Ok(Reader::Present) }
    }

    pub(crate) fn json(rows: &[impl Serialize]) -> Result<Reader> {
        let mut lines = String::new();
        for row in rows {
            lines += &serde_json::to_string(row)?;
            lines.push('\n');
        }
        // Not through `print`, whose filter for styles would also drop a DEL in a name.
        write(io::stdout().lock(), &lines)
    }
}

fn table(rows: &[impl Row]) -> String {
    let mut rows: Vec<_> = rows.iter().map(Row::cells).collect();
    for column in (0..rows.first().map_or(0, Vec::len)).rev() {
        if rows.iter().all(|row| row[column].text.is_empty()) {
            rows.iter_mut().for_each(|row| drop(row.remove(column)));
        }
    }
    let Some(first) = rows.first() else { return String::new() };
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(first.iter().map(|cell| cell.column));
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| &cell.text)));
    for (column, cell) in table.column_iter_mut().zip(first) {
        column.set_padding((0, 2)).set_cell_alignment(cell.alignment);
    }
    let lines = table.lines().enumerate().map(|(index, line)| match index {
        0 => format!("{BOLD}{}{BOLD:#}\n", line.trim_end()),
        _ => format!("{}\n", line.trim_end()),
    });
    lines.collect()
}

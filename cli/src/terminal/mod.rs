//! What people read: messages, tables and progress. Colour is used only on a terminal.

mod log;
mod table;

use std::{
    fmt::Display,
    io::{self, ErrorKind::BrokenPipe, Write},
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish};

pub(crate) use self::{
    log::start_log,
    table::{Cell, Format, Output, Row},
};

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const RED: Style = AnsiColor::Red.on_default().bold();
pub(crate) const GREEN: Style = AnsiColor::Green.on_default().bold();
const YELLOW: Style = AnsiColor::Yellow.on_default().bold();

/// Whether a character can move the cursor, begin a control sequence or reorder the line.
pub(crate) fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes what a terminal would act on. Anything that came from the cluster goes through this.
pub(crate) fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if is_unprintable(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// Whether standard output is still being read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reader {
    Present,
    Gone,
}

impl Reader {
    /// A closed pipe is no failure: `head` has all that it wanted.
    pub(crate) fn after(write: io::Result<()>) -> Result<Self> {
        match write {
            Err(error) if error.kind() == BrokenPipe => Ok(Self::Gone),
            other => other.map(|()| Self::Present).context("cannot write to standard output"),
        }
    }
}

/// Writes to standard output. Styles are dropped unless that is a terminal.
pub(crate) fn print(text: &str) -> Result<Reader> {
    write(anstream::stdout().lock(), text)
}

fn write(mut out: impl Write, text: &str) -> Result<Reader> {
    Reader::after(out.write_all(text.as_bytes()).and_then(|()| out.flush()))
}

pub(crate) fn error(text: impl Display) {
    say(RED, "error", text);
}

pub(crate) fn warning(text: impl Display) {
    say(YELLOW, "warning", text);
}

pub(crate) fn note(text: impl Display) {
    say(BOLD, "note", text);
}

fn say(style: Style, label: &str, text: impl Display) {
    // If standard error is closed, there is nowhere to report that.
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", printable(text));
}

/// Shows on a terminal that work is going on, until it is dropped.
pub(crate) fn spinner(what: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(what);
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner.with_finish(ProgressFinish::AndClear)
}

/// A number with its noun, such as `1 record` or `2 records`.
pub(crate) fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

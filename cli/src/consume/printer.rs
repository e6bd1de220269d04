//! Records on their way to standard output. They are formatted into one buffer, which is reused.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use ottla_consumer::Record;
use tokio::task::spawn_blocking;

use super::format::Format;
use crate::terminal::Reader;

/// A pipe takes this much whole or not at all, so an exit while it is full tears no short record.
const PIPE_BUF: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Target {
    File,
    Pipe,
    Terminal,
}

pub(super) struct Printer {
    format: Format,
    target: Target,
    buffer: Buffer,
}

#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    /// Where one write ends and the next begins.
    cuts: Vec<usize>,
}

impl Printer {
    pub(super) fn new(format: Format) -> Self {
        let target = match io::stdout() {
            out if out.is_terminal() => Target::Terminal,
            out if is_file(&out) => Target::File,
            _ => Target::Pipe,
        };
        Self { format, target, buffer: Buffer::default() }
    }

    #[inline]
    pub(super) fn push(&mut self, record: &Record<'_>) {
        let Buffer { bytes, cuts } = &mut self.buffer;
        let start = bytes.len();
        self.format.write(record, self.target == Target::Terminal, bytes);
        if self.target != Target::File && bytes.len() - cuts.last().unwrap_or(&0) > PIPE_BUF {
            cuts.push(start);
        }
    }

    /// Writes and flushes what was pushed. If it is cancelled, the write goes on.
    pub(super) async fn flush(&mut self) -> Result<Reader> {
        if self.target == Target::File {
            return Reader::after(self.buffer.write());
        }
        // On a thread, so that a reader that is slow or stuck does not hold up Ctrl-C.
        let mut buffer = std::mem::take(&mut self.buffer);
        let (written, emptied) = spawn_blocking(move || (buffer.write(), buffer)).await?;
        self.buffer = emptied;
        Reader::after(written)
    }
}

impl Buffer {
    fn write(&mut self) -> io::Result<()> {
        let (mut out, mut start) = (io::stdout().lock(), 0);
        self.cuts.push(self.bytes.len());
        for end in self.cuts.drain(..) {
            out.write_all(&self.bytes[start..end])?;
            out.flush()?;
            start = end;
        }
        self.bytes.clear();
        Ok(())
    }
}

/// Whether writes never wait for a reader, as with a regular file or `/dev/null`.
#[cfg(unix)]
fn is_file(out: &io::Stdout) -> bool {
    use std::{fs::File, os::fd::AsFd, os::unix::fs::FileTypeExt};

    let metadata = out.as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
    metadata.is_ok_and(|metadata| metadata.is_file() || metadata.file_type().is_char_device())
}

#[cfg(not(unix))]
fn is_file(_: &io::Stdout) -> bool {
    false
}

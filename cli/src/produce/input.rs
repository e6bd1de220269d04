//! Standard input, in chunks of whole lines.

use std::{
    io::{self, ErrorKind::Interrupted, Read},
    thread,
};

use tokio::sync::mpsc;

const CHUNK: usize = 64 * 1024;

/// Far more than a broker takes. It keeps input without any newline from filling the memory.
const LONGEST_LINE: usize = 256 << 20;

pub(super) struct Input(mpsc::Receiver<io::Result<Vec<u8>>>);

impl Input {
    /// Reads on a thread, since a read of standard input cannot be cancelled.
    pub(super) fn start() -> io::Result<Self> {
        let (sender, chunks) = mpsc::channel(4);
        thread::Builder::new().name("stdin".to_owned()).spawn(move || {
            let mut chunks = Chunks { source: io::stdin().lock(), rest: Vec::new(), ended: false };
            while let Some(chunk) = chunks.next().transpose() {
                let has_failed = chunk.is_err();
                if sender.blocking_send(chunk).is_err() || has_failed {
                    return;
                }
            }
        })?;
        Ok(Self(chunks))
    }

    /// `None` at the end of the input. Cancel-safe.
    pub(super) async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        self.0.recv().await.transpose()
    }
}

struct Chunks<R> {
    source: R,
    /// The start of a line whose end has not been read.
    rest: Vec<u8>,
    /// A terminal would be read on after its Ctrl-D.
    ended: bool,
}

impl<R: Read> Chunks<R> {
    fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (mut chunk, mut block) = (std::mem::take(&mut self.rest), [0; CHUNK]);
        while !self.ended {
            let read = match self.source.read(&mut block) {
                Err(error) if error.kind() == Interrupted => continue,
                read => &block[..read?],
            };
            self.ended = read.is_empty();
            if let Some(newline) = memchr::memrchr(b'\n', read) {
                chunk.extend_from_slice(&read[..=newline]);
                self.rest.extend_from_slice(&read[newline + 1..]);
                break;
            }
            chunk.extend_from_slice(read);
            if chunk.len() > LONGEST_LINE {
                return Err(io::Error::other("it is longer than 256 MiB"));
            }
        }
        Ok((!chunk.is_empty()).then_some(chunk))
    }
}

/// The lines of a chunk, without their `\n` or `\r\n`.
pub(super) fn lines(mut chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || match memchr::memchr(b'\n', chunk) {
        Some(newline) => {
            let line = &chunk[..newline];
            chunk = &chunk[newline + 1..];
            Some(line.strip_suffix(b"\r").unwrap_or(line))
        }
        None => Some(std::mem::take(&mut chunk)).filter(|last| !last.is_empty()),
    })
}

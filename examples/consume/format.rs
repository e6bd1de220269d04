//! Records as lines. Both formats keep every byte of a key and a value.

use std::io::{self, BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ValueEnum;
use ottla_consumer::OwnedRecord;
use serde::Serialize;

/// A pipe takes this much whole or not at all, so an exit while it is full tears no short line.
const PIPE_BUF: usize = 4096;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    /// Topic, partition, offset, key and value, with tabs between them. Null is \N. Backslashes,
    /// control characters and bytes that are not UTF-8 are escaped
    Text,
    /// An object that also has the timestamp and headers. What is not UTF-8 is {"base64": "..."}
    Json,
}

impl Format {
    /// Writes to standard output, and flushes. It blocks for as long as the reader does.
    pub(crate) fn print(self, records: &[OwnedRecord]) -> io::Result<()> {
        let (mut out, mut line) = (BufWriter::with_capacity(PIPE_BUF, io::stdout()), Vec::new());
        for record in records {
            line.clear();
            match self {
                Self::Text => text(record, &mut line)?,
                Self::Json => serde_json::to_writer(&mut line, &Json::from(record))?,
            }
            line.push(b'\n');
            out.write_all(&line)?;
        }
        out.flush()
    }
}

fn text(record: &OwnedRecord, line: &mut Vec<u8>) -> io::Result<()> {
    write!(line, "{}\t{}\t{}", record.topic(), record.partition(), record.offset())?;
    for field in [record.key(), record.value()] {
        line.push(b'\t');
        match field {
            Some(bytes) => escape(bytes, line)?,
            None => line.extend(br"\N"),
        }
    }
    Ok(())
}

/// Unlike `escape_debug`, this leaves quotes alone, which most values are full of.
fn escape(bytes: &[u8], line: &mut Vec<u8>) -> io::Result<()> {
    let special = |c: char| c.is_control() || matches!(c, '\\' | '\u{2028}' | '\u{2029}');
    for chunk in bytes.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some((at, found)) = rest.match_indices(special).next() {
            write!(line, "{}{}", &rest[..at], found.as_bytes().escape_ascii())?;
            rest = &rest[at + found.len()..];
        }
        write!(line, "{rest}{}", chunk.invalid().escape_ascii())?;
    }
    Ok(())
}

#[derive(Serialize)]
struct Json<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: Option<i64>,
    key: Option<Data<'a>>,
    value: Option<Data<'a>>,
    headers: Vec<Header<'a>>,
}

#[derive(Serialize)]
struct Header<'a> {
    key: Data<'a>,
    value: Option<Data<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Data<'a> {
    Text(&'a str),
    Binary { base64: String },
}

impl<'a> From<&'a [u8]> for Data<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text),
            Err(_) => Self::Binary { base64: BASE64_STANDARD.encode(bytes) },
        }
    }
}

impl<'a> From<&'a OwnedRecord> for Json<'a> {
    fn from(record: &'a OwnedRecord) -> Self {
        let headers = record.headers().map(|header| Header {
            key: header.key_bytes().into(),
            value: header.value().map(Data::from),
        });
        Self {
            topic: record.topic(),
            partition: record.partition(),
            offset: record.offset(),
            timestamp: record.timestamp(),
            key: record.key().map(Data::from),
            value: record.value().map(Data::from),
            headers: headers.collect(),
        }
    }
}

//! Properties files.

use std::{fs::File, io::Read, path::Path};

use super::{
    Role,
    batch::Entry,
    find,
    syntax::{self, Property},
    value::Form,
};
use crate::Error;

/// Far more than any set of properties, inline certificates included.
const MAX_BYTES: usize = 1 << 20;
/// Each unknown key is compared with every known one, which some other kind of file would make slow.
const MAX_KEYS: usize = 2000;

pub(super) fn read_file<R: Role>(path: &Path) -> Result<Vec<Entry>, Error> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::config_file(&name, format!("cannot read the file: {error}")))?;
    read::<R>(&bytes, &name)
}

/// `source` names the text in errors.
pub(super) fn read<R: Role>(bytes: &[u8], source: &str) -> Result<Vec<Entry>, Error> {
    let refuse = |problem: &str| Err(Error::config_file(source, problem));
    if bytes.len() > MAX_BYTES {
        return refuse("a properties file may have at most 1 MiB");
    }
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return refuse("expected a properties file in UTF-8, found binary data");
    }
    let mut entries = Vec::new();
    for (number, line) in syntax::lines(&text).into_iter().filter(|(_, line)| !is_comment(line)) {
        if entries.len() == MAX_KEYS {
            return refuse("a properties file may have at most 2,000 keys");
        }
        let Some(Property { key, value }) = syntax::property(&line) else {
            let problem = "has a malformed \\u escape; write \\\\ for a backslash";
            return refuse(&format!("line {number} {problem}"));
        };
        let entry = Entry::new(&key, &value).at(format!("{source}, line {number}"));
        let value = bare::<R>(&entry.key, &entry.value).map_err(|problem| entry.error(problem))?;
        entries.push(Entry { value: value.trim().to_owned(), ..entry });
    }
    Ok(entries)
}

/// Beside Java's comments, those of INI files and of C, which Java reads as keys that nobody uses.
fn is_comment(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with(['#', '!', ';']) || line.starts_with("//")
}

/// The value without the quotes, or the comment after it, that other formats would allow.
fn bare<'a, R: Role>(key: &str, value: &'a str) -> Result<&'a str, &'static str> {
    let setting = find::<R>(key);
    if setting.is_some() && value.contains(char::REPLACEMENT_CHARACTER) {
        return Err(
            "the value is not valid text; check its \\u escapes, and save the file as UTF-8",
        );
    }
    let comment = value.match_indices('#').find(|&(at, _)| value[..at].ends_with([' ', '\t']));
    let plain = comment.map_or(value, |(at, _)| value[..at].trim_end());
    let quotes = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
    let unquoted = quotes.iter().find_map(|&(l, r)| plain.strip_prefix(l)?.strip_suffix(r));
    let plain = unquoted.unwrap_or(plain);
    match setting.map_or(Form::Token, |setting| setting.form) {
        Form::Token => Ok(plain),
        Form::Name if plain != value => Err(
            "in a properties file, quotes around a name and a comment after it become part of the \
             name; remove them",
        ),
        Form::Name | Form::Secret => Ok(value),
    }
}

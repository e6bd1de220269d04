//! Properties files, and other batches of settings.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path};

use java_properties::{LineContent, PropertiesIter};

use super::{Config, Role, find, spelling, value::Form};
use crate::Error;

/// Far more than any set of properties, inline certificates included.
const MAX_BYTES: usize = 1 << 20;
/// Each unknown key is compared with every known one, which some other kind of file would make slow.
const MAX_KEYS: usize = 2000;

/// Settings that arrive together, perhaps in no particular order.
pub(super) struct Batch<R> {
    config: Config<R>,
    /// The name and the text with which each setting came.
    spelled: BTreeMap<&'static str, (String, String)>,
}

impl<R: Role> Batch<R> {
    pub(super) fn new(config: Config<R>) -> Self {
        Self { config, spelled: BTreeMap::new() }
    }

    /// A repeated key replaces its value, as in Java. Two names of one setting must agree.
    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let key = key.trim();
        let before = self.config.get(key);
        self.config.set(key, value)?;
        let Some(setting) = find::<R>(key) else { return Ok(()) };
        let Some((other, text)) = self.spelled.insert(setting.key, (key.into(), value.into()))
        else {
            return Ok(());
        };
        // All secrets show alike.
        let differs = before != self.config.get(key)
            || (setting.form == Form::Secret && text.trim() != value.trim());
        if other != key && differs {
            let problem = format!("it is another name for `{other}`, which has a different value");
            return Err(Error::config(key, problem + "; keep one"));
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Config<R> {
        self.config
    }
}

pub(super) fn load_file<R: Role>(base: Config<R>, path: &Path) -> Result<Config<R>, Error> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::config_file(&name, format!("cannot read the file: {error}")))?;
    load(base, &bytes, &name)
}

pub(super) fn load<R: Role>(
    base: Config<R>,
    bytes: &[u8],
    source: &str,
) -> Result<Config<R>, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::config_file(source, "a properties file may have at most 1 MiB"));
    }
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(Error::config_file(
            source,
            "expected a properties file in UTF-8, found binary data",
        ));
    }
    // The parser drops a last line that ends in a backslash, unless another follows it.
    let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
    let lines: Vec<_> = text.lines().collect();

    let (mut batch, mut keys) = (Batch::new(base), 0);
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = match line {
            Ok(line) => line,
            Err(error) => {
                let number = error.line_number().unwrap_or_default();
                // The parser also reads escapes in comments, such as `# C:\users`.
                if lines.get(number.wrapping_sub(1)).is_some_and(|line| is_comment(line)) {
                    continue;
                }
                let problem = "has a malformed \\u escape; write \\\\ for a backslash";
                return Err(Error::config_file(source, format!("line {number} {problem}")));
            }
        };
        let LineContent::KVPair(key, value) = line.content() else { continue };
        if is_comment(key) {
            continue;
        }
        keys += 1;
        if keys > MAX_KEYS {
            return Err(Error::config_file(
                source,
                "a properties file may have at most 2,000 keys",
            ));
        }
        let outcome = bare::<R>(key, value).and_then(|value| batch.set(key, value));
        outcome.map_err(|mut error| {
            if let Error::Config { problem, .. } = &mut error {
                *problem += &format!(" ({source}, line {})", line.line_number());
            }
            error
        })?;
    }
    Ok(batch.finish())
}

/// Beside Java's comments, those of INI files and of C, which Java reads as keys that nobody uses.
fn is_comment(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with(['#', '!', ';']) || line.starts_with("//")
}

/// The value without the quotes, or the comment after it, that other formats would allow.
fn bare<'a, R: Role>(key: &str, value: &'a str) -> Result<&'a str, Error> {
    let value = value.trim();
    let setting = find::<R>(key.trim());
    let refuse = |problem| Err(Error::config(spelling::printable(key), problem));
    if setting.is_some() && value.contains(char::REPLACEMENT_CHARACTER) {
        return refuse("the value is not UTF-8; save the file as UTF-8");
    }
    let comment = value.match_indices('#').find(|&(at, _)| value[..at].ends_with([' ', '\t']));
    let plain = comment.map_or(value, |(at, _)| value[..at].trim_end());
    let quotes = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
    let unquoted = quotes.iter().find_map(|&(l, r)| plain.strip_prefix(l)?.strip_suffix(r));
    let plain = unquoted.unwrap_or(plain);
    match setting.map_or(Form::Token, |setting| setting.form) {
        Form::Token => Ok(plain),
        Form::Name if plain != value => refuse(
            "in a properties file, quotes around a name and a comment after it become part of the \
             name; remove them",
        ),
        Form::Name | Form::Secret => Ok(value),
    }
}

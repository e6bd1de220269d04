//! The grammar of `java.util.Properties`.
//!
//! It is written out here because `java-properties` and `jprop` each refuse files that Java reads:
//! surrogate pairs, `\u` in a comment, or a backslash before an ordinary character.

use std::str::Chars;

const BLANK: [char; 3] = [' ', '\t', '\x0c'];

/// A key and its value, without their escapes.
pub(super) struct Property {
    pub(super) key: String,
    pub(super) value: String,
}

/// Each logical line that is not blank or a comment, with the number of its first line.
pub(super) fn lines(text: &str) -> Vec<(usize, String)> {
    let natural = text.split("\r\n").flat_map(|part| part.split(['\r', '\n']));
    let mut natural = (1..).zip(natural.map(|line| line.trim_start_matches(BLANK)));
    let mut lines = Vec::new();
    while let Some((number, mut part)) = natural.next() {
        let mut line = String::new();
        while !(line.is_empty() && part.starts_with(['#', '!'])) {
            line += part;
            let backslashes = part.len() - part.trim_end_matches('\\').len();
            if backslashes % 2 == 0 {
                break;
            }
            line.pop();
            part = natural.next().map_or("", |(_, next)| next);
        }
        if !line.is_empty() {
            lines.push((number, line));
        }
    }
    lines
}

/// `None` if a `\u` escape is malformed. Half of a surrogate pair becomes U+FFFD.
pub(super) fn property(line: &str) -> Option<Property> {
    let mut escaped = false;
    let end = line.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || BLANK.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANK);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANK);
    Some(Property { key: unescape(key)?, value: unescape(value)? })
}

fn unescape(text: &str) -> Option<String> {
    let (mut chars, mut units) = (text.chars(), Vec::new());
    while let Some(c) = chars.next() {
        let c = match c {
            '\\' => match chars.next()? {
                'u' => {
                    units.push(code_unit(&mut chars)?);
                    continue;
                }
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                other => other,
            },
            plain => plain,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}

fn code_unit(chars: &mut Chars<'_>) -> Option<u16> {
    (0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))
}

//! Bytes as a field of a text line, or as a JSON value. Both keep every byte, and neither allocates.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::terminal::is_unprintable;

/// The length of the start of `bytes` that is printable ASCII, without a backslash or `also`.
///
/// Most of a dump's time is spent here. Whole blocks are tested with no early exit, which lets the
/// compiler use vector instructions.
#[inline]
fn plain_len(bytes: &[u8], also: u8) -> usize {
    let is_special =
        |byte: u8| (byte.wrapping_sub(b' ') >= 0x5f) | (byte == b'\\') | (byte == also);
    let (blocks, _) = bytes.as_chunks::<16>();
    let is_plain =
        |block: &&[u8; 16]| !block.iter().fold(false, |any, &byte| any | is_special(byte));
    let start = blocks.iter().take_while(is_plain).count() * 16;
    start + bytes[start..].iter().take_while(|&&byte| !is_special(byte)).count()
}

/// Escapes backslashes, what a terminal would act on, and what is not UTF-8. Unlike `escape_debug`,
/// it leaves quotes alone, which most values are full of.
pub(super) fn text(mut bytes: &[u8], out: &mut Vec<u8>) {
    loop {
        let (plain, rest) = bytes.split_at(plain_len(bytes, b'\\'));
        out.extend_from_slice(plain);
        // No character is longer than four bytes.
        let Some(next) = rest[..rest.len().min(4)].utf8_chunks().next() else { return };
        let first = next.valid().chars().next();
        let (taken, rest) = rest.split_at(first.map_or(next.invalid().len(), char::len_utf8));
        match first {
            Some(c) if c != '\\' && !is_unprintable(c) => out.extend_from_slice(taken),
            _ => out.extend(taken.escape_ascii()),
        }
        bytes = rest;
    }
}

/// Null, a string, or for what is not UTF-8, `{"base64":"..."}`.
pub(super) fn json(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    let Some(bytes) = bytes else { return out.extend_from_slice(b"null") };
    if plain_len(bytes, b'"') == bytes.len() {
        out.push(b'"');
        out.extend_from_slice(bytes);
        out.push(b'"');
    } else if let Ok(text) = str::from_utf8(bytes) {
        serde_json::to_writer(out, text).expect("a Vec takes any string");
    } else {
        out.extend_from_slice(br#"{"base64":""#);
        let start = out.len();
        out.resize(start + bytes.len().div_ceil(3) * 4, 0);
        BASE64_STANDARD.encode_slice(bytes, &mut out[start..]).expect("room was made for it");
        out.extend_from_slice(br#""}"#);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_special_byte_is_found_at_every_place_in_and_after_a_block() {
        let cases: [(&[u8], &str); 5] = [
            (b"\n", r"\n"),
            (b"\\", r"\\"),
            (b"\x7f", r"\x7f"),
            (b"\xe2\x80", r"\xe2\x80"),
            ("é\"🦀".as_bytes(), "é\"🦀"),
        ];
        for (special, escaped) in cases {
            for place in 0..40 {
                let (before, after) = ("a".repeat(place), "~".repeat(40 - place));
                let mut out = Vec::new();
                super::text(&[before.as_bytes(), special, after.as_bytes()].concat(), &mut out);
                assert_eq!(String::from_utf8(out).unwrap(), before + escaped + &after);
            }
        }
    }
}

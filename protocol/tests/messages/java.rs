//! Against the bytes that `interop/fixtures/messages/Messages.java` had Kafka's own classes write.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{Bytes, BytesMut};
use ottla_protocol::{ApiKey, Message, Request, frame};

use crate::for_each_api;

pub(crate) struct Fixture {
    pub(crate) version: i16,
    pub(crate) shape: &'static str,
    pub(crate) bytes: Bytes,
    values: Vec<&'static str>,
}

pub(crate) fn fixtures(name: &str) -> Vec<Fixture> {
    let parse = |line: &'static str| {
        let mut words = line.strip_prefix(name)?.strip_prefix(' ')?.split(' ');
        Some(Fixture {
            version: words.next()?.parse().unwrap(),
            shape: words.next()?,
            bytes: BASE64_STANDARD.decode(words.next()?).unwrap().into(),
            values: words.collect(),
        })
    };
    let found: Vec<_> = include_str!("java.txt").lines().filter_map(parse).collect();
    assert!(!found.is_empty(), "no fixture for {name}");
    found
}

/// Each plain value in a message, as `field=value`.
fn values(message: &impl Message) -> Vec<String> {
    let mut field = String::new();
    let mut values = Vec::new();
    for line in format!("{message:#?}").lines().map(str::trim) {
        let value = line.split_once(": ").map_or(line, |(name, value)| {
            field = name.to_owned();
            value
        });
        match value.strip_suffix(',') {
            None | Some("}" | "]" | ")" | "[]" | "<redacted>") => {}
            Some(error_code) if field.ends_with("error_code") => {
                values.push(format!("{field}={}", error_code.split(['(', ')']).nth(1).unwrap()));
            }
            Some(value) => values.push(format!("{field}={value}")),
        }
    }
    values
}

/// `written` starts with the frame's length, which Java's bytes lack.
fn agree<M: Message>(fixture: &Fixture, message: &M, written: &[u8]) {
    let context = format!("v{} {}: {message:?}", fixture.version, fixture.shape);
    let mut theirs = fixture.values.clone();
    // Java has separate structures for OffsetFetch's topics before version 8, which have no id.
    if fixture.version < 8 && context.contains("OffsetFetch") {
        theirs.push("topic_id=AAAAAAAAAAAAAAAAAAAAAA");
    }
    for value in values(message) {
        let index = theirs.iter().position(|their| *their == value);
        theirs.remove(index.unwrap_or_else(|| panic!("Java has no {value} in {context}")));
    }
    let (prefix, frame) = written.split_first_chunk().unwrap();
    assert_eq!(frame::length(*prefix, usize::MAX), Ok(frame.len()));
    // Tags that were skipped cannot be written again.
    if fixture.shape != "TAGS" {
        assert_eq!(frame, fixture.bytes, "{context}");
    }
    if fixture.shape == "DEFAULT" {
        assert_eq!(*message, M::default());
    }
}

fn all_versions<R: Request>(suffix: &str) -> Vec<Fixture> {
    let fixtures = fixtures(&format!("{}{suffix}", R::KEY));
    let full = fixtures.iter().filter(|fixture| fixture.shape == "FULL");
    assert!(
        full.map(|fixture| fixture.version).eq(R::KEY.all_versions()),
        "versions of {}",
        R::KEY
    );
    fixtures
}

#[test]
fn requests_are_read_and_written_as_java_does() {
    fn check<R: Request>() {
        for fixture in all_versions::<R>("Request") {
            let (header, body) = frame::decode_request_header(&fixture.bytes).unwrap();
            assert_eq!(ApiKey::from_code(header.api_key), Some(R::KEY));
            assert_eq!((header.api_version, header.correlation_id), (fixture.version, 77));
            assert_eq!(header.client_id.as_deref(), Some("java"));
            let request = R::decode(&body, fixture.version).unwrap();
            let mut written = BytesMut::new();
            frame::encode_request(&request, fixture.version, 77, Some("java"), &mut written)
                .unwrap();
            agree(&fixture, &request, &written);
        }
    }
    for_each_api!(check);
}

#[test]
fn responses_are_read_and_written_as_java_does() {
    fn check<R: Request>() {
        for fixture in all_versions::<R>("Response") {
            assert_eq!(frame::correlation_id(&fixture.bytes), Ok(77));
            let response = frame::decode_response::<R>(&fixture.bytes, fixture.version).unwrap();
            let mut written = BytesMut::new();
            frame::encode_response::<R>(&response, fixture.version, 77, &mut written).unwrap();
            agree(&fixture, &response, &written);
        }
    }
    for_each_api!(check);
}

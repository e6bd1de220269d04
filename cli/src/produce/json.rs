//! A record as `ottla consume --format json` prints it.

use std::{borrow::Cow, fmt};

use anyhow::{Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ottla_producer::Message;
use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny, MapAccess, Visitor},
};

/// Other fields are refused, so that some other kind of JSON is not written as empty records.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Object<'a> {
    #[serde(default, rename = "topic")]
    _topic: IgnoredAny,
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
    pub(super) partition: Option<i32>,
    timestamp: Option<i64>,
    #[serde(borrow)]
    key: Option<Data<'a>>,
    /// It may be null but not missing, since a null value deletes its key from a compacted topic.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    value: Option<Data<'a>>,
    #[serde(borrow, default)]
    headers: Vec<Header<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header<'a> {
    #[serde(borrow)]
    key: Data<'a>,
    #[serde(borrow)]
    value: Option<Data<'a>>,
}

/// `None` for a blank line.
pub(super) fn parse(line: &[u8]) -> Result<Option<Object<'_>>> {
    let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let Some(first) = text.trim_ascii_start().first() else { return Ok(None) };
    ensure!(*first == b'{', r#"expected an object like {{"key": "k", "value": "v"}}"#);
    serde_json::from_slice(text).map(Some).map_err(|error| {
        // Each line is parsed alone, so the parser would call it line 1.
        anyhow!(error.to_string().replace(" at line 1 column ", " at column "))
    })
}

impl Object<'_> {
    /// Gives `message` all but the partition. It keeps its key if the object has none.
    pub(super) fn fill<'a>(&'a self, mut message: Message<'a>) -> Message<'a> {
        if let Some(key) = &self.key {
            message = message.key(key);
        }
        for header in &self.headers {
            message = message.header(&header.key, header.value.as_ref());
        }
        message.value(self.value.as_ref()).timestamp(self.timestamp)
    }
}

/// A string, or `{"base64": "..."}`.
struct Data<'a>(Cow<'a, [u8]>);

impl AsRef<[u8]> for Data<'_> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Data<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DataVisitor)
    }
}

struct DataVisitor;

impl<'de> Visitor<'de> for DataVisitor {
    type Value = Data<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"a string or {"base64": "..."}"#)
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Data(text.as_bytes().into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Data(text.as_bytes().to_vec().into()))
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let other =
            || M::Error::custom(r#"expected a string or {"base64": "..."}, found another object"#);
        map.next_key::<String>()?.filter(|key| key == "base64").ok_or_else(other)?;
        let bytes = BASE64_STANDARD.decode(map.next_value::<String>()?);
        let bytes =
            bytes.map_err(|error| M::Error::custom(format_args!("bad base64 ({error})")))?;
        map.next_key::<IgnoredAny>()?.map_or(Ok(Data(bytes.into())), |_| Err(other()))
    }
}

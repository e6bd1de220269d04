//! How figures are written with `serde`: times as seconds, and names and errors as text.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use serde::{Serialize, Serializer, ser::SerializeStruct};

pub fn seconds<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    time.as_secs_f64().serialize(to)
}

pub fn optional_seconds<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(to)
}

pub fn text<S: Serializer>(value: &impl Display, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(value)
}

pub fn text_keys<S: Serializer>(
    map: &BTreeMap<impl Display, impl Serialize>,
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_map(map.iter().map(|(key, value)| (key.to_string(), value)))
}

/// Writes `live`, `ready`, and `problems` as a list of texts.
pub fn health<S: Serializer>(
    is_live: bool,
    problems: &[impl Display],
    to: S,
) -> Result<S::Ok, S::Error> {
    let problems: Vec<_> = problems.iter().map(ToString::to_string).collect();
    let mut fields = to.serialize_struct("Health", 3)?;
    fields.serialize_field("live", &is_live)?;
    fields.serialize_field("ready", &problems.is_empty())?;
    fields.serialize_field("problems", &problems)?;
    fields.end()
}

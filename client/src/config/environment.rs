//! Settings from environment variables.

use std::ffi::OsString;

use super::{Role, batch::Entry, find};
use crate::Error;

/// `KAFKA_GROUP_ID` is `group.id` under the prefix `KAFKA` or `KAFKA_`.
pub(super) fn read<R: Role>(
    prefix: &str,
    variables: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Vec<Entry>, Error> {
    let prefix = format!("{}_", prefix.trim_end_matches('_'));
    if prefix == "_" {
        return Err(Error::config_file(
            "environment",
            "the prefix is empty; give one like `KAFKA`",
        ));
    }
    let mut entries = Vec::new();
    for (name, value) in variables {
        let name = name.to_string_lossy();
        let Some(rest) = name.strip_prefix(&prefix) else { continue };
        let key = rest.to_lowercase().replace('_', ".");
        if is_service_link(&key) {
            continue;
        }
        let entry = Entry::new(&key, &value.to_string_lossy()).at(format!("variable {name}"));
        if value.to_str().is_none() && find::<R>(&key).is_some() {
            return Err(entry.error("the value is not UTF-8"));
        }
        entries.push(entry);
    }
    // The environment has no order of its own.
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(entries)
}

/// Kubernetes gives each pod `KAFKA_SERVICE_HOST`, `KAFKA_PORT_9092_TCP` and their like, for every
/// service whose name starts with `kafka`. No setting has these words.
fn is_service_link(key: &str) -> bool {
    key.split('.').any(|word| word == "port")
        || key == "service.host"
        || key.ends_with(".service.host")
}

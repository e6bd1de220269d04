//! Conversions that many requests need.

pub(crate) use ottla_client::wire::{by_topic, millis, size};

use crate::{config::IsolationLevel, error::Error};

/// Refuses a name that no topic can have, before it can spoil a request for others.
pub(crate) fn check_topic(name: &str) -> Result<(), Error> {
    let hint =
        if name.contains(['^', '*']) { "; call `subscribe_pattern` for a pattern" } else { "" };
    ottla_client::wire::check_topic(name).map_err(|error| Error::usage(format!("{error}{hint}")))
}

pub(crate) fn isolation(level: IsolationLevel) -> i8 {
    i8::from(level == IsolationLevel::ReadCommitted)
}

mod contradictions;
mod environment;
mod files;
mod keys;
mod other_clients;
mod reference;

use std::time::Duration;

use ottla_client::config::Table;

use super::*;
use crate::Error;

/// A configuration from lines of a properties file, with a bootstrap server.
fn load(lines: &str) -> Result<ConsumerConfig, Error> {
    ConsumerConfig::from_properties(format!("bootstrap.servers=kafka:9092\n{lines}"))
}

#[track_caller]
fn settle(lines: &str) -> Settings {
    load(lines).unwrap().into_settings().unwrap()
}

/// Asserts that `lines` are refused, with a message that has each of `words`.
#[track_caller]
fn assert_refused(lines: &str, words: &[&str]) -> String {
    let message = load(lines).and_then(ConsumerConfig::into_settings).expect_err(lines).to_string();
    for word in words {
        assert!(message.contains(word), "{word:?} is not in: {message}");
    }
    message
}

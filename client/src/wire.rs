//! Conversions that many requests need.

use std::time::Duration;

use ottla_protocol::TopicPartition;

use crate::Error;

/// Gathers neighbours of one topic, as requests nest partitions within topics.
pub fn by_topic<'a, P, T>(
    partitions: impl IntoIterator<Item = (&'a TopicPartition, P)>,
    topic: impl Fn(&str, Vec<P>) -> T,
) -> Vec<T> {
    let mut topics: Vec<(&str, Vec<P>)> = Vec::new();
    for (name, partition) in partitions {
        match topics.last_mut() {
            Some((last, partitions)) if *last == name.topic() => partitions.push(partition),
            _ => topics.push((name.topic(), vec![partition])),
        }
    }
    topics.into_iter().map(|(name, partitions)| topic(name, partitions)).collect()
}

/// Refuses a name that no topic can have, before it can spoil a request for others.
pub fn check_topic(name: &str) -> Result<(), Error> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(legal) {
        return Ok(());
    }
    let shown: String = name.chars().take(60).collect();
    Err(Error::Usage {
        problem: format!(
            "{shown:?} is not a topic name, which has 1 to 249 letters, digits, `.`, `_` or `-`"
        ),
    })
}

pub fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

pub fn size(bytes: usize) -> i32 {
    bytes.try_into().unwrap_or(i32::MAX)
}

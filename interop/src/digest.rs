//! A topic's contents as one checksum a record, to compare two readers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::tool::Tool;
use crate::{Acknowledged, Partition};

/// A value of `isolation.level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// Hides aborted and open transactions.
    ReadCommitted,
    /// Shows every record.
    ReadUncommitted,
}

/// All that a consumer tells about a record.
#[derive(Clone, Debug, Default)]
pub struct Fields<'a> {
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
    /// Milliseconds since 1970, or -1.
    pub timestamp: i64,
    /// Whether the broker set the timestamp.
    pub log_append_time: bool,
    /// The epoch of the leader that wrote it.
    pub leader_epoch: Option<i32>,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value.
    pub value: Option<&'a [u8]>,
    /// Names and values, in order.
    pub headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

/// The offset and checksum of each record that a reader saw, in the order that it saw them.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Digest(BTreeMap<i32, Vec<(i64, u32)>>);

impl Digest {
    pub(crate) async fn read(tool: &Tool, topic: &str, isolation: Isolation) -> Result<Self> {
        tool.call("digest", json!({ "topic": topic, "isolation": isolation })).await
    }

    /// Adds a record. `Reader.java` computes the same checksum.
    pub fn push(&mut self, record: &Fields<'_>) {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&record.timestamp.to_be_bytes());
        checksum.update(&[u8::from(record.log_append_time)]);
        checksum.update(&record.leader_epoch.unwrap_or(-1).to_be_bytes());
        let headers = record.headers.iter().flat_map(|&(name, value)| [Some(name), value]);
        for bytes in [record.key, record.value].into_iter().chain(headers) {
            checksum.update(&bytes.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
            checksum.update(bytes.unwrap_or_default());
        }
        self.0.entry(record.partition).or_default().push((record.offset, checksum.finalize()));
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The offsets, in the form that a [`History`](crate::History) is checked against.
    pub fn offsets(&self, topic: &str) -> Acknowledged {
        let offsets = |records: &[(i64, u32)]| records.iter().map(|&(offset, _)| offset).collect();
        self.0
            .iter()
            .map(|(&partition, records)| (Partition::new(topic, partition), offsets(records)))
            .collect()
    }

    /// Fails, naming the first difference, unless this is what `expected` holds.
    pub fn ensure_same_as(&self, expected: &Self) -> Result<()> {
        for partition in self.0.keys().chain(expected.0.keys()).collect::<BTreeSet<_>>() {
            let [mut found, mut expected] =
                [self, expected].map(|d| d.0.get(partition).into_iter().flatten());
            loop {
                match (found.next(), expected.next()) {
                    (None, None) => break,
                    (found, expected) if found == expected => {}
                    (Some((a, _)), Some((b, _))) if a == b => {
                        bail!("partition {partition}: offset {a} differs")
                    }
                    (found, expected) => bail!(
                        "partition {partition}: found offset {:?} where {:?} was expected",
                        found.map(|record| record.0),
                        expected.map(|record| record.0)
                    ),
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(records: &[(i64, Option<&[u8]>)]) -> Digest {
        let mut digest = Digest::default();
        records.iter().for_each(|&(offset, value)| {
            digest.push(&Fields { offset, value, ..Fields::default() })
        });
        digest
    }

    #[test]
    fn names_the_first_difference() {
        let expected = digest(&[(0, None), (1, None)]);
        let difference =
            |records| digest(records).ensure_same_as(&expected).map_err(|error| error.to_string());
        assert_eq!(difference(&[(0, None), (1, None)]), Ok(()));
        assert_eq!(
            difference(&[(0, None), (1, Some(b""))]).unwrap_err(),
            "partition 0: offset 1 differs"
        );
        assert_eq!(
            difference(&[(0, None)]).unwrap_err(),
            "partition 0: found offset None where Some(1) was expected"
        );
        assert_eq!(
            difference(&[]).unwrap_err(),
            "partition 0: found offset None where Some(0) was expected"
        );
    }
}

//! Records that come from no broker, for testing a handler alone.

use std::{fmt, sync::Arc};

use ottla_protocol::{
    TopicPartition,
    records::{BatchBuilder, Decoder, LogReader, NewRecord},
};

use super::{Block, OwnedRecord, Run};
use crate::error::Error;

/// Makes an [`OwnedRecord`], for testing a handler without a consumer.
///
/// ```
/// use ottla_consumer::{OwnedRecord, Records};
///
/// let record = OwnedRecord::builder("orders", 0, 7).key("ann").header("trace", "5f").build()?;
/// assert_eq!((record.offset(), record.value()), (7, None));
/// assert_eq!(record.header("trace"), Some(&b"5f"[..]));
///
/// // For a handler of batches:
/// let batch: Records = [record].into_iter().collect();
/// assert_eq!(batch.len(), 1);
/// # Ok::<(), ottla_consumer::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "call `build` to get the record"]
pub struct RecordBuilder {
    partition: TopicPartition,
    offset: i64,
    timestamp: Option<i64>,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Vec<u8>)>,
}

impl OwnedRecord {
    /// Starts a record with a null key and value, and with no header or timestamp.
    pub fn builder(topic: impl AsRef<str>, partition: i32, offset: i64) -> RecordBuilder {
        RecordBuilder {
            partition: TopicPartition::new(topic.as_ref(), partition),
            offset,
            timestamp: None,
            key: None,
            value: None,
            headers: Vec::new(),
        }
    }
}

impl RecordBuilder {
    /// Sets the key.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.key = Some(key.as_ref().to_vec());
        self
    }

    /// Sets the value. Without one, the record is a tombstone.
    pub fn value(mut self, value: impl AsRef<[u8]>) -> Self {
        self.value = Some(value.as_ref().to_vec());
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.headers.push((name.as_ref().to_vec(), value.as_ref().to_vec()));
        self
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch.
    pub fn timestamp(mut self, timestamp: i64) -> Self {
        self.timestamp = Some(timestamp);
        self
    }

    /// The record. Fails if no log could hold it, as with a negative offset.
    pub fn build(self) -> Result<OwnedRecord, Error> {
        let mut record = NewRecord::new();
        if let Some(timestamp) = self.timestamp {
            record = record.timestamp(timestamp);
        }
        if let Some(key) = &self.key {
            record = record.key(key);
        }
        if let Some(value) = &self.value {
            record = record.value(value);
        }
        for (name, value) in &self.headers {
            record = record.header(name, Some(value));
        }
        let batch = BatchBuilder::new(self.offset).record(record);
        decode(self.partition, &batch).map(Run::into_first)
    }
}

/// The records of a batch, as a consumer would hold them.
pub(crate) fn decode(partition: TopicPartition, batch: &BatchBuilder) -> Result<Run, Error> {
    let refuse = |why: &dyn fmt::Display| Error::usage(format!("cannot build a record: {why}"));
    let bytes = batch.build().map_err(|error| refuse(&error))?;
    let block = LogReader::new(bytes, 0).next_block(&mut Decoder::new());
    let records = block.ok_or_else(|| refuse(&"its batch is empty"))?.map_err(|it| refuse(&it))?;
    Ok(Run { range: 0..records.len(), block: Arc::new(Block { partition, records }) })
}

/// Leaves out the key and value, which may be confidential.
impl fmt::Debug for RecordBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordBuilder")
            .field("partition", &self.partition)
            .field("offset", &self.offset)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use crate::{OwnedRecord, Records};

    #[test]
    fn built_record_reads_back_and_its_last_header_of_a_name_wins() {
        let builder = OwnedRecord::builder("t", 3, 9).key("").value([0, 255]).timestamp(1234);
        let record = builder.header("a", "1").header("b", "").header("a", "2").build().unwrap();
        assert_eq!((record.topic(), record.partition(), record.offset()), ("t", 3, 9));
        assert_eq!((record.key(), record.value()), (Some(&[][..]), Some(&[0, 255][..])));
        assert_eq!((record.timestamp(), record.headers().len()), (Some(1234), 3));
        let headers = ["a", "b", "A"].map(|name| record.as_record().header(name));
        assert_eq!(headers, [Some(&b"2"[..]), Some(&[][..]), None]);
    }

    #[test]
    fn offset_that_no_log_has_is_refused() {
        for offset in [-1, i64::MIN, i64::MAX] {
            let error = OwnedRecord::builder("t", 0, offset).build().unwrap_err();
            assert!(error.to_string().starts_with("cannot build a record"), "{error}");
        }
    }

    #[test]
    fn collected_records_are_grouped_by_partition() {
        let record = |(number, offset)| OwnedRecord::builder("t", number, offset).build().unwrap();
        let records: Records = [(1, 5), (0, 2), (1, 8), (0, 3)].into_iter().map(record).collect();
        let summary = |it: crate::PartitionRecords<'_>| (it.len(), it.next_offset());
        assert!(records.partitions().map(summary).eq([(2, 4), (2, 9)]));
    }
}

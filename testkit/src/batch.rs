//! A batch as a log keeps it: its bytes, and enough to write them again after compaction.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use ottla_protocol::records::{BatchBuilder, Compression, Marker};

use crate::{
    Batch, Record,
    produced::Produced,
    producer_state::{Producer, Sequences},
};

// Byte positions. The first three are the same in all formats, and no checksum covers them.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const LAST_OFFSET_DELTA: usize = 23;
const MAX_TIMESTAMP: usize = 35;

pub(crate) enum Content {
    Records {
        records: Vec<(i64, Record)>,
        compression: Compression,
        append_time: Option<i64>,
        /// Set for a batch in a transaction.
        producer: Option<i64>,
    },
    Marker {
        producer: i64,
        marker: Marker,
    },
    Raw {
        max_timestamp: i64,
    },
}

pub(crate) struct Stored {
    pub(crate) base: i64,
    /// The offset after the last that the batch covers, whatever compaction has removed.
    pub(crate) end: i64,
    pub(crate) bytes: Bytes,
    pub(crate) content: Content,
    /// Set for a marker, and for records from an idempotent client.
    pub(crate) origin: Option<(Producer, Option<Sequences>)>,
    epoch: i32,
}

impl Stored {
    pub(crate) fn new(
        base: i64,
        epoch: i32,
        batch: Batch,
        producer: Option<i64>,
        now: i64,
    ) -> Self {
        let Batch { records, compression, append_time } = batch;
        let stamp = |mut record: Record| {
            record.timestamp = append_time.or(record.timestamp).or(Some(now));
            record
        };
        let records: Vec<_> = (base..).zip(records.into_iter().map(stamp)).collect();
        let end = base + records.len() as i64;
        let content = Content::Records { records, compression, append_time, producer };
        let mut stored = Self { base, end, bytes: Bytes::new(), content, origin: None, epoch };
        stored.write();
        stored
    }

    pub(crate) fn marker(base: i64, epoch: i32, producer: Producer, marker: Marker) -> Self {
        let builder = BatchBuilder::marker(base, producer.id, producer.epoch, marker);
        let bytes = build(builder.leader_epoch(epoch));
        let content = Content::Marker { producer: producer.id, marker };
        Self { base, end: base + 1, bytes, content, origin: Some((producer, None)), epoch }
    }

    /// A client's batch, which keeps its bytes but for the base offset and the leader epoch.
    pub(crate) fn produced(base: i64, epoch: i32, batch: Produced) -> Self {
        let Produced { bytes, records, compression, producer, is_transactional } = batch;
        let mut bytes = BytesMut::from(bytes);
        place(&mut bytes, base, epoch);
        let end = base + records.len() as i64;
        let content = Content::Records {
            records: (base..).zip(records).collect(),
            compression,
            append_time: None,
            producer: producer.filter(|_| is_transactional).map(|(producer, _)| producer.id),
        };
        let origin = producer.map(|(producer, sequences)| (producer, Some(sequences)));
        Self { base, end, bytes: bytes.freeze(), content, origin, epoch }
    }

    /// Takes the first batch off `input`, checking no more than a log needs to place it. A v2 batch
    /// is moved to `base`; older formats keep their offsets, which compression can hide.
    pub(crate) fn raw(input: &mut &[u8], base: i64, epoch: i32) -> Option<Self> {
        let length = usize::try_from(input.get(LENGTH..)?.try_get_i32().ok()?).ok()?;
        let mut bytes = BytesMut::from(input.split_off(..LEADER_EPOCH + length)?);
        let (last, max_timestamp) = if *bytes.get(MAGIC)? < 2 {
            ((&bytes[..]).get_i64(), -1)
        } else {
            place(&mut bytes, base, epoch);
            let delta = bytes.get(LAST_OFFSET_DELTA..)?.try_get_i32().ok()?;
            (base + i64::from(delta), bytes.get(MAX_TIMESTAMP..)?.try_get_i64().ok()?)
        };
        let end = last.checked_add(1).filter(|&end| end > base)?;
        Some(Self {
            base,
            end,
            bytes: bytes.freeze(),
            content: Content::Raw { max_timestamp },
            origin: None,
            epoch,
        })
    }

    pub(crate) fn records(&self) -> &[(i64, Record)] {
        match &self.content {
            Content::Records { records, .. } => records,
            _ => &[],
        }
    }

    pub(crate) fn producer(&self) -> Option<i64> {
        match self.content {
            Content::Records { producer, .. } => producer,
            _ => None,
        }
    }

    pub(crate) fn is_emptied(&self) -> bool {
        matches!(&self.content, Content::Records { records, .. } if records.is_empty())
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(i64) -> bool) {
        let Content::Records { records, .. } = &mut self.content else { return };
        let before = records.len();
        records.retain(|(offset, _)| keep(*offset));
        if records.len() < before {
            self.write();
        }
    }

    /// Flips the last byte, which the checksum covers.
    pub(crate) fn corrupt(&mut self) {
        let mut bytes = self.bytes.to_vec();
        bytes.last_mut().into_iter().for_each(|byte| *byte = !*byte);
        self.bytes = bytes.into();
    }

    fn write(&mut self) {
        let Content::Records { records, compression, append_time, producer } = &self.content else {
            return;
        };
        let mut builder = BatchBuilder::new(self.base)
            .last_offset(self.end - 1)
            .leader_epoch(self.epoch)
            .compression(*compression);
        if let Some(timestamp) = append_time {
            builder = builder.log_append_time(*timestamp);
        }
        if let Some(producer) = producer {
            builder = builder.transactional(*producer, 0);
        }
        let records = records.iter().map(|(offset, record)| record.at(*offset));
        self.bytes = build(records.fold(builder, BatchBuilder::record));
    }
}

/// Sets the two fields of a v2 batch that are the log's to choose.
fn place(batch: &mut [u8], base: i64, epoch: i32) {
    (&mut batch[..]).put_i64(base);
    (&mut batch[LEADER_EPOCH..]).put_i32(epoch);
}

fn build(builder: BatchBuilder) -> Bytes {
    builder.build().unwrap_or_else(|error| panic!("cannot append the batch: {error}"))
}

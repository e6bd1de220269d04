//! What a partition remembers of each producer, to refuse gaps and recognise retries.

use std::collections::{BTreeMap, VecDeque};

use ottla_protocol::ErrorCode;

/// How many of a producer's batches Kafka recognises when they are sent again.
const REMEMBERED_BATCHES: usize = 5;

/// One life of a producer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Producer {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

/// The sequence numbers of a batch's first and last record. They wrap from `i32::MAX` to 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Sequences {
    first: i32,
    last: i32,
}

impl Sequences {
    pub(crate) fn new(first: i32, count: i32) -> Self {
        Self { first, last: first.wrapping_add(count - 1) & i32::MAX }
    }

    fn next(self) -> i32 {
        self.last.wrapping_add(1) & i32::MAX
    }
}

struct Entry {
    epoch: i16,
    /// The latest batches of this epoch with their base offsets, oldest first.
    batches: VecDeque<(Sequences, i64)>,
}

#[derive(Default)]
pub(crate) struct ProducerState(BTreeMap<i64, Entry>);

impl ProducerState {
    pub(crate) fn is_current(&self, producer: Producer) -> bool {
        self.0.get(&producer.id).is_some_and(|entry| entry.epoch == producer.epoch)
    }

    pub(crate) fn check_epoch(&self, producer: Producer) -> Result<(), ErrorCode> {
        match self.0.get(&producer.id) {
            Some(entry) if producer.epoch < entry.epoch => Err(ErrorCode::INVALID_PRODUCER_EPOCH),
            _ => Ok(()),
        }
    }

    /// Where a batch with these numbers was written. Like Kafka, it does not compare the records.
    pub(crate) fn duplicate(&self, producer: Producer, sequences: Sequences) -> Option<i64> {
        let entry = self.0.get(&producer.id).filter(|entry| entry.epoch == producer.epoch)?;
        entry.batches.iter().find(|(known, _)| *known == sequences).map(|(_, offset)| *offset)
    }

    /// Checks that a batch follows the producer's last. A producer that is not known here may start
    /// at any sequence, unless there is an error `if_unknown`.
    pub(crate) fn check_sequence(
        &self,
        producer: Producer,
        sequences: Sequences,
        if_unknown: Option<ErrorCode>,
    ) -> Result<(), ErrorCode> {
        let Some(entry) = self.0.get(&producer.id) else {
            return if_unknown.filter(|_| sequences.first != 0).map_or(Ok(()), Err);
        };
        let previous = entry.batches.back().filter(|_| entry.epoch == producer.epoch);
        let expected = previous.map_or(0, |(previous, _)| previous.next());
        (sequences.first == expected).then_some(()).ok_or(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
    }

    /// Notes a batch of records, or a marker, which has no sequences but can raise the epoch.
    pub(crate) fn note(&mut self, producer: Producer, sequences: Option<Sequences>, offset: i64) {
        let new = || Entry { epoch: producer.epoch, batches: VecDeque::new() };
        let entry = self.0.entry(producer.id).or_insert_with(new);
        if producer.epoch > entry.epoch {
            *entry = new();
        }
        entry.batches.extend(sequences.map(|sequences| (sequences, offset)));
        if entry.batches.len() > REMEMBERED_BATCHES {
            entry.batches.pop_front();
        }
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(i64) -> bool) {
        self.0.retain(|id, _| keep(*id));
    }
}

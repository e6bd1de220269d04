//! One partition's log: batches, leader epochs and transactions.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use bytes::{Bytes, BytesMut};
use ottla_protocol::{messages::AbortedTransaction, records::Marker};

use crate::{
    Record,
    batch::{Content, Stored},
    producer_state::{Producer, ProducerState},
};

struct Transaction {
    producer: i64,
    first: i64,
    /// Its marker, and that marker's offset.
    end: (Marker, i64),
}

pub(crate) struct Log {
    batches: Vec<Stored>,
    start: i64,
    end: i64,
    /// Each leader epoch with its first offset; both rise.
    epochs: Vec<(i32, i64)>,
    /// The first offset of each producer's open transaction.
    open: BTreeMap<i64, i64>,
    /// In the order of their markers.
    ended: Vec<Transaction>,
    producers: ProducerState,
}

/// What a fetch gets: some batches, of which the last may be cut off.
pub(crate) struct Span<'a> {
    batches: &'a [Stored],
    len: usize,
}

impl<'a> Span<'a> {
    /// The batches, without one that is cut off.
    pub(crate) fn whole_batches(&self) -> &'a [Stored] {
        let is_cut = self.batches.iter().map(|batch| batch.bytes.len()).sum::<usize>() > self.len;
        &self.batches[..self.batches.len() - usize::from(is_cut)]
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn to_bytes(&self) -> Bytes {
        if let [only] = self.batches {
            return only.bytes.slice(..self.len);
        }
        let mut bytes = BytesMut::with_capacity(self.len);
        for batch in self.batches {
            bytes.extend_from_slice(&batch.bytes[..batch.bytes.len().min(self.len - bytes.len())]);
        }
        bytes.freeze()
    }
}

impl Log {
    pub(crate) fn new() -> Self {
        let (batches, open, ended, producers) = Default::default();
        Self { batches, start: 0, end: 0, epochs: vec![(0, 0)], open, ended, producers }
    }

    pub(crate) fn start(&self) -> i64 {
        self.start
    }

    pub(crate) fn end(&self) -> i64 {
        self.end
    }

    /// The last stable offset for a reader of committed records, else the high watermark.
    pub(crate) fn visible_end(&self, committed: bool) -> i64 {
        let unstable = self.open.values().min().filter(|_| committed);
        unstable.map_or(self.end, |&first| first.max(self.start))
    }

    pub(crate) fn producers(&self) -> &ProducerState {
        &self.producers
    }

    pub(crate) fn has_open_transaction(&self, producer: i64) -> bool {
        self.open.contains_key(&producer)
    }

    /// Like Kafka, it never forgets a producer whose transaction is open.
    pub(crate) fn forget_producers(&mut self) {
        self.producers.retain(|id| self.open.contains_key(&id));
    }

    /// Learns the producers again from the batches that are left.
    pub(crate) fn reload_producers(&mut self) {
        self.producers = ProducerState::default();
        for batch in &self.batches {
            if let Some((producer, sequences)) = batch.origin {
                self.producers.note(producer, sequences, batch.base);
            }
        }
    }

    pub(crate) fn push(&mut self, batch: Stored) {
        if let Some((producer, sequences)) = batch.origin {
            self.producers.note(producer, sequences, batch.base);
        }
        if let Some(producer) = batch.producer() {
            self.open.entry(producer).or_insert(batch.base);
        }
        if let Content::Marker { producer, marker } = batch.content
            && let Some(first) = self.open.remove(&producer)
        {
            self.ended.push(Transaction { producer, first, end: (marker, batch.base) });
        }
        self.end = batch.end;
        self.batches.push(batch);
    }

    /// Ends the producer's transaction, if it has one open here.
    pub(crate) fn end_transaction(&mut self, producer: i64, marker: Marker, epoch: i32) {
        if self.has_open_transaction(producer) {
            self.write_marker(Producer { id: producer, epoch: 0 }, marker, epoch);
        }
    }

    pub(crate) fn write_marker(&mut self, producer: Producer, marker: Marker, epoch: i32) {
        self.push(Stored::marker(self.end, epoch, producer, marker));
    }

    /// The index of the first batch that covers `offset` or lies after it.
    fn index(&self, offset: i64) -> usize {
        self.batches.partition_point(|batch| batch.end <= offset)
    }

    /// Where a read from `offset` would begin.
    pub(crate) fn batch_start(&self, offset: i64) -> i64 {
        self.batches.get(self.index(offset)).map_or(self.end, |batch| batch.base)
    }

    /// Up to `limit` bytes. The first batch is never cut: it comes whole if `may_exceed`, and
    /// otherwise nothing comes.
    pub(crate) fn read(&self, offsets: Range<i64>, limit: usize, may_exceed: bool) -> Span<'_> {
        let from = self.index(offsets.start);
        let batches = self.batches.get(from..self.index(offsets.end)).unwrap_or_default();
        let limit = match batches.first().map(|first| first.bytes.len()) {
            Some(first) if first > limit && may_exceed => first,
            Some(first) if first > limit => 0,
            _ => limit,
        };
        let mut len = 0;
        let fits = |batch: &&Stored| {
            let has_room = len < limit;
            len = limit.min(len + batch.bytes.len());
            has_room
        };
        let count = batches.iter().take_while(fits).count();
        Span { batches: &batches[..count], len }
    }

    fn aborted_from(&self, offset: i64) -> impl Iterator<Item = &Transaction> {
        let later = &self.ended[self.ended.partition_point(|ended| ended.end.1 < offset)..];
        later.iter().filter(|ended| ended.end.0 == Marker::Abort)
    }

    pub(crate) fn aborted_in(&self, from: i64, span: &Span<'_>) -> Vec<AbortedTransaction> {
        let Some(last) = span.batches.last() else { return Vec::new() };
        self.aborted_from(from)
            .filter(|aborted| aborted.first < last.end)
            .map(|it| AbortedTransaction {
                producer_id: it.producer,
                first_offset: it.first,
                ..Default::default()
            })
            .collect()
    }

    pub(crate) fn is_aborted(&self, batch: &Stored) -> bool {
        let mut aborted = self.aborted_from(batch.base);
        let covers = |producer| aborted.any(|it| it.producer == producer && it.first <= batch.base);
        batch.producer().is_some_and(covers)
    }

    /// The records that a reader at one isolation level is given.
    pub(crate) fn records(&self, committed: bool) -> impl Iterator<Item = &(i64, Record)> {
        self.batches[..self.index(self.visible_end(committed))]
            .iter()
            .filter(move |batch| !(committed && self.is_aborted(batch)))
            .flat_map(Stored::records)
            .filter(|(offset, _)| *offset >= self.start)
    }

    /// Offsets with their timestamps. A raw batch counts as one record.
    pub(crate) fn timestamps(&self) -> impl Iterator<Item = (i64, i64)> {
        let each = self.batches.iter().flat_map(|batch| {
            let raw = match batch.content {
                Content::Raw { max_timestamp } => Some((batch.base, max_timestamp)),
                _ => None,
            };
            let records = batch.records().iter();
            records.filter_map(|(offset, record)| Some((*offset, record.timestamp?))).chain(raw)
        });
        each.filter(|(offset, _)| *offset >= self.start)
    }

    /// Starts a leader epoch at the log's end, and drops earlier epochs in which nothing was written.
    pub(crate) fn begin_epoch(&mut self, epoch: i32) {
        self.epochs.retain(|&(_, first)| first < self.end);
        self.epochs.push((epoch, self.end));
    }

    pub(crate) fn epoch_at(&self, offset: i64) -> i32 {
        self.epochs.iter().rfind(|&&(_, first)| first <= offset).map_or(-1, |&(epoch, _)| epoch)
    }

    /// The highest epoch in the log up to `epoch`, and where the next one begins.
    pub(crate) fn end_of_epoch(&self, epoch: i32) -> Option<(i32, i64)> {
        let (up_to, later) = self.epochs.split_at(self.epochs.partition_point(|it| it.0 <= epoch));
        let found = up_to.last().map_or(epoch, |&(found, _)| found);
        match later.first() {
            _ if epoch < 0 => None,
            Some(&(_, first)) => Some((found, first)),
            None => (found == epoch).then_some((epoch, self.end)),
        }
    }

    /// A batch that straddles the new start stays whole, as in a broker's segment.
    pub(crate) fn trim(&mut self, start: i64) {
        self.start = start.clamp(self.start, self.end);
        self.batches.drain(..self.index(self.start));
        let begun = self.epochs.partition_point(|&(_, first)| first <= self.start);
        self.epochs.drain(..begun.saturating_sub(1));
        self.epochs.iter_mut().for_each(|(_, first)| *first = self.start.max(*first));
    }

    /// Drops the batches from the one that covers `offset`, and begins `epoch` at the offset
    /// that it returns.
    pub(crate) fn truncate(&mut self, offset: i64, epoch: i32) -> i64 {
        let offset = offset.clamp(self.start, self.end);
        let lost = self.batches.split_off(self.index(offset));
        self.end = lost.first().map_or(offset, |batch| batch.base.min(offset));
        self.start = self.start.min(self.end);
        self.begin_epoch(epoch);
        self.reload_producers();

        let end = self.end;
        self.open.retain(|_, first| *first < end);
        let unmarked = self.ended.split_off(self.ended.partition_point(|it| it.end.1 < end));
        for ended in unmarked.into_iter().filter(|ended| ended.first < end) {
            self.open.insert(ended.producer, ended.first);
            let marker = lost.iter().find(|batch| batch.base == ended.end.1);
            if let Some((producer, _)) = marker.and_then(|marker| marker.origin) {
                self.write_marker(producer, ended.end.0, epoch);
            }
        }
        end
    }

    pub(crate) fn remove(&mut self, offsets: &BTreeSet<i64>) {
        self.batches.iter_mut().for_each(|batch| batch.retain(|offset| !offsets.contains(&offset)));
    }

    pub(crate) fn compact(&mut self) {
        let stable = self.visible_end(true);
        let mut latest = BTreeMap::new();
        let mut keep = BTreeSet::new();
        for (offset, record) in self.records(true) {
            keep.insert(*offset);
            if let Some(older) = record.key().and_then(|key| latest.insert(key, *offset)) {
                keep.remove(&older);
            }
        }
        for batch in &mut self.batches {
            batch.retain(|offset| offset >= stable || keep.contains(&offset));
        }
        // The cleaner keeps the last batch it reaches, so that a reader's position can pass it.
        self.batches.retain(|batch| !batch.is_emptied() || batch.end >= stable);
    }

    pub(crate) fn batch_at(&mut self, offset: i64) -> Option<&mut Stored> {
        let index = self.index(offset);
        self.batches.get_mut(index).filter(|batch| batch.base <= offset)
    }
}

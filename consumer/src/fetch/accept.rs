//! What a fetch response means for each partition in it.

use std::sync::Arc;

use ottla_client::{metadata::NodeId, reaction::Reaction};
use ottla_protocol::{ApiKey, ErrorCode, TopicPartition};
use tokio::time::Instant;

use super::response::Fetched;
use crate::{
    error::{Error, Failure, Source},
    partitions::{Charge, Reset},
    position::Resolver,
    state::log,
};

/// Applies one broker's answers to the partitions that they are about.
pub(super) struct Acceptor<'a> {
    pub(super) node: NodeId,
    pub(super) positions: Resolver<'a>,
    pub(super) now: Instant,
}

impl Acceptor<'_> {
    /// Buffers a response of `bytes`. Returns whether any partition got data.
    pub(super) fn response(&mut self, parts: Vec<Fetched>, bytes: usize) -> bool {
        self.positions.faults.clear(&Source::Broker(self.node));
        let charge = self.positions.table.charge_response(bytes);
        let any_progress = parts.iter().any(|fetched| fetched.end_offset().is_some());
        parts.into_iter().filter_map(|part| self.partition(part, any_progress, &charge)).count() > 0
    }

    /// `None` if the partition got no data.
    fn partition(
        &mut self,
        fetched: Fetched,
        any_progress: bool,
        charge: &Arc<Charge>,
    ) -> Option<()> {
        let (name, want, now) = (&fetched.name, fetched.want, self.now);
        let mut entry = self.positions.table.entry(name, self.positions.faults)?;
        if entry.source() != Some(self.node) || entry.topic_id() != want.topic_id {
            return None;
        }
        // The end of the log is good even from a stale answer, and the session will not repeat it.
        if let Some(log_end) = fetched.log_end.filter(|_| fetched.error.is_ok()) {
            entry.set_log_end(log_end, fetched.has_undecided);
        }
        if !want.is_current(&entry) {
            return None;
        }
        if !fetched.error.is_ok() {
            self.refusal(&fetched);
            return None;
        }
        if let Some(follower) = fetched.replica.filter(|replica| *replica != self.node) {
            self.redirection(name, follower);
            return None;
        }
        let end = fetched.end_offset();
        match (fetched.reader, end) {
            (Some(reader), Some(end)) => entry.append(reader, end, fetched.batch_bytes, charge),
            // The first batch is malformed. Reading the buffer reports it, and nothing follows it.
            (Some(reader), None) if reader.end_offset().is_none() && !reader.is_finished() => {
                entry.back_off(self.positions.settings.fault_report_interval, now);
                entry.append(reader, want.offset, 0, charge);
                return Some(());
            }
            // Bytes that get nowhere would come again at once, for ever.
            (Some(_), None) if !any_progress => {
                let error = Error::partition(name, ErrorCode::CORRUPT_MESSAGE);
                self.positions.back_off(name, Some(Failure::Retriable(error)), now);
                return None;
            }
            _ => {}
        }
        entry.fetch_succeeded(fetched.log_end);
        end.map(drop)
    }

    /// The leader has named a follower to read from.
    fn redirection(&mut self, name: &TopicPartition, follower: NodeId) {
        let Resolver { table, faults, metadata, settings, .. } = &mut self.positions;
        if metadata.address(follower).is_none() {
            metadata.request_refresh();
            let error = Error::partition(name, ErrorCode::REPLICA_NOT_AVAILABLE);
            return self.positions.back_off(name, Some(Failure::Retriable(error)), self.now);
        }
        let until = self.now + settings.metadata_max_age;
        table.update([name], faults, |entry| entry.read_from_follower(follower, until));
        let name = name.clone();
        log(
            move || tracing::debug!(partition = %name, replica = %follower, "reading from a follower"),
        );
    }

    fn refusal(&mut self, fetched: &Fetched) {
        let (name, code, now) = (&fetched.name, fetched.error, self.now);
        let Resolver { table, faults, metadata, .. } = &mut self.positions;
        let Some(mut entry) = table.entry(name, faults) else { return };
        let from_follower = entry.leave_follower();
        // Only the leader's word counts, and only once what precedes the gap is delivered.
        if code == ErrorCode::OFFSET_OUT_OF_RANGE && !from_follower {
            return match entry.has_prefetch() {
                true => self.positions.back_off(name, None, now),
                false => {
                    self.positions.out_of_range(name, Reset::Nearest(fetched.want.offset), now)
                }
            };
        }
        if let ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
        | ErrorCode::UNKNOWN_TOPIC_ID
        | ErrorCode::INCONSISTENT_TOPIC_ID = code
        {
            entry.suspect_topic(true);
        }
        let (reaction, hint) = (Reaction::to(ApiKey::Fetch, code), fetched.leader_hint);
        if reaction == Reaction::Refresh {
            metadata.request_refresh();
            if entry.leader().is_older_than(hint)
                && hint.node.is_some_and(|node| metadata.address(node).is_some())
            {
                metadata.note_leader(name, hint);
                return entry.follow(hint);
            }
        }
        self.positions.back_off(
            name,
            Some(Failure::new(reaction, Error::partition(name, code))),
            now,
        );
    }

    /// The broker cannot be fetched from, in an attempt that `began` earlier. Its partitions may have
    /// moved, and those that read from it as a follower go back to their leaders.
    pub(super) fn failure(&mut self, failure: Failure, began: Instant) {
        let Resolver { table, faults, metadata, .. } = &mut self.positions;
        metadata.request_refresh();
        table.update_all(faults, |_, entry| {
            // The broker's own fault ends with its last partition, yet the leader may name it again
            // and again. So the partition carries the fault too.
            if entry.follower() == Some(self.node) && entry.leave_follower() {
                entry.raise(failure.clone(), self.now);
            }
        });
        faults.raise_since(Source::Broker(self.node), failure, began, self.now);
    }
}

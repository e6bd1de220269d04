//! What any task of an application writes down in its name, and which errors it may meet.

use std::io;
use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use ottla_consumer::{CommitFailure, ConsumerHandle, Error, ErrorCode, Record, TopicPartition};
use ottla_simulation::consumers::{Event, Member, Order};

use super::{Habits, processor::HANDLER_TIMEOUT};
use crate::consumers::journal::{Journal, number};
use crate::records::id_of;

/// The cause of every failure that an application's own code is planned to have.
pub(super) const PLANNED_FAILURE: &str = "a planned failure";

/// Who a member is, for all that write in its name.
#[derive(Clone)]
pub(crate) struct Persona {
    pub(crate) member: Member,
    pub(crate) habits: Habits,
    pub(crate) rough: bool,
    /// An earlier life, or a late request of its own, may hold its instance id.
    pub(crate) may_be_fenced: bool,
    pub(crate) journal: Journal,
    pub(crate) memory: Arc<Memory>,
}

#[derive(Default)]
pub(crate) struct Memory {
    tickets: AtomicU64,
    /// A group that has members refuses the commits of one that assigns by hand.
    pub(super) has_assigned_by_hand: AtomicBool,
}

impl Persona {
    pub(crate) fn report<T>(&self, outcome: Result<T, Error>) {
        if let Err(error) = outcome {
            self.fail(&error, self.foresees(&error));
        }
    }

    pub(super) fn fail(&self, error: &Error, foreseen: bool) {
        let error = error.to_string();
        self.journal.write(Event::Failed { member: self.member, error, foreseen });
    }

    pub(super) fn foresees(&self, error: &Error) -> bool {
        let topic_was_missing = self.journal.topic_was_missing();
        match error {
            Error::Handler { cause, .. } if cause.downcast_ref::<io::Error>().is_some() => {
                self.habits.work as u128 > HANDLER_TIMEOUT.as_millis() || self.rough
            }
            Error::Callback { cause, .. }
            | Error::Handler { cause, .. }
            | Error::PartitionTask { cause, .. } => cause.to_string() == PLANNED_FAILURE,
            // Work can take longer than a drain, or start just before it ends.
            Error::Cancelled { .. } => true,
            Error::AckDropped { .. } => self.habits.drops_acks,
            // In a rough run, the process may have stood still with the record in hand.
            Error::Stalled { .. } => {
                self.rough
                    || self.habits.drops_acks
                    || self.habits.work > 1000
                    || self.habits.handlers_fail.is_some()
            }
            Error::Fenced { .. } => self.may_be_fenced,
            Error::Commit { failures, .. } => {
                self.rough
                    || topic_was_missing
                    || self.memory.has_assigned_by_hand.load(Relaxed)
                    || failures.values().all(|why| matches!(why, CommitFailure::NotOwned))
            }
            // Commits wait for a sync, which one rebalance after another can put off.
            Error::Group {
                code: ErrorCode::ILLEGAL_GENERATION | ErrorCode::REBALANCE_IN_PROGRESS,
                ..
            } => true,
            Error::UnknownTopic { .. } | Error::UnknownPartition { .. } => topic_was_missing,
            // The application commits a partition that a recreated topic lacks.
            Error::Group {
                code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID,
                ..
            } => self.rough || topic_was_missing,
            Error::Partition { .. } | Error::Topic { .. } => self.rough || topic_was_missing,
            Error::BadBatch { .. }
            | Error::Connection { .. }
            | Error::Group { .. }
            | Error::PollIntervalExceeded { .. }
            | Error::Protocol { .. }
            | Error::RebalanceStalled { .. }
            | Error::Timeout { .. } => self.rough,
            _ => false,
        }
    }

    /// Leaves a partition alone once its revoke callback has begun, as does `set_paused`.
    pub(crate) fn seek(&self, consumer: &ConsumerHandle, name: &TopicPartition, offset: i64) {
        if !self.journal.owns(self.member, name) {
            return;
        }
        self.report(match offset {
            0 => consumer.seek_to_beginning([name]),
            _ => consumer.seek(name, offset),
        });
        self.journal.write(Event::Sought { member: self.member, partition: number(name), offset });
    }

    pub(crate) fn set_paused(
        &self,
        consumer: &ConsumerHandle,
        name: &TopicPartition,
        paused: bool,
    ) {
        if !self.journal.owns(self.member, name) {
            return;
        }
        self.report(if paused { consumer.pause([name]) } else { consumer.resume([name]) });
        self.journal.write(Event::Paused { member: self.member, partition: number(name), paused });
    }

    /// Gives the delivery's ticket. `order` is that of the processor whose handler got the record.
    pub(super) fn receive(&self, record: Record<'_>, order: Option<Order>) -> u64 {
        let (member, ticket) = (self.member, self.memory.tickets.fetch_add(1, Relaxed));
        let (partition, offset) = (number(record.topic_partition()), record.offset());
        let id = id_of(record.value());
        self.journal.write(match order {
            Some(order) => Event::Started { member, partition, offset, id, ticket, order },
            None => Event::Delivered { member, partition, offset, id, ticket },
        });
        ticket
    }

    pub(super) fn finish(&self, ticket: u64) {
        self.journal.write(Event::Finished { member: self.member, ticket });
    }
}

//! What can go wrong in a pipeline, and what [`run`](super::Pipeline::run) does about it.

use ottla_producer::Error as Producer;

use crate::{BoxError, Cause, Error, ErrorCode, TopicPartition, error::Failure};

/// Why a [`Pipeline`](crate::Pipeline) stopped, or why one of its steps failed.
///
/// `Display` tells the whole story, so there is no `source`.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PipelineError {
    /// From the consumer.
    #[error("{error}")]
    #[non_exhaustive]
    Consumer {
        /// The consumer's error.
        error: Error,
        /// Whether it usually heals by itself. If not, somebody must act.
        is_retriable: bool,
    },

    /// From the producer, or its transaction.
    #[error("{0}")]
    Producer(Producer),

    /// The transform returned an error, and its transaction was aborted.
    #[error("the transform failed on {partition} offset {offset}: {cause}")]
    #[non_exhaustive]
    Transform {
        /// The record's partition.
        partition: TopicPartition,
        /// The record's offset.
        offset: i64,
        /// The transform's error.
        cause: Cause,
    },
}

impl From<Error> for PipelineError {
    fn from(error: Error) -> Self {
        Self::Consumer { error, is_retriable: false }
    }
}

impl From<Producer> for PipelineError {
    fn from(error: Producer) -> Self {
        Self::Producer(error)
    }
}

impl PipelineError {
    pub(super) fn polling(failure: Failure) -> Self {
        let is_retriable = matches!(failure, Failure::Retriable(_));
        Self::Consumer { error: failure.into_error(), is_retriable }
    }

    /// A `send` that timed out in an outage is the producer's trouble, and not the transform's.
    pub(super) fn transform(partition: &TopicPartition, offset: i64, cause: BoxError) -> Self {
        match cause.downcast_ref::<Producer>().filter(|error| passes(error)) {
            Some(error) => Self::Producer(error.clone()),
            None => {
                Self::Transform { partition: partition.clone(), offset, cause: Cause::new(cause) }
            }
        }
    }

    /// Whether the pipeline cannot go on. Close it, remove the cause, and connect a new one.
    pub fn is_fatal(&self) -> bool {
        match self {
            Self::Consumer { error, .. } => error.is_fatal(),
            Self::Producer(error) => error.is_fatal(),
            Self::Transform { .. } => false,
        }
    }

    /// Whether the next step may well succeed, as after a rebalance or during an outage.
    /// [`run`](crate::Pipeline::run) goes on after exactly these.
    ///
    /// It is false for an error of the transform, a record or topic that the cluster refuses, and
    /// a partition that cannot be read until somebody seeks.
    pub fn is_retriable(&self) -> bool {
        !self.is_fatal()
            && match self {
                Self::Consumer { is_retriable, .. } => *is_retriable,
                Self::Producer(error) => passes(error),
                Self::Transform { .. } => false,
            }
    }
}

fn passes(error: &Producer) -> bool {
    use ErrorCode as E;
    match error {
        Producer::Aborted { cause, .. } => cause.as_deref().is_none_or(passes),
        Producer::InDoubt { .. } | Producer::Expired { .. } | Producer::Timeout { .. } => true,
        Producer::Connection { .. } => true,
        // An input topic is missing. The next poll tells whether it was recreated.
        Producer::Group { code: E::UNKNOWN_TOPIC_OR_PARTITION, .. } => true,
        // The member was dropped from its group, or the coordinator gave the transaction up.
        Producer::Group { code, .. }
        | Producer::Coordinator { code, .. }
        | Producer::Partition { code, .. } => matches!(
            *code,
            E::ILLEGAL_GENERATION
                | E::UNKNOWN_MEMBER_ID
                | E::REBALANCE_IN_PROGRESS
                | E::STALE_MEMBER_EPOCH
                | E::FENCED_MEMBER_EPOCH
                | E::GROUP_ID_NOT_FOUND
                | E::INVALID_PRODUCER_EPOCH
                | E::PRODUCER_FENCED
                | E::INVALID_TXN_STATE
                | E::TRANSACTION_ABORTABLE
                | E::OUT_OF_ORDER_SEQUENCE_NUMBER
                | E::UNKNOWN_PRODUCER_ID
        ),
        _ => false,
    }
}

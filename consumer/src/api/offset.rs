//! The offsets that applications commit and look up.

use std::borrow::Borrow;

use ottla_protocol::TopicPartition;

/// A partition to assign, and where to start it.
///
/// It converts from a partition, which starts at its committed offset, and from a pair of a
/// partition and an `i64` or `Option<i64>`. So a set, a list of pairs and a map can all be assigned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionStart {
    pub(crate) partition: TopicPartition,
    pub(crate) offset: Option<i64>,
}

impl From<TopicPartition> for PartitionStart {
    fn from(partition: TopicPartition) -> Self {
        Self { partition, offset: None }
    }
}

impl From<&TopicPartition> for PartitionStart {
    fn from(partition: &TopicPartition) -> Self {
        partition.clone().into()
    }
}

impl<P: Borrow<TopicPartition>> From<(P, Option<i64>)> for PartitionStart {
    fn from((partition, offset): (P, Option<i64>)) -> Self {
        Self { partition: partition.borrow().clone(), offset }
    }
}

impl<P: Borrow<TopicPartition>> From<(P, i64)> for PartitionStart {
    fn from((partition, offset): (P, i64)) -> Self {
        (partition, Some(offset)).into()
    }
}

impl<P: Borrow<TopicPartition>> From<(P, &i64)> for PartitionStart {
    fn from((partition, offset): (P, &i64)) -> Self {
        (partition, Some(*offset)).into()
    }
}

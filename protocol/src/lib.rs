//! The Kafka wire format for consumers, without I/O.

mod topic_partition;

pub use topic_partition::TopicPartition;

//! Partition assignors for Kafka consumer groups.

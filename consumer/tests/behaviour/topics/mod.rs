//! Subscriptions, and topics that come, grow and go.

mod changes;
mod new_partitions;
mod patterns;
mod recreated;
mod subscriptions;

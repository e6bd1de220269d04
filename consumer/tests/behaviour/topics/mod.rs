//! Subscriptions, and topics that come, grow and go.

mod changes;
mod patterns;
mod recreated;
mod subscriptions;

//! What Kafka does, seen through the raw protocol. A rule reaches its broker only through a
//! [`Stage`](crate::stage::Stage).

mod classic;
mod consumer;
mod fetch;
mod lookups;
mod offsets;
mod sequences;
mod share;
mod transactional_offsets;
mod transactions;

//! Clients that send exactly the requests that a test tells them to, and panic on a surprise. The
//! testkit's tests use them, and so do the rules that hold the testkit to real Kafka.

#![allow(missing_docs, missing_debug_implementations, reason = "only tests use this crate")]

pub mod classic;
pub mod client;
pub mod consumer;
pub mod producer;
pub mod share;

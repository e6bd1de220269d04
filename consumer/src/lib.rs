//! A Kafka consumer for async Rust.

mod error;

pub use error::{BoxError, Cause, Error};

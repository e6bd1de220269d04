#![doc = include_str!("../README.md")]

mod api;
mod declare;
mod error;
mod error_code;
pub mod frame;
pub mod group;
pub mod messages;
pub mod records;
mod topic_id;
mod topic_partition;
mod wire;

pub use api::{ApiKey, Message, Request, Response};
/// The version of `bytes` that messages are made of.
pub use bytes;
pub use error::{DecodeError, EncodeError};
pub use error_code::ErrorCode;
pub use topic_id::TopicId;
pub use topic_partition::TopicPartition;

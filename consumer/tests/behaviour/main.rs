//! What applications see of the consumer, against the testkit on a paused clock.

mod acks;
mod api;
mod callbacks;
mod commits;
mod faults;
mod fetching;
mod groups;
mod positions;
mod processor;
mod shutdown;
pub(crate) mod support;
mod topics;

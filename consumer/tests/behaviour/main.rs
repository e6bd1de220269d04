//! What applications see of the consumer, against the testkit on a paused clock.

mod basics;
mod clusters;
mod collections;
mod commits;
mod fetching;
mod logs;
#[cfg(feature = "metrics")]
mod metrics;
mod positions;
mod support;

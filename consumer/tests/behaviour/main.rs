//! What applications see of the consumer, against the testkit on a paused clock.

mod assignors;
mod basics;
mod callbacks;
mod callbacks_cancelled;
mod callbacks_events;
mod clusters;
mod collections;
mod commits;
mod fetching;
mod logs;
mod membership;
mod membership_classic;
mod membership_static;
mod membership_topics;
mod membership_trace;
#[cfg(feature = "metrics")]
mod metrics;
mod next_gen;
mod positions;
mod recorder;
mod shutdown;
mod support;

//! What applications see of the consumer, against the testkit on a paused clock.

mod acks;
mod acks_bounds;
mod acks_rebalances;
mod acks_support;
mod assignors;
mod basics;
mod callbacks;
mod callbacks_cancelled;
mod callbacks_events;
mod clusters;
mod collections;
mod commits;
mod fetching;
mod finished;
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
mod processor;
mod processor_rebalances;
mod processor_stopping;
mod processor_support;
mod recorder;
mod shutdown;
mod support;

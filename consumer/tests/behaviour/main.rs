//! What applications see of the consumer, against the testkit on a paused clock.

mod basics;
mod support;

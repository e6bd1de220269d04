//! The consumer's behaviour tests, unchanged, with real Kafka in the place of the testkit.
//!
//! Their `ottla_testkit` is this crate, whose [`stand_in`] does on a broker what an operator can do.
//! A test that asks for more panics, so only [`every_test`] is meant to be run by name.

extern crate ottla_testkit as testkit;
extern crate self as ottla_testkit;

mod every_test;
mod stand_in;

use testkit::*;

use self::stand_in::{Cluster, Commit, Group};

#[path = "../../../consumer/tests/behaviour/acks.rs"]
mod acks;
#[path = "../../../consumer/tests/behaviour/acks_bounds.rs"]
mod acks_bounds;
#[path = "../../../consumer/tests/behaviour/acks_rebalances.rs"]
mod acks_rebalances;
#[path = "../../../consumer/tests/behaviour/acks_support.rs"]
mod acks_support;
#[path = "../../../consumer/tests/behaviour/assignors.rs"]
mod assignors;
#[path = "../../../consumer/tests/behaviour/basics.rs"]
mod basics;
#[path = "../../../consumer/tests/behaviour/callbacks.rs"]
mod callbacks;
#[path = "../../../consumer/tests/behaviour/callbacks_cancelled.rs"]
mod callbacks_cancelled;
#[path = "../../../consumer/tests/behaviour/callbacks_events.rs"]
mod callbacks_events;
#[path = "../../../consumer/tests/behaviour/collections.rs"]
mod collections;
#[path = "../../../consumer/tests/behaviour/commits.rs"]
mod commits;
#[path = "../../../consumer/tests/behaviour/commits_stored.rs"]
mod commits_stored;
#[path = "../../../consumer/tests/behaviour/deadlines.rs"]
mod deadlines;
#[path = "../../../consumer/tests/behaviour/fetching.rs"]
mod fetching;
#[path = "../../../consumer/tests/behaviour/finished.rs"]
mod finished;
#[path = "../../../consumer/tests/behaviour/logs.rs"]
mod logs;
#[path = "../../../consumer/tests/behaviour/membership.rs"]
mod membership;
#[path = "../../../consumer/tests/behaviour/membership_classic.rs"]
mod membership_classic;
#[path = "../../../consumer/tests/behaviour/membership_static.rs"]
mod membership_static;
#[path = "../../../consumer/tests/behaviour/membership_topics.rs"]
mod membership_topics;
#[path = "../../../consumer/tests/behaviour/overlaps.rs"]
mod overlaps;
#[path = "../../../consumer/tests/behaviour/patterns.rs"]
mod patterns;
#[path = "../../../consumer/tests/behaviour/positions.rs"]
mod positions;
#[path = "../../../consumer/tests/behaviour/processor.rs"]
mod processor;
#[path = "../../../consumer/tests/behaviour/processor_rebalances.rs"]
mod processor_rebalances;
#[path = "../../../consumer/tests/behaviour/processor_stopping.rs"]
mod processor_stopping;
#[path = "../../../consumer/tests/behaviour/processor_support.rs"]
mod processor_support;
#[path = "../../../consumer/tests/behaviour/recorder.rs"]
mod recorder;
#[path = "../../../consumer/tests/behaviour/recreated_topics.rs"]
mod recreated_topics;
#[path = "../../../consumer/tests/behaviour/rewinds.rs"]
mod rewinds;
#[path = "../../../consumer/tests/behaviour/shutdown.rs"]
mod shutdown;
#[path = "../../../consumer/tests/behaviour/subscriptions.rs"]
mod subscriptions;
#[path = "../../../consumer/tests/behaviour/support.rs"]
mod support;

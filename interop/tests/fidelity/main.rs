//! The testkit behaves as Kafka does: the same rules hold on both, and Java's clients work against
//! the testkit. The rules are played on real brokers with the feature `kafka`, and on the testkit
//! without it.

#[cfg(feature = "kafka")]
mod java;
mod rules;
mod stage;

//! The testkit behaves as Kafka does: its own rules hold on a real broker, and Java's consumer
//! works against it.

#[path = "../../../testkit/tests/cluster/client.rs"]
mod client;
mod java;
#[path = "../../../testkit/tests/cluster/rules/mod.rs"]
mod rules;
mod stage;

//! Tests against real Apache Kafka: `cargo test -p ottla-interop --features kafka --test kafka`.

mod cli;
mod cluster;
mod commits;
mod examples;
mod flow;
mod groups;
mod harness;
mod membership;
mod mixed;
mod next_gen;
mod no_skips;
mod processing;
mod producing;
mod quotas;
mod records;
mod releases;
mod security;
mod servers;
mod services;
mod settings;
mod share;
mod support;
mod system;
mod team;
mod transactions;

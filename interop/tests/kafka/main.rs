//! Tests against real Apache Kafka: `cargo test -p ottla-interop --features kafka --test kafka`.

mod harness;

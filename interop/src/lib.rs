//! Real Apache Kafka and other clients, for tests and benchmarks.

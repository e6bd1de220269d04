//! An in-process Kafka cluster for testing consumers.

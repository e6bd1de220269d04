//! Tells which Kafka offset is safe to commit when records finish out of order.

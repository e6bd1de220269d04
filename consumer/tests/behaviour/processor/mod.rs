//! The processor, which runs a handler for each record.

mod rebalances;
mod scheduling;
mod stopping;

//! The forms that run the application's code: for each record, each batch and each partition.

mod batches;
mod outages;
mod partitions;
mod rebalances;
mod scheduling;
mod steering;
mod stopping;

//! Tracked records, which may finish in any order.

mod bounds;
mod committing;
mod finished;
mod rebalances;

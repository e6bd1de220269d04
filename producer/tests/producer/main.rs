//! The producer against the test cluster, on a paused clock.

mod closing;
mod faults;
mod memory;
mod routing;
mod sending;
mod support;
mod transactions;

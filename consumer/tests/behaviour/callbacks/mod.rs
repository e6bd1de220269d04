//! Rebalance listeners and callbacks.

mod cancelled;
mod events;
mod running;

//! Histories of what clients did, and the checkers that find the first broken promise in each.
//!
//! The simulation in this crate's tests writes histories, and so does the chaos test on real
//! brokers in `interop`. Nothing here knows how a client or a broker works.

pub mod consumers;
pub mod producers;
pub mod share;
mod verdict;

pub use self::verdict::{Breach, Violation};

//! The history of a group of consumers, and the checker that finds the first broken promise in it.
//!
//! The simulation in this crate's tests writes histories, and so does the chaos test on real
//! brokers in `interop`.

mod checker;
#[expect(missing_docs, reason = "an event's fields are described with the event")]
mod history;
mod verdict;

pub use self::{
    checker::check,
    history::*,
    verdict::{Breach, Violation},
};

//! The history of a share group, and its checker.

mod checker;
#[expect(missing_docs, reason = "an event's fields are described with the event")]
mod history;

pub use self::{checker::check, history::*};

//! The history of some producers or pipelines, and its checker.

mod checker;
#[expect(missing_docs, reason = "an event's fields are described with the event")]
mod history;

pub use self::{checker::check, history::*};

//! The queue as its users see it.

mod behaviour;
mod model;

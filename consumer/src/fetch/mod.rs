//! Fetching: one task for each broker, and the flow control that decides how much they ask for.

mod accept;
mod fetchers;
mod flow;
mod plan;
mod planner;
mod response;
mod session;
mod size;
mod task;

pub(crate) use self::{fetchers::Fetchers, flow::FlowControl, task::run};

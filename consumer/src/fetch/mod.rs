//! Fetching: one task for each broker, and the flow control that decides how much they ask for.

mod accept;
mod fetchers;
mod flow;
mod oversized;
mod planner;
mod response;
mod session;
mod task;
mod watch;

pub(crate) use self::{fetchers::Fetchers, flow::FlowControl, task::run, watch::run as watch};

//! Fetching from one broker.

mod appetite;
mod planner;
mod response;
mod session;
mod task;

pub(crate) use self::task::run;

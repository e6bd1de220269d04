//! Fetching from one broker.

mod response;
mod session;
mod task;

pub(crate) use self::task::run;

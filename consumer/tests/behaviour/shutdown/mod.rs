//! How a consumer ends.

mod closing;
mod outages;

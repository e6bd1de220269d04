//! How a consumer ends.

mod closing;

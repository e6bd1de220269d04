//! Brokers and networks that fail, and how the application hears of it.

mod busy_applications;
mod clusters;
mod lasting;
mod stale_metadata;

//! Brokers and networks that fail, and how the application hears of it.

mod busy_applications;
mod clusters;
mod departed_brokers;
mod lasting;
mod silence;
mod stale_metadata;

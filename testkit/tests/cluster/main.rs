//! The cluster, seen through the raw protocol.

mod client;
mod coordinators;
mod hooks;
mod leaders;
mod logs;
mod network;
mod producing;
mod rules;
mod slow_links;
mod stage;

//! The cluster, seen through the raw protocol. What it has in common with Kafka is tested in
//! `interop/tests/fidelity`.

mod coordinators;
mod hooks;
mod leaders;
mod logs;
mod network;
mod producing;
mod share_groups;
mod slow_links;
mod support;

//! Each example as a real process, against the test cluster over loopback TCP.

mod consume;
mod consume_faults;
mod lag;
mod members;
mod processing;
mod produce;
mod program;
mod quickstart;
mod share;
mod verifiable_consumer;

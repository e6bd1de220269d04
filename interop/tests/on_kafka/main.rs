//! The consumer's behaviour tests, unchanged, with real Kafka in the place of the testkit.
//!
//! Their `ottla_testkit` is this crate, whose [`stand_in`] does on a broker what an operator can do.
//! A test that asks for more panics, so only [`every_test`] is meant to be run by name.

extern crate ottla_testkit as testkit;
extern crate self as ottla_testkit;

#[path = "../../../consumer/tests/behaviour/main.rs"]
mod behaviour;
mod every_test;
mod stand_in;

use testkit::*;

use self::behaviour::support;
use self::stand_in::{Cluster, ClusterBuilder, Commit, Group};

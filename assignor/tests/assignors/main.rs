//! The assignors as their users see them.

mod brute_force;
mod cooperative;
mod copartitioned;
mod custom;
mod java_plans;
mod properties;
mod sticky;
mod support;
mod types;
mod validation;

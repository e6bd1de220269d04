//! The admin client against the testkit, on a paused clock.

mod configs;
mod faults;
mod groups;
mod support;
mod topics;

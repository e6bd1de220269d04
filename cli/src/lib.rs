//! The inside of the `ottla` command. It is a library so that the `consume` and `lag` examples can
//! share its code, and it has no stable API.

mod cluster;
mod command;
mod consume;
mod doctor;
#[doc(hidden)]
pub mod examples;
mod groups;
mod lag;
mod logs;
mod outcome;
mod position;
mod produce;
mod program;
mod reset;
mod stop;
mod terminal;
mod topics;

#[doc(hidden)]
pub use command::main;

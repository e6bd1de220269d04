//! `ottla` as a process, against the testkit. The tests of the `consume` example cover how that
//! command commits and ends.

#![cfg(unix)]

mod consume;
mod doctor;
mod flags;
mod lag;
mod managing;
mod produce;
mod reset;
mod share;
mod support;

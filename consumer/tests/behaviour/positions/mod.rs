//! Where each partition is read from.

mod divergence;
mod faults;
mod rewinds;
mod starts;

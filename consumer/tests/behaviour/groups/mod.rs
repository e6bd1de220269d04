//! Joining a group, staying in it and sharing its partitions.

mod assignors;
mod classic;
mod membership;
mod next_gen;
mod static_members;
mod trace;

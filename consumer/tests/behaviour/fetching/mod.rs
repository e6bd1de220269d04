//! Getting records out of logs.

mod damage;
mod end_offsets;
mod flow;
mod logs;
mod sizes;

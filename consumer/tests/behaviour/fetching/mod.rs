//! Getting records out of logs.

mod damage;
mod flow;
mod logs;
mod sizes;

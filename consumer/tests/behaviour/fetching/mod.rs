//! Getting records out of logs.

mod damage;
mod end_offsets;
mod flow;
mod flow_backlog;
mod flow_fairness;
mod flow_limits;
mod flow_links;
mod flow_memory;
mod logs;
mod sizes;

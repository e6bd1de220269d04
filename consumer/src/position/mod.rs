//! Where each partition is read from: its topic, its leader and its offset.

mod lookups;
mod policy;
mod resolver;
mod routing;
mod seek;
mod task;
mod topic_ids;

pub(crate) use self::{
    lookups::Lookups,
    policy::ResetPolicy,
    resolver::Resolver,
    routing::{Router, refresh_to_verify_with},
    seek::{check_offset, check_starts, position, seek, start_at},
    task::run,
    topic_ids::TopicIdCheck,
};

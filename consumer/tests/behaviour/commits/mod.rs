//! What reaches the group's stored offsets, and when.

mod deadlines;
mod expiry;
mod overlaps;
mod sending;
mod starts;
mod stored;
mod topic_ids;

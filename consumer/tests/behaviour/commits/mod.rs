//! What reaches the group's stored offsets, and when.

mod deadlines;
mod overlaps;
mod sending;
mod stored;

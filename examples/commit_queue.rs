//! Which offset is safe to commit when records finish out of order, with `ottla-commit-queue` alone.
//!
//! That crate has no dependencies and does no I/O, so it works with any Kafka client.

use clap::Parser;
use ottla_commit_queue::{Error, UnorderedOffsetCommitQueue};

/// Finishes five records out of order, and shows what may be committed after each.
#[derive(Parser)]
#[command(name = "commit_queue")]
struct Args {}

fn main() -> Result<(), Error> {
    Args::parse();
    let mut queue = UnorderedOffsetCommitQueue::new("orders", 0);

    // Offsets have gaps, where records were compacted or a transaction's marker lies.
    for offset in [10, 11, 12, 15, 16] {
        queue.wait_offset(offset)?;
    }
    for offset in [11, 15, 10, 12, 16] {
        queue.ack_offset(offset)?;
        match queue.pop_offset_to_commit() {
            Some(next) => println!("{offset} is done: commit {next}"),
            None => {
                let finished: Vec<_> = queue.acked_ranges().collect();
                println!("{offset} is done: {finished:?} must wait for an earlier record");
            }
        }
    }

    // A mistake is an error, and changes nothing.
    if let Err(error) = queue.ack_offset(12) {
        println!("12 again: {error}");
    }
    Ok(())
}

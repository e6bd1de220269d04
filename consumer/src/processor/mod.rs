//! Runs the application's code over a consumer's records, and owns polling, commits and shutdown.
//!
//! | Module | Job |
//! |---|---|
//! | `per_record`, `batched`, `partitions` | The three public forms |
//! | `options`, `attempt`, `handle` | What the first two have in common in public |
//! | `engine` | The poll loop and the shutdown of every form |
//! | `share` | The same on a share group |
//! | `schedule` | Which record or batch starts next, and what follows a failure. No I/O. |
//! | `workers`, `dispatcher`, `worker` | The tasks and the lock around that schedule |
//! | `consumer_state` | All that is asked of the consumer beyond its public calls |

mod attempt;
mod batched;
mod consumer_state;
mod dispatcher;
mod engine;
mod handle;
mod options;
mod partitions;
mod per_record;
mod schedule;
mod share;
mod worker;
mod workers;

pub use self::{
    attempt::Attempt,
    batched::BatchProcessor,
    handle::ProcessorHandle,
    partitions::{PartitionBatch, PartitionStream},
    per_record::{Order, Processor},
};

//! What surrounds every command: the runtime, the log and the exit status.

use std::process;

use anyhow::Result;

use crate::{stop::Stop, terminal};

/// How a command has ended. Clap uses 2 for bad usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Done = 0,
    /// The command has already said why.
    Failed = 1,
    LagAboveMax = 3,
    /// What a shell reports for a program that Ctrl-C has ended.
    Interrupted = 130,
}

impl Status {
    /// Prints each failure. For commands that go on with the other items after one has failed.
    pub(crate) fn after(failures: impl IntoIterator<Item: ToString>) -> Self {
        let mut failures: Vec<_> = failures.into_iter().map(|it| it.to_string()).collect();
        failures.dedup();
        failures.iter().for_each(terminal::error);
        if failures.is_empty() { Self::Done } else { Self::Failed }
    }
}

pub(crate) fn run(verbosity: u8, command: impl AsyncFnOnce(&mut Stop) -> Result<Status>) -> ! {
    terminal::start_log(verbosity);
    let exit = |outcome: Result<Status>| -> ! {
        let status = outcome.unwrap_or_else(|error| Status::after([format!("{error:#}")]));
        process::exit(status as i32)
    };
    // The command runs on this thread, and these serve its connections.
    match tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build() {
        // It exits without dropping the runtime, which would wait for a write that may never end.
        Ok(runtime) => exit(runtime.block_on(async { command(&mut Stop::new()?).await })),
        Err(error) => exit(Err(error.into())),
    }
}

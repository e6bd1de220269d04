//! The lines that are on their way to the brokers, and how many have got there.

use std::{
    collections::VecDeque,
    future::pending,
    io::{self, IsTerminal},
};

use anyhow::{Error, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ottla_producer::Delivery;
use tokio::task::coop::unconstrained;

pub(super) struct Progress {
    /// With the number of each one's line, in order.
    deliveries: VecDeque<(u64, Delivery)>,
    written: u64,
    bar: ProgressBar,
}

impl Progress {
    pub(super) fn new() -> Result<Self> {
        // A bar would run through what is being typed.
        let bar = if io::stdin().is_terminal() {
            ProgressBar::hidden()
        } else {
            ProgressBar::no_length()
        };
        let style = ProgressStyle::with_template("{spinner} {human_pos} records written")?;
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        Ok(Self { deliveries: VecDeque::new(), written: 0, bar })
    }

    pub(super) fn add(&mut self, line: u64, delivery: Delivery) {
        self.deliveries.push_back((line, delivery));
    }

    /// Counts deliveries as they succeed, and returns only if one fails. Cancel-safe.
    pub(super) async fn failure(&mut self) -> Error {
        match self.until_failure().await {
            Some(error) => error,
            None => pending().await,
        }
    }

    /// Waits for every delivery, and returns the first failure.
    pub(super) async fn finish(&mut self) -> Result<()> {
        let first = self.until_failure().await;
        while self.until_failure().await.is_some() {}
        first.map_or(Ok(()), Err)
    }

    /// Also takes the bar away.
    pub(super) fn into_written(self) -> u64 {
        self.written
    }

    async fn until_failure(&mut self) -> Option<Error> {
        while let Some((line, delivery)) = self.deliveries.front_mut() {
            // Tokio's budget would let only some be counted for each chunk of lines that is sent.
            let (line, outcome) = (*line, unconstrained(delivery).await);
            self.deliveries.pop_front();
            if let Err(error) = outcome {
                let doubt = if error.is_in_doubt() { " may not be written" } else { "" };
                return Some(Error::new(error).context(format!("line {line}{doubt}")));
            }
            self.written += 1;
            if self.deliveries.len().is_multiple_of(1024) || self.written.is_multiple_of(1024) {
                self.bar.set_position(self.written);
            }
        }
        None
    }
}

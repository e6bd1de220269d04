//! Ctrl-C and SIGTERM.

use std::io;

use anyhow::Result;
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::program::Status;

#[cfg(unix)]
pub(crate) struct Stop([Signal; 2]);

#[cfg(windows)]
pub(crate) struct Stop(tokio::signal::windows::CtrlC);

#[cfg(unix)]
impl Stop {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// Returns once for each signal. Cancel-safe.
    pub(crate) async fn requested(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
impl Stop {
    pub(crate) fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    /// Returns once for each signal. Cancel-safe.
    pub(crate) async fn requested(&mut self) {
        self.0.recv().await;
    }
}

impl Stop {
    /// For a command that has nothing to tidy up, and has not done its job unless it ends by itself.
    pub(crate) async fn cuts_short(
        &mut self,
        command: impl Future<Output = Result<Status>>,
    ) -> Result<Status> {
        tokio::select! {
            status = command => status,
            () = self.requested() => Ok(Status::Interrupted),
        }
    }
}

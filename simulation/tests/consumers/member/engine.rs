//! What the applications share that leave the poll loop and the shutdown to the library.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use fastrand::Rng;
use ottla_consumer::{Error, ErrorCode, ProcessorHandle};
use ottla_simulation::consumers::Event;
use tokio::time::sleep;

use super::{Command, Commands, Persona};
use crate::dice::Dice;

/// Writes down that work was cancelled, unless it had been given until then.
struct Working<'a> {
    persona: &'a Persona,
    until: Duration,
}

impl Drop for Working<'_> {
    fn drop(&mut self) {
        if self.persona.journal.now() < self.until {
            self.persona.journal.write(Event::Cancelled { member: self.persona.member });
        }
    }
}

/// Takes as long as the application's work does, and returns whether that has succeeded. It is no
/// cancellation if it is dropped after `timeout`.
pub(super) async fn work(persona: &Persona, timeout: Option<Duration>, rng: &mut Rng) -> bool {
    let Persona { journal, habits, .. } = persona;
    let time = rng.time(if journal.is_calm() { 5 } else { habits.work });
    if !time.is_zero() {
        let _working =
            Working { persona, until: journal.now() + time.min(timeout.unwrap_or(time)) };
        sleep(time).await;
    }
    journal.is_calm() || habits.handlers_fail.is_none_or(|times| !rng.one_in(times))
}

/// Completes when the application is told to exit. `pause` is its processor, and a flag for its handler.
pub(super) async fn shutdown(
    persona: &Persona,
    mut commands: Commands,
    pause: Option<(ProcessorHandle, &AtomicBool)>,
) {
    loop {
        match (commands.recv().await, &pause) {
            (Some(Command::Exit(_)) | None, _) => break,
            (Some(Command::Freeze(time)), Some((processor, is_paused))) => {
                processor.pause();
                is_paused.store(true, Relaxed);
                sleep(time).await;
                is_paused.store(false, Relaxed);
                processor.resume();
            }
            _ => {}
        }
    }
    persona.journal.write(Event::Closing { member: persona.member });
}

pub(super) fn conclude(persona: &Persona, outcome: Result<(), Error>) {
    let Persona { member, journal, .. } = persona;
    match outcome {
        Ok(()) => {
            journal.write(Event::Closed { member: *member });
            journal.write(Event::ClosedOk { member: *member });
        }
        Err(error) => persona.fail(&error, persona.foresees(&error) && !passes_by_itself(&error)),
    }
}

/// Whether an error is one that must not stop a processor.
fn passes_by_itself(error: &Error) -> bool {
    match error {
        Error::Connection { .. }
        | Error::PollIntervalExceeded { .. }
        | Error::RebalanceStalled { .. }
        | Error::Stalled { .. } => true,
        Error::Group { code, .. } | Error::Partition { code, .. } | Error::Topic { code, .. } => {
            !matches!(
                *code,
                ErrorCode::GROUP_AUTHORIZATION_FAILED | ErrorCode::TOPIC_AUTHORIZATION_FAILED
            )
        }
        _ => false,
    }
}

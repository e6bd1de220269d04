//! Collects what an operator reads at `info` and above.

use std::{
    fmt::{Debug, Write},
    sync::{Arc, Mutex},
};

use tracing::{
    Dispatch, Event, Level, Metadata, Subscriber,
    dispatcher::{DefaultGuard, set_default},
    field::Field,
    span::{Attributes, Id, Record},
    subscriber::{Interest, NoSubscriber},
};

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<String>>>);

impl Subscriber for Lines {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::INFO && metadata.target().starts_with("ottla_consumer")
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |_: &Field, value: &dyn Debug| write!(line, " {value:?}").unwrap());
        self.0.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// Collects this thread's events, which on a current-thread runtime are the test's.
pub(crate) struct Trace {
    lines: Lines,
    _guard: DefaultGuard,
    /// With a single dispatcher alive, `tracing` lets another test's thread turn a call site off.
    _second: Dispatch,
}

impl Trace {
    pub(crate) fn start() -> Self {
        let (lines, _second) = (Lines::default(), Dispatch::new(NoSubscriber::new()));
        Self { _guard: set_default(&Dispatch::new(lines.clone())), lines, _second }
    }

    /// The lines since the last call start with these, one for one.
    #[track_caller]
    pub(crate) fn assert_told(&self, expected: &[&str]) {
        let lines = std::mem::take(&mut *self.lines.0.lock().unwrap());
        let agree = lines.iter().zip(expected).all(|(line, start)| line.starts_with(start));
        assert!(agree && lines.len() == expected.len(), "{lines:#?}");
    }

    /// The lines that have been neither checked nor skipped.
    pub(crate) fn lines(&self) -> Vec<String> {
        self.lines.0.lock().unwrap().clone()
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.lines().into_iter().filter(|line| line.starts_with("WARN")).collect()
    }

    pub(crate) fn skip(&self) {
        self.lines.0.lock().unwrap().clear();
    }
}

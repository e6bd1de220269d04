//! The libraries' traces, as lines on standard error.

use std::fmt::{Debug, Write};

use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{Layer, filter::LevelFilter, layer::Context, prelude::*};

/// A service's file has settings for a consumer or a producer, which most commands have no use for.
/// That is how such a file is meant to be used here, so it deserves no warning.
const EXPECTED: &str = "ignoring a setting of another client";

struct Log {
    is_verbose: bool,
}

pub(crate) fn start_log(verbosity: u8) {
    let level = match verbosity {
        0 => LevelFilter::WARN,
        1 => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    tracing_subscriber::registry().with(level).with(Log { is_verbose: verbosity > 0 }).init();
}

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            };
        });
        if self.is_verbose || !message.starts_with(EXPECTED) {
            let is_warning = *event.metadata().level() <= Level::WARN;
            let say = if is_warning { super::warning } else { super::note };
            say(message + &fields);
        }
    }
}

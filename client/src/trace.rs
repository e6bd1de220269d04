//! Traces this crate's events under the target of the client that they concern.
//!
//! An operator who filters on a client's crate expects to see its connections come and go. A
//! `tracing` target is fixed where the macro is expanded, so each client expands [`tracer!`] and
//! this crate sends its events through the result.
//!
//! [`tracer!`]: crate::tracer

use std::fmt;

pub use tracing;
use tracing::Value;

/// Hands an event to `tracing`.
pub type Tracer = fn(Level, &Fields<'_>, fmt::Arguments<'_>);

#[derive(Clone, Copy)]
pub enum Level {
    Debug,
    Info,
    Warn,
}

/// Every field that an event may have. `tracing` leaves out those that are `None`.
#[derive(Default)]
pub struct Fields<'a> {
    pub broker: Option<&'a dyn Value>,
    pub coordinator: Option<&'a dyn Value>,
    pub purpose: Option<&'a dyn Value>,
    pub api: Option<&'a dyn Value>,
    pub key: Option<&'a dyn Value>,
    pub error: Option<&'a dyn Value>,
    pub after: Option<&'a dyn Value>,
    pub pause: Option<&'a dyn Value>,
    pub limit: Option<&'a dyn Value>,
}

/// A [`Tracer`] whose target is the calling crate's name.
#[doc(hidden)]
#[macro_export]
macro_rules! tracer {
    () => {
        |level, fields, message| match level {
            $crate::trace::Level::Debug => $crate::tracer!(DEBUG, fields, message),
            $crate::trace::Level::Info => $crate::tracer!(INFO, fields, message),
            $crate::trace::Level::Warn => $crate::tracer!(WARN, fields, message),
        }
    };
    ($level:ident, $fields:ident, $message:ident) => {
        $crate::trace::tracing::event!(
            target: env!("CARGO_CRATE_NAME"),
            $crate::trace::tracing::Level::$level,
            broker = $fields.broker,
            coordinator = $fields.coordinator,
            purpose = $fields.purpose,
            api = $fields.api,
            key = $fields.key,
            error = $fields.error,
            after = $fields.after,
            pause = $fields.pause,
            limit = $fields.limit,
            "{}",
            $message
        )
    };
}

/// `event!(settings, Info, broker = display(broker); "message")`. Use it in place of `tracing`'s macros.
macro_rules! event {
    ($settings:expr, $level:ident $(, $field:ident = $value:expr)*; $($message:tt)+) => {{
        #[allow(unused_imports)]
        use tracing::field::{debug, display};
        ($settings.tracer)(
            $crate::trace::Level::$level,
            &$crate::trace::Fields { $($field: Some(&$value),)* ..Default::default() },
            format_args!($($message)+),
        )
    }};
}
pub(crate) use event;

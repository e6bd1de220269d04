//! The macro that declares a kind of client's configuration.

/// Declares a public configuration with the shared settings and its own, and the private struct of
/// values that the client runs with. That struct must then implement [`Role`](crate::config::Role).
///
/// ```
/// use ottla_client::{ConfigError, config::Role};
///
/// ottla_client::config! {
///     /// The settings of a mirror.
///     pub struct MirrorConfig(Settings), errors ConfigError;
///
///     /// how many records to copy at once. Default 100.
///     "copy.records" | "an.alias" => copy_records(usize): usize = 100, at_least 1;
/// }
/// impl Role for Settings {}
///
/// # fn main() -> Result<(), ConfigError> {
/// let settings = MirrorConfig::new("kafka:9092").client_id("mirror").copy_records(7).into_settings()?;
/// assert_eq!((settings.copy_records, settings.client_id.as_str()), (7, "mirror"));
/// # Ok(())
/// # }
/// ```
///
/// A row reads `"key" | "alias" => field(what its method takes): Type = default, at_least N;`.
/// The error type converts from this crate's [`Error`](crate::Error). The calling crate has a `tls`
/// feature that turns on this crate's. Two clauses may come before the rows:
///
/// - `choices (Protocol, Mechanism, Versions, to_vec);` has the methods take the caller's own enums.
/// - `by_hand { "key" => field, method name: Type; }` is for settings whose methods the caller writes.
#[doc(hidden)]
#[macro_export]
macro_rules! config {
    (
        $(#[$attribute:meta])* pub struct $config:ident($settings:ident), errors $error:ty;
        $($rest:tt)*
    ) => {
        $crate::config!(@choices [$(#[$attribute])* $config, $settings, $error] $($rest)*);

        /// Starts from the servers, the login and the timeouts that several clients share.
        impl From<$crate::ClientConfig> for $config {
            fn from(shared: $crate::ClientConfig) -> Self {
                Self(shared.for_role())
            }
        }

        /// Takes the settings that other kinds of client have too.
        impl From<&$config> for $crate::ClientConfig {
            fn from(config: &$config) -> Self {
                Self::from_role(&config.0)
            }
        }
    };
    (@choices $head:tt choices $choices:tt; $($rest:tt)*) => {
        $crate::config!(@by_hand $head $choices $($rest)*);
    };
    (@choices $head:tt $($rest:tt)*) => {
        $crate::config!(
            @by_hand $head
            (impl Into<$crate::SecurityProtocol>, impl Into<$crate::SaslMechanism>,
                impl IntoIterator<Item: Into<$crate::TlsVersion>>, Vec::from_iter)
            $($rest)*
        );
    };
    (@by_hand $head:tt $choices:tt by_hand $by_hand:tt $($rows:tt)*) => {
        $crate::config_struct!($head $by_hand $($rows)*);
        const _: () = {
            use $crate::{config::row, config_rows};
            $crate::with_shared_rows!(config_rows, $choices, $head $by_hand $($rows)*);
        };
    };
    (@by_hand $head:tt $choices:tt $($rows:tt)*) => {
        $crate::config!(@by_hand $head $choices by_hand {} $($rows)*);
    };
}

/// The two structs, and the methods that do not come from a row.
#[doc(hidden)]
#[macro_export]
macro_rules! config_struct {
    (
        [$(#[$attribute:meta])* $config:ident, $settings:ident, $error:ty]
        { $($($hand_name:literal)|+ => $hand_field:ident, method $method:ident: $hand_type:ty;)* }
        $(
            $(#[doc = $doc:literal])+
            $($name:literal)|+ => $field:ident($argument:ty): $type:ty = $default:expr
                $(, at_least $least:literal)? $(, list_by $list:path)?;
        )*
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Default)]
        #[must_use]
        pub struct $config(pub(crate) $crate::config::Config<$settings>);

        /// What the client runs with. Once settled, the values are valid and consistent.
        #[derive(Clone)]
        pub(crate) struct $settings {
            shared: $crate::config::Settings,
            $(pub(crate) $hand_field: $hand_type,)*
            $(pub(crate) $field: $type,)*
        }

        impl Default for $settings {
            fn default() -> Self {
                Self {
                    shared: $crate::config::Settings::new($crate::tracer!()),
                    $($hand_field: Default::default(),)*
                    $($field: $default,)*
                }
            }
        }

        impl std::ops::Deref for $settings {
            type Target = $crate::config::Settings;

            #[inline]
            fn deref(&self) -> &Self::Target {
                &self.shared
            }
        }

        impl std::ops::DerefMut for $settings {
            fn deref_mut(&mut self) -> &mut Self::Target {
                &mut self.shared
            }
        }

        impl std::fmt::Debug for $settings {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let table = <Self as $crate::config::Table>::TABLE.iter();
                let values = table.filter_map(|setting| Some((setting.key, (setting.show)(self)?)));
                f.debug_map().entries(values).finish()
            }
        }

        /// Shows the settings that were given.
        impl std::fmt::Debug for $config {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.describe(stringify!($config), f)
            }
        }

        const _: () = {
            use std::path::Path;

            $crate::config_methods!($config, $settings, $error);
            $crate::config_serde!($config);
        };
    };
}

/// The table of settings, and a method for each row.
#[doc(hidden)]
#[macro_export]
macro_rules! config_rows {
    (
        [$(#[$attribute:meta])* $config:ident, $settings:ident, $error:ty]
        { $($hand_key:literal $(| $hand_alias:literal)* => $hand_field:ident, method $method:ident: $hand_type:ty;)* }
        $(
            $(#[doc = $doc:literal])+
            $key:literal $(| $alias:literal)* => $field:ident($argument:ty): $type:ty = $default:expr
                $(, at_least $least:literal)? $(, list_by $list:path)?;
        )*
    ) => {
        impl $crate::config::Table for $settings {
            const TABLE: &[$crate::config::Setting<Self>] = &[
                $crate::config_rows!(
                    "bootstrap.servers", ["metadata.broker.list"], bootstrap_servers,
                    bootstrap_servers, $crate::config::Servers, 0
                ),
                $($crate::config_rows!($hand_key, [$($hand_alias),*], $hand_field, $method, $hand_type, 0),)*
                $($crate::config_rows!($key, [$($alias),*], $field, $field, $type, 0 $(+ $least)?),)*
            ];
        }

        impl $config {$(
            #[doc = concat!("`", $key, "`:")]
            $(#[doc = $doc])+
            #[doc(alias = $key $(, alias = $alias)*)]
            pub fn $field(mut self, value: $argument) -> Self {
                $(
                    let value = $list(value);
                    let value: Vec<row::TlsVersion> = value.into_iter().map(Into::into).collect();
                )?
                self.0.give($key, |settings| {
                    <$type as $crate::config::value::Value>::accept(value.into(), 0 $(+ $least)?)
                        .map(|new| settings.$field = new)
                });
                self
            }
        )*}
    };
    ($key:literal, $aliases:expr, $field:ident, $method:ident, $type:ty, $least:expr) => {
        $crate::config::Setting {
            key: $key,
            aliases: &$aliases,
            method: stringify!($method),
            form: <$type as $crate::config::value::Value>::FORM,
            set: |settings, text| {
                <$type as $crate::config::value::Value>::parse(text, $least)
                    .map(|new| settings.$field = new)
            },
            show: |settings| $crate::config::value::Value::show(&settings.$field),
        }
    };
}

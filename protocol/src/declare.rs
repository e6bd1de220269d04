//! The macros that turn one declaration into a type, its decoder and its encoder.

/// The type of a hidden last field in every structure. Users cannot name it, so their literals and
/// patterns must end in `..`, and a field that Kafka adds later breaks none of them.
/// `#[non_exhaustive]` would forbid literals altogether.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct More;

/// Declares structures of the wire format. Fields come in wire order:
///
/// ```text
/// name: Type [versions] = default,           the default is optional
/// name: Option<Type> [versions, null 7..],   null may be written only from version 7
/// name: Bytes as Redacted [versions],        Debug shows the wrapper instead
/// ```
///
/// `+ tagged { 1 => name: Type [versions], }` after the braces lists tagged fields by rising tag.
macro_rules! structures {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[$field_attribute:meta])*
            $field:ident: $type:ty $(as $shown:ident)?
            [$versions:pat $(, null $nullable:pat)?] $(= $default:expr)?,
        )*}
        $(+ tagged {$(
            $(#[$tag_attribute:meta])*
            $tag:literal => $tag_field:ident: $tag_type:ty [$tag_versions:pat]
            $(= $tag_default:expr)?,
        )*})?
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, PartialEq, Eq)]
        $visibility struct $name {
            $(
                $(#[$field_attribute])*
                #[doc = concat!("\n\nVersions `", stringify!($versions), "`.")]
                $(#[doc = concat!("Defaults to `", stringify!($default), "`.")])?
                $visibility $field: $type,
            )*
            $($(
                $(#[$tag_attribute])*
                #[doc = concat!("\n\nVersions `", stringify!($tag_versions), "`, tagged.")]
                $(#[doc = concat!("Defaults to `", stringify!($tag_default), "`.")])?
                $visibility $tag_field: $tag_type,
            )*)?
            #[doc(hidden)]
            $visibility _more: $crate::declare::More,
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($field: structures!(@default $($default)?),)*
                    $($($tag_field: structures!(@default $($tag_default)?),)*)?
                    _more: $crate::declare::More,
                }
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($field), structures!(@show &self.$field $(, $shown)?)))*
                    $($(.field(stringify!($tag_field), &self.$tag_field))*)?
                    .finish()
            }
        }

        impl $crate::wire::Structure for $name {}

        impl $crate::wire::Field for $name {
            fn read<'a>(
                mut input: &'a [u8],
                source: &$crate::wire::Source<'_>,
            ) -> $crate::wire::Parsed<'a, Self> {
                use $crate::wire::{Field, at, read_tags};
                let mut this = Self::default();
                $(if matches!(source.format.version, $versions) {
                    let place = concat!(stringify!($name), ".", stringify!($field));
                    (input, this.$field) = at(place, Field::read(input, source))?;
                })*
                if source.format.flexible {
                    (input, ()) = at(stringify!($name), read_tags(input, |_tag, _body| {
                        $($(if _tag == $tag && matches!(source.format.version, $tag_versions) {
                            (_, this.$tag_field) = Field::read(_body, source)?;
                        })*)?
                        Ok(())
                    }))?;
                }
                Ok((input, this))
            }

            fn write(
                &self,
                out: &mut $crate::wire::Sink<'_>,
                format: $crate::wire::Format,
            ) -> Result<(), $crate::EncodeError> {
                $(if matches!(format.version, $versions) {
                    let place = concat!(stringify!($name), ".", stringify!($field));
                    $(if self.$field.is_none() && !matches!(format.version, $nullable) {
                        let null = $crate::EncodeError::new($crate::error::Problem::Null);
                        return Err(null.at(place));
                    })?
                    self.$field.write(out, format).map_err(|error| error.at(place))?;
                })*
                if format.flexible {
                    $crate::wire::write_tags(out, &[$($(
                        if matches!(format.version, $tag_versions) {
                            let default: $tag_type = structures!(@default $($tag_default)?);
                            $crate::wire::tagged($tag, &self.$tag_field, &default, format)?
                        } else {
                            None
                        },
                    )*)?])?;
                }
                Ok(())
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    (@show $value:expr) => { $value };
    (@show $value:expr, $shown:ident) => { &$shown($value) };
}

/// Ties a request and its response to their API, and names the response's throttle time field.
macro_rules! api {
    ($key:ident: $request:ident => $response:ident $(, $throttle:ident)?) => {
        api!(@message $key $request);
        api!(@message $key $response);

        impl $crate::Request for $request {
            const KEY: $crate::ApiKey = $crate::ApiKey::$key;
            type Response = $response;
        }

        impl $crate::Response for $response {$(
            fn throttle_time(&self) -> std::time::Duration {
                std::time::Duration::from_millis(self.$throttle.try_into().unwrap_or(0))
            }

            fn set_throttle_time(&mut self, time: std::time::Duration) {
                self.$throttle = time.as_millis().try_into().unwrap_or(i32::MAX);
            }
        )?}
    };
    (@message $key:ident $name:ident) => {
        impl $crate::api::Sealed for $name {
            fn write_body(
                &self,
                version: i16,
                out: &mut $crate::wire::Sink<'_>,
            ) -> Result<(), $crate::EncodeError> {
                $crate::api::write(self, $crate::ApiKey::$key, version, out)
                    .map_err(|error| error.at(stringify!($name)))
            }
        }

        impl $crate::Message for $name {
            fn encode(
                &self,
                version: i16,
                out: &mut bytes::BytesMut,
            ) -> Result<(), $crate::EncodeError> {
                let start = out.len();
                $crate::api::Sealed::write_body(self, version, &mut $crate::wire::Sink::new(out))
                    .inspect_err(|_| out.truncate(start))
            }

            fn decode(body: &bytes::Bytes, version: i16) -> Result<Self, $crate::DecodeError> {
                $crate::api::decode(body, $crate::ApiKey::$key, version)
                    .map_err(|error| error.at(stringify!($name)))
            }
        }
    };
}

pub(crate) use {api, structures};

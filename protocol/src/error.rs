use std::fmt;

/// Bytes that are not the message they were taken for. Names the field and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed {place}: {problem}")]
pub struct DecodeError {
    place: Place,
    problem: Problem,
}

/// A value that the wire format cannot carry, such as a string of more than 32,767 bytes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot encode {place}: {problem}")]
pub struct EncodeError {
    place: Place,
    problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Problem {
    #[error("the input ends too early")]
    Truncated,
    #[error("the length {0} is negative")]
    NegativeLength(i64),
    #[error("the length {length} is above the limit of {limit}")]
    TooLong { length: usize, limit: usize },
    #[error("{0} elements would take far more memory than the input's size allows")]
    TooManyElements(usize),
    #[error("a varint does not fit in 32 bits")]
    Varint,
    #[error("a string is not UTF-8")]
    Utf8,
    #[error("null is not allowed in this version")]
    Null,
    #[error("version {0} is not supported")]
    Version(i16),
}

/// The innermost field that was being read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Place(Option<&'static str>);

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.unwrap_or("message"))
    }
}

impl DecodeError {
    pub(crate) fn new(problem: Problem) -> Self {
        Self { place: Place(None), problem }
    }

    pub(crate) fn at(self, place: &'static str) -> Self {
        Self { place: Place(self.place.0.or(Some(place))), ..self }
    }
}

impl EncodeError {
    pub(crate) fn new(problem: Problem) -> Self {
        Self { place: Place(None), problem }
    }

    pub(crate) fn at(self, place: &'static str) -> Self {
        Self { place: Place(self.place.0.or(Some(place))), ..self }
    }
}

//! How each type of field is read and written.

use std::cell::Cell;

use bytes::{BufMut, Bytes, BytesMut};
use nom::{Parser, bytes::complete::take, error::ErrorKind, number::complete as number};

use crate::{DecodeError, EncodeError, ErrorCode, TopicId, error::Problem};

/// Arrays may take this many times the input's size in memory, on top of [`BASE_BUDGET`]. Real
/// messages need up to 5; a list of empty strings would need 24.
const BUDGET_PER_BYTE: usize = 8;
const BASE_BUDGET: usize = 1 << 20;

/// Kafka refuses longer strings even where the length is a varint.
const MAX_STRING: usize = i16::MAX as usize;
const MAX_LENGTH: usize = i32::MAX as usize;

/// Shorter byte fields cost less to copy than to write to a socket as a chunk of their own.
const MIN_SHARED: usize = 1024;

/// Wraps [`DecodeError`] for nom, so that the public type need not implement nom's traits.
#[derive(Debug)]
pub(crate) struct Fault(DecodeError);

pub(crate) type Parsed<'a, T> = nom::IResult<&'a [u8], T, Fault>;

impl<I> nom::error::ParseError<I> for Fault {
    /// Of nom's parsers we use only `take` and those for numbers, which fail only at the input's end.
    fn from_error_kind(_: I, _: ErrorKind) -> Self {
        Self(DecodeError::new(Problem::Truncated))
    }

    fn append(_: I, _: ErrorKind, other: Self) -> Self {
        other
    }
}

fn fault(problem: Problem) -> nom::Err<Fault> {
    nom::Err::Failure(Fault(DecodeError::new(problem)))
}

pub(crate) fn at<'a, T>(place: &'static str, parsed: Parsed<'a, T>) -> Parsed<'a, T> {
    parsed.map_err(|error| error.map(|Fault(error)| Fault(error.at(place))))
}

pub(crate) fn finish<T>(parsed: Parsed<'_, T>) -> Result<(&[u8], T), DecodeError> {
    parsed.map_err(|error| match error {
        nom::Err::Error(Fault(error)) | nom::Err::Failure(Fault(error)) => error,
        nom::Err::Incomplete(_) => DecodeError::new(Problem::Truncated),
    })
}

#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub(crate) version: i16,
    /// Lengths are varints and structures end in tagged fields (KIP-482).
    pub(crate) flexible: bool,
}

impl Format {
    pub(crate) const fn fixed(version: i16) -> Self {
        Self { version, flexible: false }
    }
}

/// What parsers share while one message is read. Their input is always a part of `frame`.
pub(crate) struct Source<'a> {
    frame: &'a Bytes,
    pub(crate) format: Format,
    budget: Cell<usize>,
}

impl<'a> Source<'a> {
    pub(crate) fn new(frame: &'a Bytes, format: Format) -> Self {
        let budget = frame.len().saturating_mul(BUDGET_PER_BYTE).saturating_add(BASE_BUDGET);
        Self { frame, format, budget: Cell::new(budget) }
    }

    fn charge<T>(&self, count: usize) -> Result<(), nom::Err<Fault>> {
        let left = self.budget.get().checked_sub(count.saturating_mul(size_of::<T>()));
        self.budget.set(left.ok_or_else(|| fault(Problem::TooManyElements(count)))?);
        Ok(())
    }
}

/// Where a message is written. It is `pub` only because the sealed trait of messages names it.
#[derive(Debug)]
pub struct Sink<'a> {
    pub(crate) buffer: &'a mut BytesMut,
    /// If present, long byte fields are listed here with their place in `buffer`, and not copied.
    pub(crate) shared: Option<Vec<(usize, Bytes)>>,
}

impl<'a> Sink<'a> {
    /// A sink that copies everything into `buffer`.
    pub(crate) fn new(buffer: &'a mut BytesMut) -> Self {
        Self { buffer, shared: None }
    }

    pub(crate) fn len(&self) -> usize {
        let shared = self.shared.iter().flatten().map(|(_, bytes)| bytes.len());
        shared.fold(self.buffer.len(), usize::saturating_add)
    }
}

pub(crate) trait Field: Sized {
    fn read<'a>(input: &'a [u8], source: &Source<'_>) -> Parsed<'a, Self>;
    fn write(&self, out: &mut Sink<'_>, format: Format) -> Result<(), EncodeError>;
}

macro_rules! integers {
    ($($type:ty => $parser:ident),*) => {$(
        impl Field for $type {
            fn read<'a>(input: &'a [u8], _: &Source<'_>) -> Parsed<'a, Self> {
                number::$parser(input)
            }

            fn write(&self, out: &mut Sink<'_>, _: Format) -> Result<(), EncodeError> {
                out.buffer.put_slice(&self.to_be_bytes());
                Ok(())
            }
        }
    )*};
}

integers!(i8 => be_i8, i16 => be_i16, i32 => be_i32, i64 => be_i64);

impl Field for bool {
    fn read<'a>(input: &'a [u8], _: &Source<'_>) -> Parsed<'a, Self> {
        number::be_u8.map(|byte| byte != 0).parse(input)
    }

    fn write(&self, out: &mut Sink<'_>, format: Format) -> Result<(), EncodeError> {
        i8::from(*self).write(out, format)
    }
}

impl Field for ErrorCode {
    fn read<'a>(input: &'a [u8], _: &Source<'_>) -> Parsed<'a, Self> {
        number::be_i16.map(Self::new).parse(input)
    }

    fn write(&self, out: &mut Sink<'_>, format: Format) -> Result<(), EncodeError> {
        self.code().write(out, format)
    }
}

impl Field for TopicId {
    fn read<'a>(input: &'a [u8], _: &Source<'_>) -> Parsed<'a, Self> {
        number::be_u128.map(|id| Self::from_bytes(id.to_be_bytes())).parse(input)
    }

    fn write(&self, out: &mut Sink<'_>, _: Format) -> Result<(), EncodeError> {
        out.buffer.put_slice(&self.to_bytes());
        Ok(())
    }
}

/// A value that follows its length, where a length of -1 stands for null.
trait Prefixed: Sized {
    const LIMIT: usize;
    fn length(&self) -> usize;
    fn read_body<'a>(input: &'a [u8], length: usize, source: &Source<'_>) -> Parsed<'a, Self>;
    fn write_body(&self, out: &mut Sink<'_>, format: Format) -> Result<(), EncodeError>;
}

impl Prefixed for String {
    const LIMIT: usize = MAX_STRING;

    fn length(&self) -> usize {
        self.len()
    }

    fn read_body<'a>(input: &'a [u8], length: usize, _: &Source<'_>) -> Parsed<'a, Self> {
        let (input, bytes) = take(length)(input)?;
        Ok((input, str::from_utf8(bytes).map_err(|_| fault(Problem::Utf8))?.to_owned()))
    }

    fn write_body(&self, out: &mut Sink<'_>, _: Format) -> Result<(), EncodeError> {
        out.buffer.put_slice(self.as_bytes());
        Ok(())
    }
}

impl Prefixed for Bytes {
    const LIMIT: usize = MAX_LENGTH;

    fn length(&self) -> usize {
        self.len()
    }

    fn read_body<'a>(input: &'a [u8], length: usize, source: &Source<'_>) -> Parsed<'a, Self> {
        take(length).map(|bytes| source.frame.slice_ref(bytes)).parse(input)
    }

    fn write_body(&self, out: &mut Sink<'_>, _: Format) -> Result<(), EncodeError> {
        match &mut out.shared {
            Some(shared) if self.len() >= MIN_SHARED => {
                shared.push((out.buffer.len(), self.clone()))
            }
            _ => out.buffer.put_slice(self),
        }
        Ok(())
    }
}

impl<T: Field> Prefixed for Vec<T> {
    const LIMIT: usize = MAX_LENGTH;

    fn length(&self) -> usize {
        self.len()
    }

    fn read_body<'a>(mut input: &'a [u8], count: usize, source: &Source<'_>) -> Parsed<'a, Self> {
        // Every element takes at least a byte.
        if count > input.len() {
            return Err(fault(Problem::Truncated));
        }
        source.charge::<T>(count)?;
        let mut elements = Vec::with_capacity(count.min(input.len() / size_of::<T>().max(1)));
        for _ in 0..count {
            let element;
            (input, element) = T::read(input, source)?;
            elements.push(element);
        }
        Ok((input, elements))
    }

    fn write_body(&self, out: &mut Sink<'_>, format: Format) -> Result<(), EncodeError> {
        self.iter().try_for_each(|element| element.write(out, format))
    }
}

fn read_prefixed<'a, T: Prefixed>(input: &'a [u8], source: &Source<'_>) -> Parsed<'a, Option<T>> {
    let (input, length) = if source.format.flexible {
        varint.map(|length| i64::from(length) - 1).parse(input)?
    } else if T::LIMIT == MAX_STRING {
        number::be_i16.map(i64::from).parse(input)?
    } else {
        number::be_i32.map(i64::from).parse(input)?
    };
    match usize::try_from(length) {
        Ok(length) if length > T::LIMIT => Err(fault(Problem::TooLong { length, limit: T::LIMIT })),
        Ok(length) => T::read_body(input, length, source).map(|(rest, body)| (rest, Some(body))),
        Err(_) if length == -1 => Ok((input, None)),
        Err(_) => Err(fault(Problem::NegativeLength(length))),
    }
}

fn write_prefixed<T: Prefixed>(
    value: Option<&T>,
    out: &mut Sink<'_>,
    format: Format,
) -> Result<(), EncodeError> {
    let length = value.map_or(Ok(-1), |value| checked_length(value.length(), T::LIMIT))?;
    if format.flexible {
        put_varint(out, length.cast_unsigned().wrapping_add(1));
    } else if T::LIMIT == MAX_STRING {
        out.buffer.put_i16(length as i16);
    } else {
        out.buffer.put_i32(length);
    }
    value.map_or(Ok(()), |value| value.write_body(out, format))
}

pub(crate) fn checked_length(length: usize, limit: usize) -> Result<i32, EncodeError> {
    let fitting = i32::try_from(length).ok().filter(|_| length <= limit);
    fitting.ok_or_else(|| EncodeError::new(Problem::TooLong { length, limit }))
}

macro_rules! prefixed {
    ($($type:ty $(where $element:ident)?),*) => {$(
        impl$(<$element: Field>)? Field for $type {
            fn read<'a>(input: &'a [u8], source: &Source<'_>) -> Parsed<'a, Self> {
                let (input, value) = read_prefixed(input, source)?;
                Ok((input, value.ok_or_else(|| fault(Problem::Null))?))
            }

            fn write(&self, out: &mut Sink<'_>, format: Format) -> Result<(), EncodeError> {
                write_prefixed(Some(self), out, format)
            }
        }

        impl$(<$element: Field>)? Field for Option<$type> {
            fn read<'a>(input: &'a [u8], source: &Source<'_>) -> Parsed<'a, Self> {
                read_prefixed(input, source)
            }

            fn write(&self, out: &mut Sink<'_>, format: Format) -> Result<(), EncodeError> {
                write_prefixed(self.as_ref(), out, format)
            }
        }
    )*};
}

prefixed!(String, Bytes, Vec<T> where T);

/// A type declared with `structures!`.
pub(crate) trait Structure: Field {}

impl<T: Structure> Field for Option<T> {
    fn read<'a>(input: &'a [u8], source: &Source<'_>) -> Parsed<'a, Self> {
        match number::be_i8(input)? {
            (input, ..0) => Ok((input, None)),
            (input, _) => T::read(input, source).map(|(rest, value)| (rest, Some(value))),
        }
    }

    fn write(&self, out: &mut Sink<'_>, format: Format) -> Result<(), EncodeError> {
        out.buffer.put_i8(if self.is_some() { 1 } else { -1 });
        self.as_ref().map_or(Ok(()), |value| value.write(out, format))
    }
}

fn varint(mut input: &[u8]) -> Parsed<'_, u32> {
    let mut value = 0_u64;
    for shift in [0, 7, 14, 21, 28] {
        let byte;
        (input, byte) = number::be_u8(input)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((input, u32::try_from(value).map_err(|_| fault(Problem::Varint))?));
        }
    }
    Err(fault(Problem::Varint))
}

fn put_varint(out: &mut Sink<'_>, mut value: u32) {
    while value >= 0x80 {
        out.buffer.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.buffer.put_u8(value as u8);
}

/// Hands each tagged field to `each`, which skips one by doing nothing.
pub(crate) fn read_tags<'a>(
    input: &'a [u8],
    mut each: impl FnMut(u32, &'a [u8]) -> Result<(), nom::Err<Fault>>,
) -> Parsed<'a, ()> {
    let (mut input, count) = varint(input)?;
    for _ in 0..count {
        let (tag, body);
        (input, (tag, body)) = (varint, varint.flat_map(take)).parse(input)?;
        each(tag, body)?;
    }
    Ok((input, ()))
}

/// Encodes a tagged field for [`write_tags`]. One that has its default value is left out.
pub(crate) fn tagged<T: Field + PartialEq>(
    tag: u32,
    value: &T,
    default: &T,
    format: Format,
) -> Result<Option<(u32, BytesMut)>, EncodeError> {
    if value == default {
        return Ok(None);
    }
    let mut body = BytesMut::new();
    value.write(&mut Sink::new(&mut body), format)?;
    Ok(Some((tag, body)))
}

/// Writes the tagged fields that are present. They must come in rising order.
pub(crate) fn write_tags(
    out: &mut Sink<'_>,
    tags: &[Option<(u32, BytesMut)>],
) -> Result<(), EncodeError> {
    put_varint(out, tags.iter().flatten().map(|_| 1).sum());
    for (tag, body) in tags.iter().flatten() {
        put_varint(out, *tag);
        put_varint(out, checked_length(body.len(), MAX_LENGTH)?.cast_unsigned());
        out.buffer.put_slice(body);
    }
    Ok(())
}

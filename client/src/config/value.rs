//! How each type of value is read, checked and shown.

use std::{fmt, path::PathBuf, time::Duration};

pub const REDACTED: &str = "[redacted]";

/// Sizes and milliseconds travel as `i32`.
pub const MOST: usize = i32::MAX as usize;

/// What quotes around a value in a file, or a comment after it, can mean.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// A number, keyword, address or path. They cannot be part of it.
    Token,
    /// A name. They are probably a slip, but Java would take them as part of it.
    Name,
    /// A secret, which may hold anything.
    Secret,
}

/// The type of a setting. An error is the problem, with what is allowed, and never holds a secret.
pub trait Value: Sized {
    /// What the builder method takes.
    type Given;
    const FORM: Form = Form::Token;

    /// Checks a typed value. `least` is the lower bound of a number.
    fn accept(given: Self::Given, least: usize) -> Result<Self, String>;
    fn parse(text: &str, least: usize) -> Result<Self, String>;
    fn show(&self) -> Option<String>;

    /// Whether a typed value is empty text.
    fn is_empty(_given: &Self::Given) -> bool {
        false
    }
}

pub fn expected(allowed: impl fmt::Display, found: &str) -> String {
    // A line that ends in a stray backslash swallows the next, which may hold a password.
    let end = found.char_indices().find(|&(at, c)| c == '=' || at >= 80).map(|(at, _)| at);
    match end {
        Some(end) => format!("expected {allowed}, found {:?}...", &found[..end]),
        None => format!("expected {allowed}, found {found:?}"),
    }
}

pub fn join(items: impl Iterator<Item: fmt::Display>) -> Option<String> {
    Some(items.map(|item| item.to_string()).collect::<Vec<_>>().join(",")).filter(|s| !s.is_empty())
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c == ';' || c.is_whitespace()).filter(|item| !item.is_empty())
}

fn number(text: &str, least: usize, what: &str) -> Result<usize, String> {
    let number = text.parse().ok().filter(|number| (least..=MOST).contains(number));
    number.ok_or_else(|| expected(format_args!("{what} from {least} to {MOST}"), text))
}

impl Value for usize {
    type Given = Self;

    fn accept(given: Self, least: usize) -> Result<Self, String> {
        Self::parse(&given.to_string(), least)
    }

    fn parse(text: &str, least: usize) -> Result<Self, String> {
        number(text, least, "a whole number")
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl Value for u64 {
    type Given = Self;

    fn accept(given: Self, _: usize) -> Result<Self, String> {
        Ok(given)
    }

    fn parse(text: &str, _: usize) -> Result<Self, String> {
        text.parse().map_err(|_| expected("a whole number of up to 64 bits", text))
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl Value for Duration {
    type Given = Self;

    fn accept(given: Self, least: usize) -> Result<Self, String> {
        Self::parse(&given.as_millis().to_string(), least).map(|_| given)
    }

    fn parse(text: &str, least: usize) -> Result<Self, String> {
        number(text, least, "whole milliseconds").map(|millis| Self::from_millis(millis as u64))
    }

    fn show(&self) -> Option<String> {
        Some(self.as_millis().to_string())
    }
}

impl Value for bool {
    type Given = Self;

    fn accept(given: Self, _: usize) -> Result<Self, String> {
        Ok(given)
    }

    fn parse(text: &str, _: usize) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" | "yes" | "on" => Ok(true),
            "false" | "f" | "0" | "no" | "off" => Ok(false),
            _ => Err(expected("true or false", text)),
        }
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl Value for String {
    type Given = Self;
    const FORM: Form = Form::Name;

    fn accept(given: Self, _: usize) -> Result<Self, String> {
        if given.len() > i16::MAX as usize {
            return Err(format!("expected at most {} bytes, found {}", i16::MAX, given.len()));
        }
        if given.contains(char::is_control) {
            return Err(expected("a name without control characters", &given));
        }
        Ok(given)
    }

    fn parse(text: &str, least: usize) -> Result<Self, String> {
        Self::accept(text.to_owned(), least)
    }

    fn show(&self) -> Option<String> {
        Some(self.clone())
    }

    fn is_empty(given: &Self) -> bool {
        given.is_empty()
    }
}

impl Value for PathBuf {
    type Given = Self;

    fn accept(given: Self, _: usize) -> Result<Self, String> {
        Ok(given)
    }

    fn parse(text: &str, _: usize) -> Result<Self, String> {
        let bare_drive = matches!(text.as_bytes(), [drive, b':', next, ..]
            if drive.is_ascii_alphabetic() && !b"/\\".contains(next));
        if bare_drive || text.contains(char::is_control) {
            return Err(expected(
                "a path (in a properties file, write / or \\\\ for each \\)",
                text,
            ));
        }
        Ok(text.into())
    }

    fn show(&self) -> Option<String> {
        Some(self.display().to_string())
    }

    fn is_empty(given: &Self) -> bool {
        given.as_os_str().is_empty()
    }
}

/// Text that must not reach a log: it has no `Display`, and `Debug` hides it.
#[derive(Clone, PartialEq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDACTED)
    }
}

impl Value for Secret {
    type Given = String;
    const FORM: Form = Form::Secret;

    fn accept(given: String, _: usize) -> Result<Self, String> {
        Ok(Self(given))
    }

    fn parse(text: &str, _: usize) -> Result<Self, String> {
        Ok(Self::new(text))
    }

    fn show(&self) -> Option<String> {
        Some(REDACTED.into())
    }

    fn is_empty(given: &String) -> bool {
        given.is_empty()
    }
}

/// An empty value stands for none, as templates and Java's own defaults write it.
impl<T: Value> Value for Option<T> {
    type Given = T::Given;
    const FORM: Form = T::FORM;

    fn accept(given: T::Given, least: usize) -> Result<Self, String> {
        if T::is_empty(&given) { Ok(None) } else { T::accept(given, least).map(Some) }
    }

    fn parse(text: &str, least: usize) -> Result<Self, String> {
        if text.is_empty() { Ok(None) } else { T::parse(text, least).map(Some) }
    }

    fn show(&self) -> Option<String> {
        self.as_ref()?.show()
    }
}

/// A quantity that Java turns off with -1 and librdkafka with 0.
#[derive(Clone, Copy)]
pub struct Limit<T>(pub Option<T>);

impl<T: Value + Default + PartialEq> Value for Limit<T> {
    type Given = T::Given;

    fn accept(given: T::Given, least: usize) -> Result<Self, String> {
        Ok(Self(Some(T::accept(given, least)?).filter(|value| *value != T::default())))
    }

    fn parse(text: &str, least: usize) -> Result<Self, String> {
        let value = if text == "-1" { T::default() } else { T::parse(text, least)? };
        Ok(Self(Some(value).filter(|value| *value != T::default())))
    }

    fn show(&self) -> Option<String> {
        self.0.as_ref().map_or(Some("0".into()), T::show)
    }
}

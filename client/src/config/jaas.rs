//! Java's login line: `Module required name="value" ...;`.
//!
//! No error here quotes the line, since any part of a malformed one may be the password.

use std::collections::BTreeMap;

use super::{
    Secret,
    value::{Form, REDACTED, Value},
};

/// What a login line says.
#[derive(Clone, Default)]
pub struct Jaas {
    pub module: String,
    /// All of them, as they were written.
    pub options: BTreeMap<String, Secret>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// The user and password are the id and HMAC of a delegation token.
    pub delegation_token: bool,
    pub extensions: BTreeMap<String, String>,
}

impl Jaas {
    /// The value of an option, unless it is empty.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(Secret::expose).filter(|value| !value.is_empty())
    }
}

const SHAPE: &str = r#"expected `LoginModule required username="..." password="...";`"#;

impl Value for Jaas {
    type Given = String;
    const FORM: Form = Form::Secret;

    fn accept(given: String, least: usize) -> Result<Self, String> {
        Self::parse(&given, least)
    }

    fn parse(text: &str, _: usize) -> Result<Self, String> {
        let malformed = |why: &str| format!("{SHAPE}, but {why}");
        let tokens = tokens(text).map_err(malformed)?;
        let mut entries = tokens.split(|token| *token == Token::End).filter(|e| !e.is_empty());
        let Some([Token::Text(module), Token::Text(flag), options @ ..]) = entries.next() else {
            return Err(malformed("it does not start with a module and a flag"));
        };
        if !["required", "requisite", "sufficient", "optional"].contains(&&*flag.to_lowercase()) {
            return Err(malformed("the word after the module is not `required`"));
        }
        if entries.next().is_some() {
            return Err(malformed("there is more after the semicolon"));
        }

        let mut jaas = Self { module: module.clone(), ..Self::default() };
        for option in options.chunks(3) {
            let [Token::Text(name), Token::Equals, Token::Text(value)] = option else {
                return Err(malformed("an option is not name=\"value\""));
            };
            jaas.options.insert(name.clone(), Secret::new(value));
            match name.to_ascii_lowercase().as_str() {
                "username" => jaas.username = Some(value.clone()),
                "password" => jaas.password = Some(Secret::new(value)),
                "tokenauth" => jaas.delegation_token = value.eq_ignore_ascii_case("true"),
                _ => {
                    if let Some(extension) = name.strip_prefix("extension_") {
                        jaas.extensions.insert(extension.into(), value.clone());
                    }
                }
            }
        }
        Ok(jaas)
    }

    fn show(&self) -> Option<String> {
        Some(REDACTED.into())
    }

    fn is_empty(given: &String) -> bool {
        given.is_empty()
    }
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Equals,
    End,
}

fn tokens(mut rest: &str) -> Result<Vec<Token>, &'static str> {
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_start();
        let mut chars = rest.chars();
        let Some(first) = chars.next() else { return Ok(tokens) };
        if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
            continue;
        }
        if rest.starts_with("/*") {
            rest = rest.split_once("*/").ok_or("a comment is not closed")?.1;
            continue;
        }
        tokens.push(match first {
            '=' => Token::Equals,
            ';' => Token::End,
            '"' | '\'' => Token::Text(quoted(&mut chars, first).ok_or("a quote is not closed")?),
            '“' | '”' | '‘' | '’' => return Err("it has curly quotes"),
            _ => {
                let end = rest.find(|c: char| c.is_whitespace() || "=;\"'".contains(c));
                let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
                chars = after.chars();
                Token::Text(word.into())
            }
        });
        rest = chars.as_str();
    }
}

/// Reads up to the closing quote, with the escapes of Java's `StreamTokenizer`.
fn quoted(chars: &mut std::str::Chars<'_>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            c if c == quote => return Some(text),
            '\\' => match chars.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let mut code = first.to_digit(8)?;
                    for _ in 0..if first <= '3' { 2 } else { 1 } {
                        let Some(digit) = chars.clone().next()?.to_digit(8) else { break };
                        chars.next();
                        code = code * 8 + digit;
                    }
                    char::from_u32(code)?
                }
                c => c,
            },
            c => c,
        });
    }
}

/// librdkafka's way to give OAUTHBEARER extensions: `name=value,name=value`.
#[derive(Clone)]
pub struct Extensions(pub BTreeMap<String, String>);

impl Value for Extensions {
    type Given = String;
    const FORM: Form = Form::Secret;

    fn accept(given: String, least: usize) -> Result<Self, String> {
        Self::parse(&given, least)
    }

    fn parse(text: &str, _: usize) -> Result<Self, String> {
        let pairs = text.split(',').filter(|pair| !pair.trim().is_empty()).map(|pair| {
            let (name, value) = pair.split_once('=')?;
            Some((name.trim().to_owned(), value.trim().to_owned()))
        });
        let pairs = pairs.collect::<Option<_>>();
        pairs.map(Self).ok_or_else(|| "expected name=value pairs, separated by commas".into())
    }

    fn show(&self) -> Option<String> {
        Some(REDACTED.into())
    }

    fn is_empty(given: &String) -> bool {
        given.is_empty()
    }
}

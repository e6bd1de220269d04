//! Settings that are given together as text, in no particular order.

use std::collections::BTreeMap;

use super::{Config, Role, Setting, find, foreign, value::Form};
use crate::{Error, trace::event};

/// A key and its value.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) value: String,
    /// Where it was written, such as a file and a line.
    pub(super) place: Option<String>,
}

impl Entry {
    pub(super) fn new(key: &str, value: &str) -> Self {
        Self { key: key.trim().to_owned(), value: value.trim().to_owned(), place: None }
    }

    pub(super) fn at(self, place: String) -> Self {
        Self { place: Some(place), ..self }
    }

    /// The key, short of a password that has lost its `=` and become part of it.
    fn shown_key(&self) -> String {
        let kept = match self.key.to_ascii_lowercase().find("password") {
            Some(at) if self.value.is_empty() => &self.key[..at + "password".len()],
            _ => &self.key,
        };
        let kept: String = kept.chars().take(200).collect();
        if kept.len() < self.key.len() { kept + "..." } else { kept }
    }

    fn placed(&self, text: &str) -> String {
        self.place.as_ref().map_or(text.to_owned(), |place| format!("{text} ({place})"))
    }

    pub(super) fn error(&self, problem: impl AsRef<str>) -> Error {
        Error::config(self.shown_key(), self.placed(problem.as_ref()))
    }

    /// A key that does not look like one is left out, since it may be a stray line of a secret.
    pub(super) fn warn(&self, settings: &impl Role, what: &str) {
        let key = foreign::looks_like_key(&self.key).then(|| self.shown_key());
        event!(settings, Warn, key = key.as_deref(); "{}", self.placed(what));
    }
}

/// Who wrote the settings, which decides what becomes of a key that is none of ours.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// They were written for this library, so a near miss is a mistake.
    Code,
    /// A file or an environment, which other clients and programs may read too.
    Shared,
}

impl<R: Role> Config<R> {
    /// Takes all of `entries`, or on an error none.
    pub(super) fn apply(&mut self, entries: &[Entry], origin: Origin) -> Result<(), Error> {
        let mut config = self.clone();
        let mut taken = BTreeMap::new();
        let mut others = Vec::new();
        for entry in entries {
            match find::<R>(&entry.key) {
                Some(setting) => config.take(setting, entry, &mut taken)?,
                None => others.push(entry),
            }
        }
        // Whether a key may be ignored depends on the settings beside it.
        let has_placeholder = taken.values().any(|entry| entry.value.contains("${"));
        for entry in others {
            let verdict = config.admit(entry, origin, has_placeholder);
            verdict.map_err(|problem| entry.error(problem))?;
        }
        *self = config;
        Ok(())
    }

    /// A repeated key replaces its value, as in Java. `taken` has the entry in force for each setting.
    fn take(
        &mut self,
        setting: &'static Setting<R>,
        entry: &Entry,
        taken: &mut BTreeMap<&'static str, Entry>,
    ) -> Result<(), Error> {
        let mut entry = entry.clone();
        if let Some(adjusted) = foreign::adjust(&entry.key, &entry.value)
            .or_else(|| R::adjust(&entry.key, &entry.value))
        {
            entry.warn(&self.settings, adjusted.why);
            let Some(value) = adjusted.value else { return Ok(()) };
            entry.value = value;
        }
        let rival = taken.get(setting.key).filter(|earlier| earlier.key != entry.key);
        let rival = rival.map(|earlier| (earlier, self.settings.clone()));
        (setting.set)(&mut self.settings, &entry.value).map_err(|problem| entry.error(problem))?;
        self.given.insert(setting.key, Ok(()));

        if let Some((earlier, before)) = rival
            && let (old, new) = ((setting.show)(&before), (setting.show)(&self.settings))
            // All secrets show alike.
            && (old != new || (setting.form == Form::Secret && earlier.value != entry.value))
        {
            let earlier_wins = match foreign::precedence::<R>(setting.key) {
                foreign::Precedence::None => {
                    let other = &earlier.key;
                    return Err(entry.error(format!(
                        "it is another name for `{other}`, which has a different value; keep one"
                    )));
                }
                foreign::Precedence::MainName => earlier.key == setting.key,
                foreign::Precedence::Lower => number(&old) < number(&new),
            };
            let (winner, loser) = if earlier_wins { (earlier, &entry) } else { (&entry, earlier) };
            loser
                .warn(&self.settings, &format!("ignoring a setting in favour of `{}`", winner.key));
            if earlier_wins {
                self.settings = before;
                return Ok(());
            }
        }
        taken.insert(setting.key, entry);
        Ok(())
    }
}

fn number(shown: &Option<String>) -> Option<u64> {
    shown.as_ref()?.parse().ok()
}

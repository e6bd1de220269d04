//! Which setting a misspelled key stands for.

use super::{Role, find, guarded_keys};

/// No setting's name is this long, so a longer key is no typo.
const LONGEST: usize = 100;

fn names<R: Role>() -> impl Iterator<Item = &'static str> {
    R::TABLE
        .iter()
        .flat_map(|setting| setting.names())
        .chain(guarded_keys::<R>().map(|each| each.key))
}

/// The words of a key in lower case, whatever separates them.
pub(super) fn words(key: &str) -> Vec<String> {
    let words = key.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

fn distance(typed: &[String], name: &str) -> usize {
    let letters: String = typed.concat().chars().take(LONGEST).collect();
    strsim::osa_distance(&letters, &name.replace('.', ""))
}

/// Whether `key` is a setting's name but for one letter.
pub(super) fn is_slip<R: Role>(key: &str) -> bool {
    let typed = words(key);
    names::<R>().any(|name| distance(&typed, name) <= 1)
}

/// Whether `key` is `name` with more words before it.
pub(super) fn is_prefixed(key: &str, name: &str) -> bool {
    words(key).strip_suffix(&words(name)[..]).is_some_and(|prefix| !prefix.is_empty())
}

pub(super) fn nearest<R: Role>(key: &str) -> &'static str {
    let typed = words(key);
    names::<R>().min_by_key(|name| distance(&typed, name)).unwrap_or_default()
}

/// The setting that `key` is too close to for it to be meant for something else.
pub(super) fn probably_meant<R: Role>(key: &str) -> Option<&'static str> {
    if key.len() > LONGEST {
        return None;
    }
    let typed = words(key);
    let candidates = names::<R>().filter_map(|name| {
        let right = words(name);
        let edits = distance(&typed, name);
        let slip = edits <= (name.len() / 7).clamp(1, 3);
        // `spring.kafka.consumer.group-id`, `KAFKA_GROUP_ID`
        let prefixed = typed.ends_with(&right);
        // `fetch.max.ms.wait`, `session.timeout`, `session.timeout.seconds`
        let is_unit =
            |word: &&String| ["s", "sec", "secs", "seconds", "millis"].contains(&&***word);
        let shared: Vec<_> = typed.iter().filter(|word| !is_unit(word)).collect();
        let jumbled = shared.len() >= (right.len() - 1).max(2)
            && shared.iter().all(|word| right.contains(word));
        // `max.poll.records.count`, and a value that has lost its `=`
        let extended = typed.starts_with(&right);
        (slip || prefixed || jumbled || extended).then_some((!slip, !prefixed, edits, name))
    });
    let (.., name) = candidates.min()?;
    Some(find::<R>(name).map_or(name, |setting| setting.key))
}

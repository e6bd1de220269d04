//! A configuration as a table in an application's own file, through serde.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{
    Config, Role,
    batch::{Entry, Origin},
    find,
    value::Form,
};

impl<R: Role> Config<R> {
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut entries = Vec::new();
        deserializer.deserialize_map(Node { key: String::new(), leaves: &mut entries })?;
        let entries: Result<Vec<_>, _> = entries.into_iter().map(Leaf::into_entry::<R>).collect();
        let mut config = Self::default();
        let applied = entries.and_then(|entries| config.apply(&entries, Origin::Code));
        applied.map(|()| config).map_err(de::Error::custom)
    }
}

struct Leaf {
    key: String,
    text: String,
    /// It was a number or a boolean, so it may not be spelled as it was typed.
    is_converted: bool,
}

impl Leaf {
    fn into_entry<R: Role>(self) -> Result<Entry, crate::Error> {
        let dotted = self.key.replace(['_', '-'], ".");
        let Some(setting) = find::<R>(&dotted) else {
            return Ok(Entry::new(&self.key, &self.text));
        };
        let entry = Entry::new(&dotted, &self.text);
        if self.is_converted && setting.form != Form::Token {
            return Err(entry.error("expected text; put the value in quotes"));
        }
        Ok(entry)
    }
}

/// Takes a value of any type, since serde's own error for a wrong type would quote a secret.
struct Node<'a> {
    /// The keys of the tables around it, joined by dots. TOML nests a table for each dot in a key.
    key: String,
    leaves: &'a mut Vec<Leaf>,
}

impl Node<'_> {
    fn leaf<E: de::Error>(self, text: impl ToString, is_converted: bool) -> Result<(), E> {
        if self.key.is_empty() {
            return Err(E::custom("expected a table of Kafka settings"));
        }
        self.leaves.push(Leaf { key: self.key, text: text.to_string(), is_converted });
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Kafka settings")
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.leaf(value, false)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.leaf(value, true)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.leaf(value, true)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.leaf(value, true)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.leaf(value, true)
    }

    /// A null is no setting at all.
    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_none<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let mut items = Vec::new();
        while list.next_element_seed(Node { key: self.key.clone(), leaves: &mut items })?.is_some()
        {
        }
        let items: Vec<_> = items.into_iter().map(|item| item.text).collect();
        self.leaf(items.join(","), true)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<(), A::Error> {
        while let Some(name) = table.next_key::<String>()? {
            let key = if self.key.is_empty() { name } else { format!("{}.{name}", self.key) };
            table.next_value_seed(Node { key, leaves: self.leaves })?;
        }
        Ok(())
    }
}
